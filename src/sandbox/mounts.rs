//! Builds the file system that a command sees, from within its new namespaces.

use std::ffi::CString;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use fs_err::os::unix::fs::symlink;
use itertools::Itertools;
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::net::{AddressFamily, SocketType};

use super::system::{BaseSystem, MOUNTED_DIRECTORIES};
use super::{Emulator, HelperRequest, Mode, USER};
use crate::fs;

const HOST_NAME: &str = "diecast";
const SYSTEM_DIRECTORIES: [&str; 9] =
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/sys", "/nix/store"];
const SHARED_ETC_PATHS: [&str; 11] = [
    "alternatives",
    "ld.so.cache",
    "ld.so.conf",
    "ld.so.conf.d",
    "mime.types",
    "OpenCL",
    "os-release",
    "protocols",
    "services",
    "ssl/openssl.cnf",
    "vulkan",
];
const CERTIFICATE_PATHS: [&str; 5] =
    ["/etc/ca-certificates", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/ssl/cert.pem", "/etc/ssl/certs"];
/// Where distributions keep the file with all trusted certificates.
const CERTIFICATE_BUNDLES: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
const BASE_CERTIFICATE_BUNDLE: &str = "usr/base/ssl/cacert.pem";
const DEVICES: [&str; 9] = ["null", "zero", "full", "random", "urandom", "tty", "dri", "kfd", "dxg"];

pub fn is_system_path(path: &Path) -> bool {
    SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
}

/// A recorded `root` is untrusted, and must not be inside a directory that is shared with the host system.
pub fn is_valid_root(root: &Path) -> bool {
    let is_shared = is_system_path(root) || ["/etc", "/dev", "/proc"].iter().any(|path| root.starts_with(path));
    !is_shared && root.is_absolute() && root.parent().is_some() && fs::normalize_path(root).as_deref() == Some(root)
}

/// Populates the new root directory before `pivot_root`.
struct RootBuilder {
    /// The path of the new root directory on the host system.
    base: PathBuf,
    /// The bind mounts that have yet to be remounted read-only.
    pending_read_only: Vec<PathBuf>,
}

impl RootBuilder {
    fn get_host_path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.base.join(path.as_ref().strip_prefix("/").unwrap_or(path.as_ref()))
    }

    fn mount_file_system(&self, file_system_type: &str, path: impl AsRef<Path>, options: &str) -> Result<()> {
        let target = self.get_host_path(&path);
        fs_err::create_dir_all(&target)?;
        let result = mount::mount(
            file_system_type,
            &target,
            file_system_type,
            MountFlags::NOSUID,
            CString::new(options)?.as_c_str(),
        );
        result.with_context(|| format!("cannot mount {file_system_type} at `{}`", path.as_ref().display()))
    }

    fn bind(&mut self, source: &Path, path: impl AsRef<Path>, is_writable: bool) -> Result<()> {
        let target = self.get_host_path(&path);
        if source.is_dir() {
            fs_err::create_dir_all(&target)?;
        } else if !target.exists() {
            fs::create_parent(&target)?;
            fs_err::write(&target, "")?;
        }
        mount::mount_bind_recursive(source, &target).with_context(|| format!("cannot mount `{}`", source.display()))?;
        if !is_writable {
            self.pending_read_only.push(target);
        }
        Ok(())
    }

    /// Mounts `path` of the host system at the same path in the new root, if it exists.
    fn bind_if_exists(&mut self, path: &Path, is_writable: bool) -> Result<()> {
        if path.exists() { self.bind(path, path, is_writable) } else { Ok(()) }
    }

    /// A bind mount becomes read-only only by a remount, and each mount below it needs its own.
    fn remount_read_only(&mut self) -> Result<()> {
        let mut mount_points = list_mount_points()?;
        mount_points.retain(|mount_point| self.pending_read_only.iter().any(|path| mount_point.starts_with(path)));
        for mount_point in mount_points.iter().chain(&self.pending_read_only).unique() {
            // An inaccessible mount cannot be written to either.
            let Ok(statistics) = rustix::fs::statvfs(mount_point) else { continue };
            // The kernel rejects a remount that clears one of these flags.
            let locked_flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
            let preserved_flags = MountFlags::from_bits_truncate(statistics.f_flag.bits() as u32) & locked_flags;
            let result = mount::mount_remount(mount_point, preserved_flags | MountFlags::BIND | MountFlags::RDONLY, "");
            if self.pending_read_only.contains(mount_point) {
                result.with_context(|| format!("cannot remount `{}` read-only", mount_point.display()))?;
            }
        }
        self.pending_read_only.clear();
        Ok(())
    }

    fn mount_host_system(&mut self) -> Result<()> {
        for path in SYSTEM_DIRECTORIES.map(Path::new) {
            match path.read_link() {
                Ok(target) => symlink(target, self.get_host_path(path))?,
                Err(_) => self.bind_if_exists(path, false)?,
            }
        }
        for name in SHARED_ETC_PATHS {
            self.bind_if_exists(&Path::new("/etc").join(name), false)?;
        }
        self.mount_host_certificates()
    }

    fn mount_host_certificates(&mut self) -> Result<()> {
        CERTIFICATE_PATHS.iter().try_for_each(|path| self.bind_if_exists(Path::new(path), false))
    }

    fn mount_base_system(&mut self, system: &BaseSystem, is_network_enabled: bool) -> Result<()> {
        copy_directory(&system.get_copied_directory(), &self.base)?;
        for directory in MOUNTED_DIRECTORIES {
            self.bind(&system.locate(directory), directory, false)?;
        }
        self.bind_if_exists(Path::new("/sys"), false)?;
        let own_bundle = system.locate(BASE_CERTIFICATE_BUNDLE);
        if !own_bundle.is_file() {
            return Ok(());
        }
        // The network belongs to the host system, and may need its certificates.
        match CERTIFICATE_BUNDLES.map(Path::new).into_iter().find(|path| is_network_enabled && path.is_file()) {
            Some(host_bundle) => {
                self.mount_host_certificates()?;
                self.bind_if_exists(Path::new("/usr/share/ca-certificates"), false)?;
                self.bind(host_bundle, BASE_CERTIFICATE_BUNDLE, false)
            }
            None => CERTIFICATE_BUNDLES.iter().try_for_each(|path| self.bind(&own_bundle, path, false)),
        }
    }

    fn mount_system_directories(&mut self, request: &HelperRequest) -> Result<()> {
        match &request.base_system {
            Some(system) => self.mount_base_system(system, request.command.network)?,
            None => self.mount_host_system()?,
        }
        if request.command.network {
            self.bind_if_exists(Path::new("/etc/resolv.conf"), false)?;
        }
        self.mount_file_system("proc", "proc", "")?;
        // The kernel checks access to these paths against the real user, who may be root.
        for path in ["proc/sys", "proc/sysrq-trigger", "proc/irq", "proc/bus"] {
            if self.get_host_path(path).exists() {
                self.bind(&self.get_host_path(path), path, false)?;
            }
        }
        Ok(())
    }

    /// Writes the user, group and host databases, and sets the host name.
    fn configure_identity(&self, request: &HelperRequest) -> Result<()> {
        let home_directory = request.root.join("home");
        let passwd = format!(
            "root:x:0:0::/root:/bin/bash\n{USER}:x:1000:1000::{}:/bin/bash\nnobody:x:65534:65534::/:/bin/false\n",
            home_directory.display()
        );
        let mut hosts = format!("127.0.0.1 localhost {HOST_NAME}\n::1 localhost\n");
        if request.command.network {
            hosts.push_str(&std::fs::read_to_string("/etc/hosts").unwrap_or_default());
        }
        for (name, contents) in [
            ("passwd", passwd),
            ("group", format!("root:x:0:\n{USER}:x:1000:\nnogroup:x:65534:\n")),
            ("hosts", hosts),
            ("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files dns\n".to_owned()),
        ] {
            fs::write(&self.get_host_path("etc").join(name), contents, false)?;
        }
        Ok(rustix::system::sethostname(HOST_NAME.as_bytes())?)
    }

    fn mount_devices(&mut self) -> Result<()> {
        for device in fs_err::read_dir("/dev")?.flatten() {
            if device.file_name().to_str().is_some_and(|name| DEVICES.contains(&name) || name.starts_with("nvidia")) {
                self.bind_if_exists(&device.path(), true)?;
            }
        }
        self.mount_file_system("tmpfs", "dev/shm", "mode=1777")?;
        self.mount_file_system("devpts", "dev/pts", "newinstance,ptmxmode=0666")?;
        for (name, target) in [
            ("stdin", "/proc/self/fd/0"),
            ("stdout", "/proc/self/fd/1"),
            ("stderr", "/proc/self/fd/2"),
            ("fd", "/proc/self/fd"),
            ("ptmx", "pts/ptmx"),
        ] {
            symlink(target, self.get_host_path("dev").join(name))?;
        }
        Ok(())
    }

    fn mount_workspace(&mut self, request: &HelperRequest) -> Result<()> {
        let upper = request.temp_directory.join("upper");
        for path in ["tmp", "var/tmp"] {
            let private_directory = request.temp_directory.join(path);
            fs_err::create_dir_all(&private_directory)?;
            self.bind(&private_directory, path, true)?;
        }
        if request.mode == Mode::Copies || request.layers.is_empty() {
            return self.bind(&upper, &request.root, true);
        }
        // A volatile overlay skips syncing, and its work directory cannot be reused.
        let work_directory = tempfile::tempdir_in(&request.temp_directory)?.keep();
        // Paths of file descriptors keep commas and colons in the cache's path out of the mount options.
        let upper = fs_err::File::open(&upper)?;
        let work = fs_err::File::open(work_directory)?;
        let layers: Vec<_> = request.layers.iter().map(fs_err::File::open).try_collect()?;
        let format_path = |file: &fs_err::File| format!("/proc/self/fd/{}", file.as_raw_fd());
        let options = format!(
            "upperdir={},workdir={},lowerdir={},userxattr,volatile",
            format_path(&upper),
            format_path(&work),
            layers.iter().map(format_path).join(":")
        );
        self.mount_file_system("overlay", &request.root, &options)
    }

    /// Before Linux 6.7 this fails, and only a handler that the host system has registered applies.
    fn register_emulator(&self, emulator: &Emulator) -> Result<()> {
        self.mount_file_system("binfmt_misc", "run/binfmt", "")?;
        let escape_bytes = |bytes: &[u8]| bytes.iter().map(|byte| format!("\\x{byte:02x}")).join("");
        // Any OS ABI, and both executables and shared objects, in either byte order.
        let mut mask = [0xff; 20];
        mask[7..9].fill(0);
        mask[16..18].fill(0xfe);
        let rule = format!(
            ":diecast:M::{}:{}:{}:F",
            escape_bytes(&emulator.magic),
            escape_bytes(&mask),
            emulator.executable.display()
        );
        Ok(fs_err::write(self.get_host_path("run/binfmt/register"), rule)?)
    }
}

