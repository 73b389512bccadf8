package:
  name: triple
  version: "1.0"
source:
  path: src
requirements:
  build:
    - {{ compiler("c") }}
    - {{ stdlib("c") }}
test:
  commands:
    - test -f $PREFIX/lib/libtriple.so
