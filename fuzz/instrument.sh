#!/bin/bash
# A RUSTC_WRAPPER that adds libFuzzer's coverage instrumentation to diecast and the fuzz targets.
# RUSTFLAGS would also apply to every dependency, and so prevent their reuse from the test build.
set -euo pipefail

if [[ ${CARGO_PKG_NAME-} == diecast* && ${CARGO_CRATE_NAME-} != build_script_* ]]; then
    exec "$@" \
        -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=3 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares
fi
exec "$@"
