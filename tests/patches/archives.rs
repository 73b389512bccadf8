//! Source archives: the tree equals that of GNU tar, `unzip` or `ar`, or unpacking fails.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use diecast::internals;
use diecast::internals::unpack;
use tempfile::TempDir;

use crate::tree::{Entry, create_tree, read_tree, run_script};

/// Python functions that write archives with members that the usual tools do not write.
const PYTHON_PRELUDE: &str = "
import io, tarfile, zipfile
def add(name, data=b'', **fields):
    member = tarfile.TarInfo(name)
    member.size = len(data)
    for field, value in fields.items():
        setattr(member, field, value)
    tar.addfile(member, io.BytesIO(data))
def add_zip(name, data='', **fields):
    member = zipfile.ZipInfo(name, (2021, 2, 3, 4, 5, 6))
    for field, value in fields.items():
        setattr(member, field, value)
    with zipfile.ZipFile('archive', 'a') as archive:
        archive.writestr(member, data)
";

fn format_python(statements: &str) -> String {
    format!("python3 -W ignore - <<'END'{PYTHON_PRELUDE}{statements}\nEND\n")
}

fn format_tar_script(statements: &str) -> String {
    format_python(&format!("with tarfile.open('archive', 'w') as tar: {statements}"))
}

/// Runs a script that writes the file `archive`, and unpacks that into `actual`.
fn create_and_unpack(script: &str) -> (TempDir, Result<(), String>) {
    let directory = tempfile::tempdir().unwrap();
    run_script(directory.path(), script);
    let result = unpack(&directory.path().join("archive"), &directory.path().join("actual"));
    (directory, result.map_err(|error| format!("{error:#}")))
}

/// The mtime and the link count of each regular file.
fn read_metadata(root: &Path) -> BTreeMap<PathBuf, (i64, i64, u64)> {
    let listing = internals::walk(root, |_, _| true).unwrap().into_iter().filter(|(_, metadata)| metadata.is_file());
    listing.map(|(path, metadata)| (path, (metadata.mtime(), metadata.mtime_nsec(), metadata.nlink()))).collect()
}

#[track_caller]
fn assert_equals_tool(script: &str, extract_command: &str) {
    let (directory, result) = create_and_unpack(script);
    assert_eq!(result, Ok(()), "{script}");
    run_script(directory.path(), &format!("mkdir expected; cd expected; {extract_command} ../archive"));
    let actual = directory.path().join("actual");
    let expected = directory.path().join("expected");
    assert_eq!(read_metadata(&actual), read_metadata(&expected), "{script}");
    assert!(read_tree(&actual) == read_tree(&expected), "{script}");
}

#[track_caller]
fn assert_refused(script: &str, expected: &str) {
    let error = create_and_unpack(script).1.expect_err(script);
    assert!(error.contains(expected), "expected `{expected}` in: {error}");
}

#[test]
fn sparse_files_are_unpacked_in_every_format() {
    // Sixty extents need extension blocks in the GNU format, and more than one block for the map of format 1.0.
    let setup = "mkdir top; truncate -s 1M top/hole top/data; echo end >> top/data; echo last > top/plain
                 for index in $(seq 60); do
                     echo $index | dd of=top/data bs=16k seek=$index conv=notrunc status=none
                 done";
    for format in ["gnu", "oldgnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax --sparse-version=1.0"]
    {
        let script =
            format!("{setup}; tar --sparse --format={format} -cf archive top; test $(wc -c < archive) -lt 900000");
        assert_equals_tool(&script, "tar -xf");
    }
}

#[test]
fn names_links_and_mtimes_are_those_of_gnu_tar() {
    let setup = r#"mkdir -p top/empty; cd top; echo x > one; ln one two; chmod +x one; ln -s one link; echo y > $'\xff'
                   long=$(printf 'n%.0s' $(seq 90)); touch -d @0 zero"#;
    let long_names = r#"mkdir $long; echo z > $long/$long$'\n'; ln -s $long/$long far; ln $long/* hard
                        touch -d @-1.25 early; touch -d @9999999999.5 late"#;
    for (format, extra) in
        [("v7", ":"), ("ustar", "mkdir $long; touch $long/$long"), ("gnu", long_names), ("pax", long_names)]
    {
        assert_equals_tool(
            &format!("{setup}; {extra}; cd ..; tar --format={format} -cf archive top top/one"),
            "tar -xf",
        );
    }
    assert_equals_tool("mkdir top; echo x > top/one; tar -V label -g snapshot -cf archive top", "tar -xf");
    assert_equals_tool(
        "echo x > BZh9; tar --format=pax --pax-option=mtime=77,delete=*time -cf archive BZh9",
        "tar -xf",
    );
}

