package:
  name: tensorflow
  version: "2.19.1"
source:
  path: ../wheel
build:
  script:
    - python -m pip install *.whl
    - rm $PREFIX/bin/tensorboard
requirements:
  host: [python 3.12.*, pip]
  run: [python]
tests:
  - script: python -c "import importlib.util; assert importlib.util.find_spec('tensorflow')"
