package:
  name: greet
  version: "1.0"
source:
  path: src
build:
  noarch: python
  script: python -m pip install .
  python:
    entry_points: ["greet = greet:main"]
requirements:
  host: [python 3.12.*, pip, setuptools]
  run: [python 3.12.*]
tests:
  - python:
      imports: [greet]
      pip_check: false
  - script: greet
