package:
  name: yaml-cpp
  version: "0.7.0"
source:
  path: ../yaml-cpp-source
build:
  script:
    - cmake -S . -B build -G Ninja $CMAKE_ARGS -DBUILD_SHARED_LIBS=ON -DYAML_CPP_BUILD_TESTS=OFF -DYAML_CPP_BUILD_TOOLS=OFF
    - cmake --build build --target install
requirements:
  build:
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake 3.*
    - ninja
tests:
  - script: test -f $PREFIX/lib/libyaml-cpp.so
about:
  summary: A YAML parser
