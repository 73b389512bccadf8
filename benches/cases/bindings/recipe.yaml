package:
  name: patterns
  version: "1.0"
source:
  path: ../bindings-source
build:
  script: make -j$CPU_COUNT install
requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - make
  host:
    - python
  run:
    - python
tests:
  - script: python -c "import patterns; assert patterns.count_matches('a0') == 1"
about:
  summary: A C++ core with Python bindings
