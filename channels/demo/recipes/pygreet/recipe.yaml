package:
  name: pygreet
  version: "1.0"

source:
  path: src

build:
  noarch: python
  wheel:
    tree: .

requirements:
  host:
    - python 3.12.*
  run:
    - python
    - libgreet

tests:
  - script: python -c 'import pygreet; assert pygreet.greeting()'
    requirements:
      run: [python 3.12.*]

about:
  summary: The greeting, from Python
  license: BSD-3-Clause
