//! Assembles the system directories of the sandbox from conda packages.
//!
//! The packages are installed at [`BASE_PREFIX`]. `/usr/bin` and `/usr/lib64` have symlinks to the requested commands and
//! to glibc, so no build finds the headers or the libraries of a command's dependencies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use fs_err::os::unix::fs::symlink;
use regex::regex;

use super::installer::Installer;
use super::link::Linker;
use super::unpacked::UnpackedPackage;
use crate::cache::CacheBucket;
use crate::model::{LockedPackage, parse_spec_name};
use crate::record::SolvedEnvironment;
use crate::repodata::Channel;
use crate::sandbox::{BASE_PREFIX, BaseSystem, Command, Workspace};
use crate::{digest, fs};

/// Part of the cache key. Increment it when this file gives other directories.
const LAYOUT_VERSION: u32 = 2;

/// The packages whose commands belong to one that is requested.
const COMMAND_PACKAGES: [&str; 2] = ["xz-tools", "xz-gpl-tools"];

/// Commands that no small package has.
const SCRIPTS: [(&str, &str); 2] = [("arch", "uname -m"), ("hostname", "uname -n")];

const SYMLINKS: [(&str, &str); 7] = [
    ("bin", "usr/bin"),
    ("sbin", "usr/bin"),
    ("lib", "usr/lib"),
    ("lib64", "usr/lib64"),
    ("usr/sbin", "bin"),
    ("usr/share/zoneinfo", "../base/share/zoneinfo"),
    ("usr/share/terminfo", "../base/share/terminfo"),
];

const FILES: [(&str, &str); 4] = [
    ("etc/ld.so.conf", ""),
    ("etc/os-release", "ID=diecast\nNAME=diecast\nPRETTY_NAME=\"diecast base system\"\n"),
    ("etc/protocols", "ip 0 IP\nicmp 1 ICMP\ntcp 6 TCP\nudp 17 UDP\nipv6 41 IPv6\n"),
    (
        "etc/services",
        "ftp 21/tcp\nssh 22/tcp\nsmtp 25/tcp\ndomain 53/tcp\ndomain 53/udp\nhttp 80/tcp www\nhttps 443/tcp\n",
    ),
];

/// Whether a running command can need the file at `path`. Every other file would make each use of the cache slower.
fn is_needed_at_run_time(path: &Path) -> bool {
    let path = path.to_string_lossy();
    let is_omitted = regex!(
        r"(?x) \.(a|o|h|pod|pc|cmake|html|tmpl)$ | (^|/)(include|man|terminfo)/ | /sysroot/usr/share/
        | ^share/(doc|info|locale|gitk|git-gui|gitweb|icu|examples)/"
    );
    !is_omitted.is_match(&path) || regex!(r"^share/terminfo/[^/]+/(xterm|xterm-256color|vt100|dumb)$").is_match(&path)
}

/// The path below `/usr` at which the file `path` of `package_name` appears, and what that links to in the prefix.
fn find_system_path(package_name: &str, is_requested: bool, path: &str) -> Option<(String, String)> {
    // glibc loads the first to cancel a thread. conda-forge's rustc needs the second when a build script runs it.
    if let Some(name @ ("libgcc_s.so.1" | "libz.so.1")) = path.strip_prefix("lib/") {
        return Some((format!("lib64/{name}"), path.to_owned()));
    }
    if !package_name.starts_with("sysroot_") {
        let is_command = regex!(r"^bin/[^./][^/]*$").is_match(path) && !path.ends_with("-config");
        let is_exposed = is_requested || COMMAND_PACKAGES.contains(&package_name);
        return (is_command && is_exposed).then(|| (path.to_owned(), path.to_owned()));
    }
    if let Some(captures) = regex!(r"/sysroot/(?:usr/)?lib64/([^/]+\.so\.\d+)$").captures(path) {
        return Some((format!("lib64/{}", &captures[1]), path.to_owned()));
    }
    if let Some(captures) =
        regex!(r"/sysroot/(?:usr/)?s?bin/(ldconfig|ldd|getconf|getent|iconv|locale|localedef)$").captures(path)
    {
        return Some((format!("bin/{}", &captures[1]), path.to_owned()));
    }
    if let Some(directory) = path.strip_suffix("/gconv-modules") {
        return Some(("lib64/gconv".to_owned(), directory.to_owned()));
    }
    Some(("lib/locale".to_owned(), path.strip_suffix("/C.utf8/LC_CTYPE")?.to_owned()))
}

