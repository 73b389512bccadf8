context:
  version: "3.2.11"

package:
  name: scs
  version: ${{ version }}

source:
  pypi: scs
  version: ${{ version }}
  sha256: 2a5455cf2093d07f84f2f848c199faed52e79cdb3a11fe250b5622b6bbac4913

build:
  number: 0
  string: ${{ backend }}_py${{ python | version_to_buildstring }}h${{ hash }}_${{ build_number }}
  skip: aarch64 and backend != "cpu"
  variant:
    down_prioritize_variant: ${{ ["cpu", "mkl", "gpu"].index(backend) }}
  script:
    # Meson looks for CUDA under CUDA_PATH, and for cuDSS through CMake.
    - if: backend == "gpu"
      then: export CUDA_PATH=$PREFIX CMAKE_PREFIX_PATH=$PREFIX
  wheel:
    project: .
    exclude: [libcu*]
    requires:
      - if: backend == "gpu"
        then: [nvidia-cuda-runtime-cu12>=12.9, {spec: nvidia-cudss-cu12, directory: nvidia/cu12/lib}]
    config_settings:
      # A fixed directory keeps a random name out of the binaries.
      build-dir: build
      setup-args:
        - if: backend == "mkl"
          then: -Dlink_mkl=true
        - if: backend == "gpu"
          then: [-Dlink_cudss=true, -Dint32=true]

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - if: backend == "gpu"
      then: cmake
    - meson
    - ninja
    - pkg-config
    # In a cross build, `$PYTHON` finds the backend among the build requirements.
    - if: build_platform != target_platform
      then: [python, meson-python]
  host:
    - python
    - numpy
    - if: build_platform == target_platform
      then: meson-python
    - if: backend == "mkl"
      then: mkl-devel 2025.*
      else: openblas 0.3.*
    - if: backend == "gpu"
      then:
        - cuda-version 12.9.*
        - cuda-crt-dev_linux-64
        - cuda-cudart-dev
        - libcudss-dev
  run:
    - python
    - scipy
    - if: backend != "mkl"
      then: ${{ pin_compatible("libopenblas") }}
    - if: backend == "gpu"
      then: __cuda

tests:
  - python:
      imports:
        - scs
        - if: backend == "gpu"
          then: scs._scs_cudss
  - script: python solve.py ${{ backend }}
    files:
      recipe: [solve.py]
    backends: ${{ "gpu" if backend == "gpu" else "cpu" }}
    wheel: true

about:
  summary: Splitting conic solver
  homepage: https://github.com/bodono/scs-python
  license: MIT
  license_file: LICENSE
