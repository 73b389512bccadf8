package:
  name: cudnn-probe
  version: "1.0"

source:
  path: src

build:
  string: ${{ backend }}_h${{ hash }}_${{ build_number }}
  sdks:
    cuda: ${{ backend == "gpu" }}
    cudnn:
      enabled: ${{ backend == "gpu" }}
      version: "9"
  script:
    - mkdir -p $PREFIX/bin
    - $CC $CFLAGS $LDFLAGS main.c $(pkg-config --cflags sdk-cuda sdk-cudnn) $(pkg-config --libs sdk-cudnn) -o $PREFIX/bin/cudnn-probe

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - pkg-config
  host:
    - if: backend == "gpu"
      then:
        - cuda-version 12.9.*
        - cuda-crt-dev_linux-64
        - cuda-cudart-dev
        - cudnn 9.10.*
  run:
    - if: backend == "gpu"
      then:
        - __cuda
        - ${{ pin_compatible("libcudnn") }}

tests:
  - script: cudnn-probe | grep "${{ 'and running with 9' if backend == 'gpu' else 'without cuDNN' }}"

about:
  summary: Prints the version of cuDNN that it was built with
  license: BSD-3-Clause
