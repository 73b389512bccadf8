package:
  name: words
  version: "1.0"

build:
  noarch: generic
  script:
    env:
      GREETING: ${{ greeting }}
    content:
      - mkdir -p "$PREFIX/include"
      - printf '#define GREETING "%s"\n' "$GREETING" > "$PREFIX/include/words.h"

tests:
  - package_contents:
      include: [words.h]

about:
  summary: A header with the channel's greeting
  license: BSD-3-Clause
