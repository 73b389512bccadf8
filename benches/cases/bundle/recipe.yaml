package:
  name: dot
  version: "1.0"
build:
  script:
    - mkdir -p tree/dot && touch tree/dot/__init__.py
    - echo 'double cblas_ddot(); int puts(); double dot(void) { return puts("") + cblas_ddot(0, 0, 1, 0, 1); }' > dot.c
    - $CC -std=c17 $CFLAGS $LDFLAGS -shared dot.c -lopenblas -o tree/dot/dot.so
  wheel:
    tree: tree
    portable: true
requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
  host:
    - python 3.12.*
    - openblas 0.3.*
  run:
    - python
    - libopenblas 0.3.*
