//! Gives the program a digest of its own source code, which is part of the build cache's key. Two executables of
//! one version can differ, and the size or mtime of an executable says nothing about its code. Also compiles the launcher
//! of the compiler cache, which the program embeds.
#![expect(clippy::disallowed_methods, reason = "cargo passes its settings as variables")]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::{env, io};

/// Where the sandbox has the host system's loader and libraries.
const LIBRARY_DIRECTORY: &str = "/run/diecast/lib";

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    path.hash(hasher);
    if path.is_file() {
        std::fs::read(path)?.hash(hasher);
    } else if path.is_dir() {
        let mut children = std::fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        children.sort();
        for child in children {
            hash_tree(&child, hasher)?;
        }
    }
    Ok(())
}

fn compile_launcher() -> io::Result<()> {
    let get_variable = |name| env::var(name).map_err(io::Error::other);
    let path = format!("{}/launcher", get_variable("OUT_DIR")?);
    let mut command = Command::new(get_variable("RUSTC")?);
    command.args(["src/compiler_cache/launcher/main.rs", "--edition=2024", "--cap-lints=allow", "-o", &path]);
    command.args(["-Copt-level=s", "-Cpanic=abort", "-Cstrip=symbols", "--target", &get_variable("TARGET")?]);
    command.args(get_variable("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    if get_variable("CARGO_CFG_TARGET_FEATURE").is_ok_and(|features| features.contains("crt-static")) {
        command.arg("-Ctarget-feature=+crt-static");
    } else {
        // A script's `LD_LIBRARY_PATH` would take precedence over the newer `DT_RUNPATH`.
        let options =
            format!("--dynamic-linker={LIBRARY_DIRECTORY}/ld.so,-rpath,{LIBRARY_DIRECTORY},--disable-new-dtags");
        command.arg(format!("-Clink-arg=-Wl,{options}"));
    }
    if !command.status()?.success() {
        return Err(io::Error::other("cannot compile the launcher"));
    }
    println!("cargo::rustc-env=DIECAST_LAUNCHER_PATH={path}");
    println!("cargo::rustc-env=DIECAST_LAUNCHER_LIBRARY_DIRECTORY={LIBRARY_DIRECTORY}");
    Ok(())
}

fn main() -> io::Result<()> {
    compile_launcher()?;
    let mut hasher = DefaultHasher::new();
    for input in ["src", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={input}");
        hash_tree(Path::new(input), &mut hasher)?;
    }
    println!("cargo::rustc-env=DIECAST_SOURCE_DIGEST={:016x}", hasher.finish());
    Ok(())
}