/// Copies a few files and symlinks without starting the threads of [`fs::copy_tree`].
fn copy_directory(source: &Path, destination: &Path) -> Result<()> {
    fs_err::create_dir_all(destination)?;
    for entry in fs_err::read_dir(source)? {
        let entry = entry?;
        let metadata = entry.metadata()?;
        let target = destination.join(entry.file_name());
        if metadata.is_dir() {
            copy_directory(&entry.path(), &target)?;
        } else {
            fs::copy_entry_with_mtime(&entry.path(), &target, &metadata)?;
        }
    }
    Ok(())
}

fn list_mount_points() -> Result<Vec<PathBuf>> {
    let table = fs_err::read("/proc/self/mounts")?;
    let table = String::from_utf8_lossy(&table);
    Ok(table.lines().filter_map(|line| line.split(' ').nth(1)).map(unescape_mount_point).collect())
}

/// Decodes the octal escapes in a `field` of `/proc/self/mounts`.
fn unescape_mount_point(field: &str) -> PathBuf {
    field.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\").into()
}

/// Builds the root file system for `request`, and makes it the root of this process.
pub fn enter_root(request: &HelperRequest) -> Result<()> {
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .context("no private mounts")?;
    let mut builder = RootBuilder { base: request.temp_directory.join("root"), pending_read_only: Vec::new() };
    builder.mount_file_system("tmpfs", "", "mode=755")?;
    builder.mount_system_directories(request)?;
    builder.configure_identity(request)?;
    builder.mount_devices()?;
    builder.mount_workspace(request)?;
    builder.remount_read_only()?;
    for mount in &request.command.mounts {
        builder.bind(&mount.host_path, &mount.mount_point, mount.writable)?;
        builder.remount_read_only()?;
    }
    if let Some(emulator) = &request.command.emulator
        && let Err(error) = builder.register_emulator(emulator)
    {
        println!(
            "diecast: cannot register the emulator, so the host system's binfmt_misc configuration applies: {error:#}"
        );
    }
    if !request.command.network {
        enable_loopback().context("cannot set up the loopback interface")?;
    }
    rustix::process::chdir(&builder.base)?;
    rustix::process::pivot_root(".", ".").context("cannot change the root directory")?;
    mount::unmount(".", UnmountFlags::DETACH)?;
    Ok(mount::mount_remount("/", MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID, "")?)
}

fn enable_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: all zeros are a valid `ifreq`, and the call reads only that value.
    let status = unsafe {
        let mut interface: libc::ifreq = std::mem::zeroed();
        interface.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        interface.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &interface)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
