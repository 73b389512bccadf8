recipe:
  name: outputs
  version: 2.1.0
outputs:
  - package:
      name: outputs-core
    build:
      script: echo core > $PREFIX/core.txt
    requirements:
      run_exports:
        strong:
          - ${{ pin_subpackage("outputs-core") }}
  - package:
      name: outputs-plugin
    build:
      script: echo ${{ flavor }} > $PREFIX/plugin.txt
    requirements:
      host: [outputs-core]
