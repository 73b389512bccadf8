package:
  name: xnnpack
  version: "0.0.20220216"

# Debian's source archives, which `get-source DIR` downloads and `--sources DIR` finds by digest.
source:
  - url: xnnpack_0.0~git20220216.ae108ef.orig.tar.xz
    sha256: 7d8880615b5fd30e99f9db021dc0f5431b063862a6aca8dfdaff272681a08669
  - url: cpuinfo_0.0~git20220617.082deff.orig.tar.xz
    sha256: be63afffc3e59724135fe6aa8562dffaf8842bedff2a07cec3a935350a3e7452
    target_directory: helpers/cpuinfo
  - url: pthreadpool_0.0~git20210507.1787867.orig.tar.xz
    sha256: b058b3c45883a6da53753e695488a7c677048cb000e8184701c2135bcebdbce5
    target_directory: helpers/pthreadpool
  - url: fp16_0.0~git20200514.4dfe081.orig.tar.xz
    sha256: 7d7782b37b74136e0e12593a2a93ccbe7db831f4374cc408e44623d9b708b54e
    target_directory: helpers/fp16
  - url: fxdiv_0.0~git20200417.b408327.orig.tar.xz
    sha256: 7953482badaf4cb34026c3487c257b8e4ab2df061c019bd6fabbbc12ad52c44b
    target_directory: helpers/fxdiv
  - url: psimd_0.0~git20200517.072586a.orig.tar.xz
    sha256: 32bbce81289866e3419e36cab6541bbddb6d45d3db10a7dcd2598dc9d0c8c6f4
    target_directory: helpers/psimd

build:
  number: 0

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake
    - ninja
  run_exports:
    - ${{ pin_subpackage("xnnpack", upper_bound="x.x.x") }}

tests:
  - package_contents:
      include: [xnnpack.h, pthreadpool.h]
      lib: [XNNPACK]
  - script:
      - $CC $CFLAGS $LDFLAGS add.c -lXNNPACK -o add
      - ./add
    files:
      recipe: [add.c]
    requirements:
      build:
        - ${{ compiler("c") }}
        - ${{ stdlib("c") }}

about:
  summary: Optimised neural network operators
  homepage: https://github.com/google/XNNPACK
  license: BSD-3-Clause AND BSD-2-Clause AND MIT
  license_file: [LICENSE, helpers/*/LICENSE]
