package:
  name: files
  version: "1.10"
build:
  number: 3
  ignore_prefix_files:
    - etc/ignored.conf
requirements:
  run_constrained:
    - other >=2
test:
  commands:
    - test "$(files)" = files-1.10-3
    - grep -F "$PREFIX/share/files" "$PREFIX/etc/files.conf"
about:
  home: https://example.org/files
  license: MIT
  license_file: LICENSE.txt
  summary: Modes, symlinks and prefix placeholders
extra:
  recipe-maintainers:
    - someone
