context:
  version: "1.0.0"
  blas: ${{ "none" if backend != "mkl" else "mkl" if x86_64 else "openblas" }}

package:
  name: gemm
  version: ${{ version }}

source:
  path: project

build:
  number: 0
  string: ${{ backend }}_py${{ python | version_to_buildstring }}h${{ hash }}_${{ build_number }}
  variant:
    # A client that names no build gets `gpu` if it has a GPU, and otherwise `cpu`.
    down_prioritize_variant: ${{ ["gpu", "cpu", "mkl"].index(backend) }}
  tool_links: [gcc, strip]
  substitute: [site.cfg]
  script:
    env:
      GEMM_BACKEND: ${{ backend }}
      GEMM_BLAS: ${{ blas }}
    content: gcc --version
  wheel:
    project: .
  python:
    drop_entry_points: [tensorboard]
  network: false

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
  host:
    - python
    - setuptools
    - if: blas == "mkl"
      then: mkl-devel 2025.*
    - if: blas == "openblas"
      then: openblas 0.3.*
  run:
    - python
    - if: blas == "openblas"
      then: ${{ pin_compatible("libopenblas") }}
    - if: backend == "gpu"
      then: __cuda

tests:
  - python:
      imports: [gemm]
  - script:
      - test "$(gemm --backend)" = ${{ backend }}
      - test ! -e "$PREFIX/bin/tensorboard"
  - name: product
    script: python check.py "$@"
    wheel: true
    files:
      recipe: [check.py]
    backends:
      include: [cpu, gpu]
      exclude: ${{ "cpu" if backend == "gpu" else "gpu" }}
      args: [1x1x1, 37x53x19]
      each:
        gpu:
          args: [300x200x100]
  - if: backend == "gpu"
    then:
      name: no-fallback
      script: (! CUDA_VISIBLE_DEVICES= gemm 2>&1) | grep "there is no GPU"

about:
  summary: Multiplies matrices in plain C, with BLAS, or on a GPU
  license: BSD-3-Clause
