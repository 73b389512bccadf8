# Copies micromamba out of its package, for a machine that has none.
package:
  name: bootstrap
  version: "1"
build:
  script: cp "$BUILD_PREFIX/bin/micromamba" /out/
requirements:
  build: [micromamba]
