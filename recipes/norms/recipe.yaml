recipe:
  name: norms
  version: "1.0.0"

build:
  number: 0
  # MKL exists for x86-64 only, and conda-forge has no nvcc that cross-compiles.
  skip: (backend == "mkl" and not x86_64) or (backend == "gpu" and build_platform != target_platform)
  variant:
    down_prioritize_variant: ${{ ["gpu", "cpu", "mkl"].index(backend) }}

outputs:
  - package:
      name: libnorms
    source:
      path: core
    build:
      string: ${{ backend }}_h${{ hash }}_${{ build_number }}
      script: make -j$CPU_COUNT BACKEND=${{ backend }} install
    requirements:
      build:
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - if: backend == "gpu"
          then: ${{ compiler("cuda") }}
        - libgomp
      host:
        - if: backend == "cpu"
          then: openblas 0.3.*
        - if: backend == "mkl"
          then: mkl-devel 2025.*
        - if: backend == "gpu"
          then: [cuda-version 12.9.*, cuda-cudart-dev]
      run:
        - if: backend == "cpu"
          then: ${{ pin_compatible("libopenblas") }}
    tests:
      - package_contents:
          lib: [norms]
          include: [norms.hpp]

  - package:
      name: norms
    source:
      path: python
    build:
      string: ${{ backend }}_py${{ python | version_to_buildstring }}h${{ hash }}_${{ build_number }}
      wheel:
        project: .
        platform: manylinux_2_28
        local_version: ${{ "cu129" if backend == "gpu" else backend }}
        exclude: [libcudart.so.*]
        requires:
          - if: backend == "gpu"
            then: nvidia-cuda-runtime-cu12>=12.9
    requirements:
      build:
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - if: build_platform != target_platform
          then: [python, setuptools]
      host:
        - ${{ pin_subpackage("libnorms", exact=True) }}
        - python
        - pybind11
        - setuptools
      run:
        - ${{ pin_subpackage("libnorms", exact=True) }}
        - python
    tests:
      - python:
          imports: [norms]
          pip_check: false
      - script: python check.py ${{ backend }}
        files:
          recipe: [check.py]
        backends: ${{ "gpu" if backend == "gpu" else "cpu" }}
        wheel: true

about:
  summary: Computes the norms of vectors with OpenBLAS, MKL or CUDA
  license: BSD-3-Clause
