#!/bin/bash
helpers=("-DCLOG_SOURCE_DIR=$SRC_DIR/helpers/cpuinfo")
for name in cpuinfo pthreadpool fp16 fxdiv psimd; do
    helpers+=("-D${name^^}_SOURCE_DIR=$SRC_DIR/helpers/$name")
done

# This version predates GCC 14, which makes an error of the warning.
export CFLAGS="$CFLAGS -Wno-incompatible-pointer-types"

# shellcheck disable=SC2086 # the compilers put several options into CMAKE_ARGS
cmake $CMAKE_ARGS -G Ninja -B build "${helpers[@]}" -DCMAKE_POLICY_VERSION_MINIMUM=3.5 \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DXNNPACK_LIBRARY_TYPE=shared \
    -DXNNPACK_BUILD_TESTS=OFF -DXNNPACK_BUILD_BENCHMARKS=OFF
cmake --build build --target XNNPACK --parallel "$CPU_COUNT"

# The helpers are linked in, so only the header that xnnpack.h includes is needed of them.
install -D -t "$PREFIX/lib" build/libXNNPACK.so
install -D -m 644 -t "$PREFIX/include" include/xnnpack.h helpers/pthreadpool/include/pthreadpool.h
