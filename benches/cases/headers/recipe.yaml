package:
  name: headers
  version: "1.0"
source:
  path: ../unpacked/tensorflow/include
build:
  script: cp -r . $PREFIX/include
tests:
  - script: test -d $PREFIX/include/tensorflow