/// Creates a symlink at `path`, unless that exists.
fn add_symlink(path: &Path, target: impl AsRef<Path>) -> Result<()> {
    if !fs::exists(path) {
        fs::create_parent(path)?;
        symlink(target, path)?;
    }
    Ok(())
}

fn link_system_paths(system: &BaseSystem, environment: &SolvedEnvironment, packages: &[UnpackedPackage]) -> Result<()> {
    let requested: BTreeSet<String> = environment.request.specs.iter().map(|spec| parse_spec_name(spec)).collect();
    for package in packages {
        let name = package.locked.name();
        for entry in &package.paths.paths {
            let path = entry.relative_path.to_string_lossy();
            let Some((system_path, target)) = find_system_path(name, requested.contains(name), &path) else { continue };
            let target = Path::new(BASE_PREFIX).join(target);
            add_symlink(&system.locate(Path::new("usr").join(&system_path)), &target)?;
            // Some architectures have their loader in `/lib`.
            if let Some(name) = system_path.strip_prefix("lib64/").filter(|name| name.starts_with("ld-linux")) {
                add_symlink(&system.locate(Path::new("usr/lib").join(name)), &target)?;
            }
        }
    }
    add_symlink(&system.locate("usr/bin/sh"), "bash")
}

fn write_fixed_paths(system: &BaseSystem) -> Result<()> {
    for (name, command) in SCRIPTS {
        let path = system.locate(Path::new("usr/bin").join(name));
        if !fs::exists(&path) {
            fs::write(&path, format!("#!/bin/sh\nexec {command}\n"), true)?;
        }
    }
    for (path, target) in SYMLINKS {
        add_symlink(&system.locate(path), target)?;
    }
    for (path, contents) in FILES {
        fs::write(&system.locate(path), contents, false)?;
    }
    for path in ["usr/include", "usr/local/bin"] {
        fs_err::create_dir_all(system.locate(path))?;
    }
    Ok(())
}

fn compute_cache_key(environment: &SolvedEnvironment) -> String {
    digest::compute_key(&("base system", LAYOUT_VERSION, &environment.request.specs, &environment.solution.packages))
}

impl Installer {
    /// If the base system `environment` is not cached, neither is any environment that is installed on it.
    pub fn has_base_system(&self, environment: &SolvedEnvironment) -> bool {
        self.cache.get_entry_path(CacheBucket::Environments, &compute_cache_key(environment)).exists()
    }

    /// Installs the base system `environment` into the cache.
    pub fn install_base_system(&self, environment: &SolvedEnvironment, channels: &[Channel]) -> Result<BaseSystem> {
        let key = compute_cache_key(environment);
        let entry = self.cache.get_or_insert_directory(CacheBucket::Environments, &key, |entry| {
            self.populate_base_system(&BaseSystem::new(entry.to_owned(), key.clone()), environment, channels)
        });
        Ok(BaseSystem::new(entry.context("cannot install the base system")?, key))
    }

    fn populate_base_system(
        &self,
        system: &BaseSystem,
        environment: &SolvedEnvironment,
        channels: &[Channel],
    ) -> Result<()> {
        let reject_sibling =
            |sibling: &LockedPackage| -> Result<PathBuf> { bail!("`{}` is in no channel", sibling.stem()) };
        let mut packages =
            self.unpack_packages(environment.solution.packages.iter().collect(), channels, &reject_sibling)?;
        for package in &mut packages {
            package.paths.paths.retain(|entry| is_needed_at_run_time(&entry.relative_path));
        }
        let directory = &system.locate(BASE_PREFIX.trim_start_matches('/'));
        Linker { directory, prefix: BASE_PREFIX, platform: environment.request.platform, python: None }
            .link_packages(&packages)?;
        link_system_paths(system, environment, &packages)?;
        write_fixed_paths(system)?;
        self.write_loader_cache(system)
    }

    /// The loader needs no cache, but `ctypes.util.find_library` and its like ask `ldconfig`.
    fn write_loader_cache(&self, system: &BaseSystem) -> Result<()> {
        let sandbox = self.sandbox.with_base_system(Some(system.clone()));
        let workspace = Workspace::new(&self.cache, Vec::new())?;
        let path = sandbox.get_sandbox_path("ld.so.cache");
        let arguments = ["/bin/sh", "-ec", r#"ldconfig -X -C "$0""#, &path].map(str::to_owned).into();
        sandbox
            .run_quietly(&workspace, Command { arguments, ..Command::default() })
            .context("cannot run `ldconfig`")?;
        fs::write(&system.locate("etc/ld.so.cache"), sandbox.create_workspace_reader(&workspace).read(path)?, false)
    }
}
