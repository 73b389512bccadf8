//! Finds which files of a directory a command opens or changes.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

/// The file in a workspace's temporary directory that gets each accessed path, followed by NUL, and then [`END_MARKER`].
pub(super) const REPORT_FILE: &str = "accessed";
const END_MARKER: &[u8] = b"end";

pub(super) struct Watch {
    descriptor: OwnedFd,
    /// Relative to the watched directory, by watch descriptor.
    paths: HashMap<i32, PathBuf>,
}

impl Watch {
    /// Watches `directory` and all below it. Fails at the kernel's limits.
    pub(super) fn start(directory: &Path) -> io::Result<Self> {
        let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // A new hard link and a removal are changes of attributes.
        let flags = WatchFlags::OPEN | WatchFlags::ATTRIB | WatchFlags::MOVE_SELF | WatchFlags::DONT_FOLLOW;
        let mut paths = HashMap::new();
        let mut pending = vec![PathBuf::new()];
        while let Some(path) = pending.pop() {
            let location = directory.join(&path);
            if location.symlink_metadata()?.is_dir() {
                for entry in location.read_dir()? {
                    pending.push(path.join(entry?.file_name()));
                }
            }
            paths.insert(inotify::add_watch(&descriptor, location, flags)?, path);
        }
        Ok(Self { descriptor, paths })
    }

    /// Leaves `report` without its end marker if an event was lost.
    pub(super) fn write_report(&self, mut report: File) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 1 << 14];
        let mut reader = inotify::Reader::new(&self.descriptor, &mut buffer);
        let mut accessed = BTreeSet::new();
        loop {
            match reader.next() {
                Ok(event) if event.events().contains(ReadFlags::QUEUE_OVERFLOW) => return Ok(()),
                // The event of a directory that names an entry repeats that of the entry's own watch.
                Ok(event) if event.file_name().is_some() => {}
                Ok(event) => accessed.extend(self.paths.get(&event.wd())),
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
        }
        for path in accessed {
            report.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())?;
        }
        report.write_all(END_MARKER)
    }
}

/// The paths in the report below `temp_directory`. `None` if it is missing or incomplete.
pub(super) fn read_report(temp_directory: &Path) -> Option<BTreeSet<PathBuf>> {
    let bytes = std::fs::read(temp_directory.join(REPORT_FILE)).ok()?;
    let records = bytes.strip_suffix(END_MARKER)?.split_inclusive(|byte| *byte == 0);
    Some(records.map(|record| OsStr::from_bytes(&record[..record.len() - 1]).into()).collect())
}
