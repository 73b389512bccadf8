context:
  version: "2.19.1"

package:
  name: tensorflow
  version: ${{ version }}

source:
  - if: backend == "cpu"
    then:
      pypi: tensorflow-cpu
      version: ${{ version }}
      sha256: 2cb4b20fa86b04c166db1616fd466d09ec850cc3b47607cf12225469e750c476
    else:
      pypi: tensorflow
      version: ${{ version }}
      sha256: 35a6950f3fee0ad2d1668241d31684676f2e6eceb613cbeef960ea22014ef8fb

build:
  number: 0
  string: ${{ backend }}_py${{ python | version_to_buildstring }}h${{ hash }}_${{ build_number }}
  skip: not x86_64 or not match(python, "3.12")
  variant:
    down_prioritize_variant: ${{ ["gpu", "cpu"].index(backend) }}
  wheel:
    file: "*.whl"
  python:
    drop_entry_points: [tensorboard]

requirements:
  host:
    - python
    - libgcc
    - libstdcxx
  run:
    - python
    - __glibc >=2.17
    - libgcc
    - libstdcxx
    - absl-py >=1.0.0
    - astunparse >=1.6.0
    - gast >=0.2.1,!=0.5.0,!=0.5.1,!=0.5.2
    - google-pasta >=0.1.1
    - grpcio >=1.24.3,<2
    - h5py >=3.11.0
    - keras >=3.5.0
    - ml_dtypes >=0.5.1,<1
    - numpy >=1.26.0,<2.2
    - opt_einsum >=2.3.2
    - packaging
    - protobuf >=4.21.6,<6
    - python-flatbuffers >=24.3.25
    - requests >=2.21.0,<3
    - setuptools
    - six >=1.12.0
    - tensorboard 2.19.*
    - termcolor >=1.1.0
    - typing_extensions >=3.6.6
    - wrapt >=1.11.0
    - if: backend == "gpu"
      then:
        - __cuda >=12
        - cuda-version >=12.5,<13
        - cuda-cudart
        - cuda-cupti
        - cuda-nvcc-tools
        - cuda-nvrtc
        - cudnn >=9.3,<10
        - libcublas
        - libcufft
        - libcurand
        - libcusolver
        - libcusparse
        - libnvjitlink
        - nccl

tests:
  - script:
      interpreter: python
      content: |
        import tensorflow as tf

        assert tf.matmul([[1.0, 2.0]], [[3.0], [4.0]]).numpy().tolist() == [[11.0]]
        assert tf.test.is_built_with_cuda() == ${{ "True" if backend == "gpu" else "False" }}
  - package_contents:
      bin:
        not_exists: [tensorboard]

about:
  summary: TensorFlow, repackaged from its upstream wheels
  homepage: https://www.tensorflow.org
  license: Apache-2.0
  license_file: ${{ SP_DIR }}/tensorflow/THIRD_PARTY_NOTICES.txt
