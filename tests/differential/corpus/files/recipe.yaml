package:
  name: files
  version: "1.10"
build:
  number: 3
  prefix_detection:
    ignore: [etc/ignored.conf]
requirements:
  run_constraints: [other >=2]
tests:
  - script:
      - test "$(files)" = files-1.10-3
      - grep -F "$PREFIX/share/files" "$PREFIX/etc/files.conf"
about:
  homepage: https://example.org/files
  license: MIT
  license_file: LICENSE.txt
  summary: Modes, symlinks and prefix placeholders
extra:
  recipe-maintainers: [someone]
