package:
  name: failing-test
  version: "1"
build:
  script: touch $PREFIX/present
tests:
  - script:
      - test -e $PREFIX/absent
      - test -e $PREFIX/present
