package:
  name: contourpy
  version: "1.3.1"
source:
  path: ../release-source
build:
  script: $PYTHON -m pip install . --no-deps --no-build-isolation -Cbuild-dir=build
requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
  host:
    - python
    - pip
    - meson-python
    - pybind11
  run:
    - python
    - numpy
tests:
  - script: python -c "import contourpy"
