package:
  name: libgreet
  version: "1.0"

build:
  script:
    - mkdir -p "$PREFIX/lib"
    - $CC $CFLAGS $LDFLAGS -shared "$RECIPE_DIR/greeting.c" -o "$PREFIX/lib/libgreet.so"

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
  host:
    - words
  run_exports:
    - ${{ pin_subpackage("libgreet", upper_bound="x") }}

tests:
  - package_contents:
      files: [lib/libgreet.so]

about:
  summary: A C library that returns the greeting
  license: BSD-3-Clause
