package:
  name: hello
  version: "1.0"

build:
  script:
    - mkdir -p "$PREFIX/bin"
    - $CC $CFLAGS $LDFLAGS "$RECIPE_DIR/hello.c" -o "$PREFIX/bin/hello"

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}

tests:
  - script: test "$(hello)" = "Hello, world"

about:
  summary: Prints a greeting
  license: BSD-3-Clause
