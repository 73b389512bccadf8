package:
  name: outputs
  version: 2.1.0
outputs:
  - name: outputs-core
    build:
      script: echo core > $PREFIX/core.txt
      run_exports:
        strong:
          - {{ pin_subpackage("outputs-core") }}
  - name: outputs-plugin
    build:
      script: echo {{ flavor }} > $PREFIX/plugin.txt
    requirements:
      run:
        - {{ pin_subpackage("outputs-core", exact=True) }}
