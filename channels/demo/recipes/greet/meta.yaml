package:
  name: greet
  version: "1.0"

build:
  number: 0
  script:
    - mkdir -p "$PREFIX/bin"
    - $CC $CFLAGS "$RECIPE_DIR/main.c" $LDFLAGS -lgreet -o "$PREFIX/bin/greet"

requirements:
  build:
    - {{ compiler("c") }}
    - {{ stdlib("c") }}
  host:
    - libgreet

test:
  commands:
    - greet | grep world

about:
  summary: A program that greets the world
  license: BSD-3-Clause
