#!/bin/bash
mkdir -p "$PREFIX/lib" "$PREFIX/include"
# shellcheck disable=SC2086 # each variable holds several flags
$CC $CFLAGS $LDFLAGS -shared triple.c -o "$PREFIX/lib/libtriple.so"
cp triple.h "$PREFIX/include"
