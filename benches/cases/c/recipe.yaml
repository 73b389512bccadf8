package:
  name: triple
  version: "1.0"
source:
  path: src
requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
tests:
  - script: test -f $PREFIX/lib/libtriple.so
