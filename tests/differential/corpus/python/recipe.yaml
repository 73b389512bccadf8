package:
  name: greeting
  version: "0.1"
build:
  noarch: python
  python:
    entry_points: [greet = greeting:main]
requirements:
  host: [python 3.12.*]
  run: [python 3.12.*]
tests:
  - script: test "$(greet)" = hello
