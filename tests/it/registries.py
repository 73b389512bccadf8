"""Publishes a package below `www/` in the layout of a cargo, Go or npm registry, and prints its lock file entry.

Usage: registries.py crate|module|tarball NAME VERSION [ARGUMENT]

Each package contains $SERVER_URL, so that its checksum is new to a cache that tests share.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
import sys
import tarfile
import zipfile
from collections.abc import Callable
from pathlib import Path

SERVER_URL = os.environ["SERVER_URL"]


def write_file(path: str, contents: str | bytes) -> None:
    file_path = Path("www", path)
    file_path.parent.mkdir(parents=True, exist_ok=True)
    file_path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


def create_tarball(directory: str, files: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"{directory}/{name}")
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def publish_crate(name: str, version: str, registry: str = "mirror") -> None:
    """`name` must have at least 4 characters. The registry `mirror` replaces the default one."""
    files = {
        "Cargo.toml": f'[package]\nname = "{name}"\nversion = "{version}"\nedition = "2021"\nlicense = "MIT"\n',
        "src/lib.rs": f'// {SERVER_URL}\npub const NAME: &str = "{name} {version}";\n',
    }
    contents = create_tarball(f"{name}-{version}", files)
    sha256 = hashlib.sha256(contents).hexdigest()
    write_file(f"{registry}/files/{name}-{version}.crate", contents)
    write_file(
        f"{registry}/config.json", json.dumps({"dl": f"{SERVER_URL}/{registry}/files/{{crate}}-{{version}}.crate"})
    )
    entry = {"name": name, "vers": version, "deps": [], "cksum": sha256, "features": {}}
    write_file(f"{registry}/{name[:2]}/{name[2:4]}/{name}", json.dumps(entry))
    source = f"sparse+{SERVER_URL}/{registry}/"
    if registry == "mirror":
        source = "registry+https://github.com/rust-lang/crates.io-index"
    print(f'\n[[package]]\nname = "{name}"\nversion = "{version}"\nsource = "{source}"\nchecksum = "{sha256}"')


def hash_go_files(files: dict[str, str]) -> str:
    listing = "".join(f"{hashlib.sha256(files[name].encode()).hexdigest()}  {name}\n" for name in sorted(files))
    return "h1:" + base64.b64encode(hashlib.sha256(listing.encode()).digest()).decode()


def publish_module(name: str, version: str) -> None:
    manifest = f"// {SERVER_URL}\nmodule {name}\n\ngo 1.21\n"
    license_text = Path(__file__).parents[2].joinpath("LICENSE").read_text()
    sources = {"go.mod": manifest, "words.go": f'package words\n\nconst Name = "{name}"\n', "LICENSE": license_text}
    files = {f"{name}@{version}/{path}": text for path, text in sources.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    escaped_name = "".join(f"!{character.lower()}" if character.isupper() else character for character in name)
    write_file(f"go/{escaped_name}/@v/{version}.zip", buffer.getvalue())
    write_file(f"go/{escaped_name}/@v/{version}.mod", manifest)
    print(f"{name} {version} {hash_go_files(files)}\n{name} {version}/go.mod {hash_go_files({'go.mod': manifest})}")


def publish_tarball(name: str, version: str, resolved_registry: str | None = None) -> None:
    files = {
        "package.json": json.dumps({"name": name, "version": version, "license": "MIT"}),
        "index.js": f"// {SERVER_URL}\nmodule.exports = '{name} {version}'\n",
    }
    contents = create_tarball("package", files)
    path = f"{name}/-/{name.split('/')[-1]}-{version}.tgz"
    write_file(f"npm/{path}", contents)
    entry = {"version": version, "integrity": "sha512-" + base64.b64encode(hashlib.sha512(contents).digest()).decode()}
    if resolved_registry:
        entry["resolved"] = f"{resolved_registry}/{path}"
    print(f'"node_modules/{name}": {json.dumps(entry)}')


PUBLISHERS: dict[str, Callable[..., None]] = {
    "crate": publish_crate,
    "module": publish_module,
    "tarball": publish_tarball,
}
PUBLISHERS[sys.argv[1]](*sys.argv[2:])
