package:
  name: greeting
  version: "0.1"
build:
  noarch: python
  entry_points:
    - greet = greeting:main
requirements:
  host:
    - python 3.12.*
  run:
    - python 3.12.*
test:
  imports:
    - greeting
  commands:
    - test "$(greet)" = hello
