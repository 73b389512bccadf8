package:
  name: triple
  version: "1.0"
source:
  path: ../c/src
build:
  script:
    - mkdir -p $PREFIX/lib
    - $CC $CFLAGS $LDFLAGS -O${{ level }} -DBACKEND=${{ backend }} -shared triple.c -o $PREFIX/lib/libtriple.so
requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
tests:
  - script: test -f $PREFIX/lib/libtriple.so
