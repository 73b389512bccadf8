#!/bin/bash
mkdir -p "$PREFIX"/{bin,etc,share/files/empty}
cd "$PREFIX" || exit
printf '#!/bin/sh\necho %s\n' "$PKG_NAME-$PKG_VERSION-$PKG_BUILDNUM" >bin/files
chmod 755 bin/files
echo "data=$PREFIX/share/files" >etc/files.conf
echo "data=$PREFIX/share/files" >etc/ignored.conf
printf 'binary\0%s/share\0' "$PREFIX" >share/files/binary.dat
echo text >"share/files/with space and ü.txt"
touch share/files/zero-length share/files/.hidden
ln -s zero-length share/files/relative-symlink
ln -s "$PREFIX/etc/files.conf" share/files/absolute-symlink
ln -s files share/directory-symlink
