package:
  name: library
  version: 1.2.3
build:
  run_exports:
    - {{ pin_subpackage("library", max_pin="x.x") }}
requirements:
  build:
    - {{ compiler("c") }}
    - {{ stdlib("c") }}
test:
  commands:
    - status
    - $PREFIX/libexec/tools/status