#[test]
fn unusual_members_are_unpacked_as_by_gnu_tar() {
    for statements in [
        "add('d/', type=tarfile.AREGTYPE); add('d/one', b'x'); add('e/', type=tarfile.REGTYPE)",
        "add('one', b'old'); add('two', type=tarfile.LNKTYPE, linkname='one'); add('one', b'new')",
        "add('one', b'x'); add('two', b'y'); add('two', type=tarfile.LNKTYPE, linkname='/one')",
        "add('one', b'x'); add('one', type=tarfile.DIRTYPE, mode=0o755); add('one/two', b'y')",
        "add('one', type=tarfile.DIRTYPE); add('one', b'x')",
        "add('one', b'x'); add('link', type=tarfile.SYMTYPE, linkname='one'); add('link', b'y')",
        "add('d/one'); add('e', type=tarfile.SYMTYPE, linkname='d'); add('e/two'); \
         add('e', type=tarfile.DIRTYPE, mode=0o755); add('e/three')",
        "add('/absolute', b'x'); add('contiguous', b'y', type=tarfile.CONTTYPE)",
        "add('short', b'abcdef', pax_headers={'size': '3', 'path': 'long', 'mtime': '12.5'})",
    ] {
        assert_equals_tool(&format_tar_script(statements), "tar -xf");
    }
}

#[test]
fn unreadable_modes_do_not_deny_access() {
    let (directory, result) =
        create_and_unpack(&format_tar_script("add('d', type=tarfile.DIRTYPE, mode=0); add('d/one', mode=0)"));
    assert_eq!(result, Ok(()));
    let get_mode = |path: &str| directory.path().join(path).metadata().unwrap().mode() & 0o700;
    assert_eq!((get_mode("actual/d"), get_mode("actual/d/one")), (0o700, 0o400));
}

#[test]
fn members_that_a_source_directory_cannot_contain_are_refused() {
    for (statements, expected) in [
        ("add('pipe', type=tarfile.FIFOTYPE)", "`pipe`: it is a FIFO"),
        ("add('null', type=tarfile.CHRTYPE)", "`null`: it is a device"),
        ("add('part', b'x', type=b'M')", "its type `M`"),
        ("add('two', type=tarfile.LNKTYPE, linkname='one')", "not an earlier member"),
        ("add('two', type=tarfile.LNKTYPE, linkname='../archive')", "leads outside"),
        (
            "add('up', type=tarfile.SYMTYPE, linkname='..'); add('two', type=tarfile.LNKTYPE, linkname='up/archive')",
            "leads outside",
        ),
        (
            "add('d/one'); add('e', type=tarfile.SYMTYPE, linkname='d'); add('e/two'); \
          add('e', type=tarfile.SYMTYPE, linkname='..'); add('e/three')",
            "leads outside",
        ),
        (
            "add('one', b'x', pax_headers={'GNU.sparse.size': '9', 'GNU.sparse.map': '0,9'})",
            "sparse map does not match",
        ),
    ] {
        assert_refused(&format_tar_script(statements), expected);
    }
}

#[test]
fn truncated_and_concatenated_tar_archives_are_refused() {
    let setup = "seq 1000 > one; touch two; tar --format=gnu -cf whole one two";
    for size in [0, 300, 1000, 4500, 4608] {
        assert_refused(&format!("{setup}; head -c {size} whole > archive"), "truncated");
    }
    assert_refused(&format!("{setup}; cat whole whole > archive"), "concatenated");
}

#[test]
fn compressed_streams_are_verified_to_their_end() {
    // The long padding after the end-of-archive marker separates the last member from the trailer.
    let setup = "seq 1000 > one; tar -b 2048 -cf whole one";
    for compressor in ["gzip", "bzip2", "xz", "zstd"] {
        let compress = format!("{setup}; {compressor} < whole > archive");
        let flip_byte =
            "data = bytearray(open('archive', 'rb').read()); data[-3] ^= 1; open('archive', 'wb').write(data)";
        for damage in ["truncate -s -2 archive".to_owned(), format_python(flip_byte)] {
            assert!(create_and_unpack(&format!("{compress}; {damage}")).1.is_err(), "{compressor}: {damage}");
        }
        let two_streams =
            format!("{setup}; (head -c 999 whole | {compressor}; tail -c +1000 whole | {compressor}) > archive");
        assert_equals_tool(&two_streams, "tar -xf");
        if compressor != "zstd" {
            assert_equals_tool(&format!("{compress}; head -c 1024 /dev/zero >> archive"), "tar -xf");
        }
    }
}

