package:
  name: library
  version: 1.2.3
requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
  run_exports:
    - ${{ pin_subpackage("library", upper_bound="x.x") }}
tests:
  - script:
      - status
      - $PREFIX/libexec/tools/status
