package:
  name: tensorflow-op
  version: "1.0"

source:
  path: src

build:
  # conda-forge's TensorFlow needs this level.
  x86_64_level: 3
  bazel: true
  sdks:
    tensorflow: true
  script:
    - bazel --batch build --config=offline --compilation_mode=opt //:square.so
    - install -D bazel-bin/square.so $SP_DIR/square_op/square.so
    - cp square_op.py $SP_DIR/square_op/__init__.py

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - bazel 6.6.*
  host:
    - python
    - tensorflow-base 2.19.1 cpu*
    - libtensorflow_framework
    - libabseil
    - libprotobuf
  run:
    - python
    - ${{ pin_compatible("tensorflow-base", upper_bound="x.x.x") }}

tests:
  - script:
      interpreter: python
      content: |
        from square_op import square

        assert square([[1.0, -2.0], [3.0, 0.5]]).numpy().tolist() == [[1.0, 4.0], [9.0, 0.25]]

about:
  summary: A custom TensorFlow op, built with Bazel
  license: BSD-3-Clause
