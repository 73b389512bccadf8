//! File locks that the compilers of concurrent scripts share. The kernel releases those of a killed process.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, thread};

use super::arguments::Compilation;
use super::protocol::{CACHE_DIRECTORY, SLOTS_DIRECTORY};

/// Compilations share this many lock files.
const LOCK_FILE_COUNT: u64 = 4096;
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// Waits until no other script compiles the same file, so that the cache has the result. Returns the lock, whose file
/// is empty, and its path.
pub fn lock_compilation(compilation: &Compilation) -> io::Result<(File, PathBuf)> {
    let mut hasher = DefaultHasher::new();
    (fs::canonicalize(&compilation.source)?, &compilation.output_name).hash(&mut hasher);
    let directory = Path::new(CACHE_DIRECTORY).join("locks");
    fs::create_dir_all(&directory)?;
    let path = directory.join((hasher.finish() % LOCK_FILE_COUNT).to_string());
    let file = File::options().create(true).append(true).open(&path)?;
    file.lock()?;
    file.set_len(0)?;
    Ok((file, path))
}

/// Waits for an idle core. Fails if the cores are not shared.
pub fn acquire_slot() -> io::Result<File> {
    // Only the holder of this lock polls.
    let queue = File::open(SLOTS_DIRECTORY)?;
    queue.lock()?;
    let mut slots: Vec<File> =
        fs::read_dir(SLOTS_DIRECTORY)?.map(|entry| File::open(entry?.path())).collect::<io::Result<_>>()?;
    loop {
        if let Some(index) = slots.iter().position(|slot| slot.try_lock().is_ok()) {
            return Ok(slots.swap_remove(index));
        }
        thread::sleep(POLL_INTERVAL);
    }
}
