context:
  version: "0.3.0"

package:
  name: diecast
  version: ${{ version }}

source:
  path: ../..
  filter:
    include: [Cargo.lock, Cargo.toml, LICENSE, README.md, build.rs, schemas, src]
    exclude: [.git]

build:
  number: 0
  script:
    # The channel's newest Rust can be older than Cargo.toml asks for.
    - cargo install --locked --ignore-rust-version --no-track --root "$PREFIX" --path .
    - mkdir -p "$PREFIX"/share/diecast
    - cp -r schemas "$PREFIX"/share/diecast

requirements:
  build:
    - ${{ compiler("rust") }}
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}

tests:
  - script:
      - test "$(diecast --version)" = "diecast ${{ version }}"
      - "echo 'package: {name: empty, version: 1}' > recipe.yaml"
      - diecast render | grep empty-1-
  - package_contents:
      files: [share/diecast/schemas/recipe.json]

about:
  summary: A fast conda package builder that gives the same bytes from the same inputs
  license: BSD-3-Clause
  license_file: LICENSE
