package:
  name: failing-test
  version: "1"
build:
  script: touch $PREFIX/present
test:
  commands:
    - test -e $PREFIX/absent
    - test -e $PREFIX/present
