#!/bin/bash
mkdir -p "$PREFIX"/{bin,lib,libexec/tools}
echo 'int get_status(void) { return 0; }' >library.c
echo 'int get_status(void); int main(void) { return get_status(); }' >main.c
"$CC" -shared -fPIC -Wl,-soname,libstatus.so.1 -o "$PREFIX/lib/libstatus.so.1" library.c
ln -s libstatus.so.1 "$PREFIX/lib/libstatus.so"
"$CC" main.c -L"$PREFIX/lib" -lstatus -Wl,--disable-new-dtags,-rpath,"$PREFIX/lib" -o "$PREFIX/bin/status"
"$CC" main.c -L"$PREFIX/lib" -lstatus -Wl,--disable-new-dtags,-rpath,"$PREFIX/libexec:$PREFIX/lib" -o "$PREFIX/libexec/tools/status"