/// Python functions for the compression formats whose tools are rarely installed.
const PYTHON_COMPRESSORS: &str = r"
import lzma, struct, zlib
def compress_lzip(data):
    body = lzma.compress(data, lzma.FORMAT_RAW, filters=[{'id': lzma.FILTER_LZMA1, 'dict_size': 1 << 20}])
    return b'LZIP\1\x14' + body + struct.pack('<IQQ', zlib.crc32(data), len(data), len(body) + 26)
def compress_lzw(data, max_width):
    output, group, width, table, string = bytearray([0x1f, 0x9d, 0x80 | max_width]), [], 9, {}, data[:1]
    def flush_group(size):
        output.extend(sum(code << index * width for index, code in enumerate(group)).to_bytes(size, 'little'))
        group.clear()
    def write_code(code, ends_group):
        group.append(code)
        if ends_group or len(group) == 8:
            flush_group(width)
    for index in range(1, len(data)):
        byte = data[index:index + 1]
        if string + byte in table:
            string += byte
            continue
        next_code = 257 + len(table)
        is_widened = next_code == 1 << width and width < max_width
        write_code(table.get(string, string[0]), is_widened)
        width += is_widened
        if next_code < 1 << max_width:
            table[string + byte] = next_code
        elif index % 1000 == 0:
            write_code(256, True)
            width, table = 9, {}
        string = byte
    group.append(table.get(string, string[0]))
    flush_group(-(-len(group) * width // 8))
    return output
";

#[test]
fn lzw_lzma_and_lzip_streams_are_unpacked_unless_truncated() {
    for expression in [
        "compress_lzw(data, 16)",
        "compress_lzw(data, 11)",
        "lzma.compress(data, lzma.FORMAT_ALONE)",
        "compress_lzip(data)",
        "compress_lzip(data[:999]) + compress_lzip(data[999:])",
    ] {
        let statements =
            format!("{PYTHON_COMPRESSORS}data = open('whole', 'rb').read(); open('archive', 'wb').write({expression})");
        let script = format!("seq 90000 > one; ln -s one link; tar -cf whole one link; {}", format_python(&statements));
        let decompressor = if expression.contains("lzw") { "gzip" } else { "xz" };
        assert_equals_tool(&script, &format!("extract() {{ {decompressor} -d < \"$1\" | tar -x; }}; extract"));
        assert!(create_and_unpack(&format!("{script}truncate -s 5000 archive")).1.is_err(), "{expression}");
    }
    assert_refused(r"printf '\x1f\x9d\x90\xff\xff' > archive", "LZW code 511 is undefined");
    assert_refused(r"printf '\x1f\x9d\x9f' > archive", "code width is 31");
    assert_refused(r"printf '\x89LZO' > archive", "lzop");
}

#[test]
fn a_debian_package_is_unpacked_as_by_ar() {
    let setup = "echo 2.0 > debian-binary; printf odd > control.tar; seq 9 > data.tar.xz; chmod +x data.tar.xz";
    let script = format!("{setup}; ar rcU archive debian-binary control.tar data.tar.xz");
    assert_equals_tool(&script, "ar xo");
    assert_refused(&format!("{script}; truncate -s -4 archive"), "truncated");
    assert_refused("touch a-name-of-over-16-bytes; ar rc archive a-name*", "`ar` extension");
}

/// A script that writes an RPM whose payload has `members`, a sum of calls to `member`, compressed by `compressor`.
fn format_rpm_script(members: &str, compressor: &str) -> String {
    let statements = format!(
        r"
import struct
def pad(data, alignment=4):
    return data + bytes(-len(data) % alignment)
def member(name, data=b'', mode=0o100644, inode=1, link_count=1):
    fields = [inode, mode, 0, 0, link_count, 1600000000, len(data), 0, 0, 0, 0, len(name) + 1, 0]
    return pad(b'070701' + b''.join(b'%08X' % field for field in fields) + name.encode() + b'\0') + pad(data)
header = b'\x8e\xad\xe8\x01' + struct.pack('>7I', 0, 1, 3, 1000, 6, 0, 1) + b'ab\0'
open('archive', 'wb').write(pad(b'\xed\xab\xee\xdb\3', 96) + pad(header, 8) + header)
open('payload', 'wb').write({members} + member('TRAILER!!!'))"
    );
    format!("{}{compressor} < payload >> archive", format_python(&statements))
}

#[test]
fn an_rpm_payload_keeps_its_modes_symlinks_and_hard_links() {
    let members = "member('./usr/empty', mode=0o40755, link_count=2) + member('./usr/run', b'x', 0o104755) \
                   + member('./usr/link', b'run', 0o120777) + member('./a', inode=7, link_count=3) \
                   + member('./b', b'shared', inode=7, link_count=3) + member('./c', inode=7, link_count=3)";
    for compressor in ["gzip", "bzip2", "xz", "xz --format=lzma", "zstd", "cat"] {
        let (directory, result) = create_and_unpack(&format_rpm_script(members, compressor));
        assert_eq!(result, Ok(()), "{compressor}");
        let actual = directory.path().join("actual");
        let expected = create_tree(
            "mkdir -p usr/empty; printf x > usr/run; chmod +x usr/run; ln -s run usr/link; printf shared | tee a b c",
        );
        assert_eq!(read_tree(&actual), expected, "{compressor}");
        assert_eq!(read_metadata(&actual)[Path::new("a")], (1_600_000_000, 0, 3), "{compressor}");
        assert_eq!(actual.join("usr/run").metadata().unwrap().mode() & 0o7777, 0o755, "{compressor}");
    }
}

#[test]
fn an_invalid_rpm_is_refused() {
    for (members, compressor, expected) in [
        ("member('../one')", "gzip", "leads outside"),
        ("member('up', b'..', 0o120777) + member('up/one')", "gzip", "leads outside"),
        ("member('null', mode=0o20666)", "gzip", "special file"),
        ("member('one').replace(b'070701', b'07070X')", "gzip", "magic number `07070X`"),
        ("member('one', bytes(999))", "head -c 500", "truncated"),
        ("member('one')", "truncate -s 120 archive", "RPM headers are truncated"),
    ] {
        assert_refused(&format_rpm_script(members, compressor), expected);
    }
}

#[test]
fn zip_members_are_unpacked_as_by_unzip() {
    let replace_marker =
        "data = open('archive', 'rb').read(); open('archive', 'wb').write(data.replace(b'cafX', b'caf\\xe9'))";
    for statements in [
        "add_zip('one', 'old'); add_zip('one', 'new'); add_zip('d/'); add_zip('run', external_attr=0o100755 << 16)",
        "add_zip('link', b'target\\xff', external_attr=0o120777 << 16); add_zip('back\\\\slash')",
        "add_zip('d\\\\', create_system=0); add_zip('d\\\\one', 'x', create_system=0)",
        "add_zip('one', extra=b'UT\\5\\0\\1\\1\\0\\0\\x60')",
        &format!("add_zip('cafX'); {replace_marker}"),
    ] {
        // `unzip` exits with 1 after a warning about backslashes.
        assert_equals_tool(&format_python(statements), "extract() { unzip -qo \"$1\" || test $? = 1; }; extract");
    }
    assert_refused(&format_python(&format!("add_zip('cafX', create_system=0); {replace_marker}")), "unknown encoding");
    assert_refused(&format_python(&format!("add_zip('one', 'cafX'); {replace_marker}")), "in member `one`");
    assert_refused(&format_python("add_zip('d/../one')"), "leads outside");
    assert_refused(&format_python("add_zip('up', '..', external_attr=0o120777 << 16); add_zip('up/one')"), "`up`");
}

/// From `7zz a -snl -mhc=off -m0=copy`: the executable `run` with mtime 1600000000, and `link`, a symlink to it.
const SEVEN_ZIP_HEX: &str = "\
    377abcaf271c00045c0fa992050000000000000066000000000000009ecda1c372756e780a010406000209030200070b02000101000101\
    000c030200080a01c0a476501f08ea4600000502190500000000001113006c0069006e006b000000720075006e00000019001412010081\
    9a417d8c9fdd010080a621c989d601150a01002080ffa12080ed810000";

#[test]
fn a_7z_archive_keeps_its_symlinks_and_mtimes() {
    let (directory, result) =
        create_and_unpack(&format_python(&format!("open('archive', 'wb').write(bytes.fromhex('{SEVEN_ZIP_HEX}'))")));
    assert_eq!(result, Ok(()));
    let actual = directory.path().join("actual");
    let expected = [("link".into(), Entry::Symlink(b"run".into())), ("run".into(), Entry::Executable(b"x\n".into()))];
    assert_eq!(read_tree(&actual), expected.into());
    assert_eq!(read_metadata(&actual)[Path::new("run")], (1_600_000_000, 0, 1));
}
