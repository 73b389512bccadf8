package:
  name: greet
  version: "1.0"
source:
  path: src
build:
  noarch: python
  script: python -m pip install .
  entry_points:
    - greet = greet:main
requirements:
  host:
    - python 3.12.*
    - pip
    - setuptools
  run:
    - python 3.12.*
test:
  imports:
    - greet
  commands:
    - greet
