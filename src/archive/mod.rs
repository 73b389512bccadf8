//! Writes and reads conda packages, and unpacks source archives.
//!
//! A package is written in one pass over its files: hashing, the search for the prefix and compression
//! share one read. Its bytes depend on the entries, the epoch and the options, never on the host system.

mod entry;
mod format;
mod layout;
mod library;
mod parallel_zip;
mod read;
mod scan;
mod unpack;
mod verify;
mod write;

pub use entry::{Content, Entry};
pub use format::ArchiveOptions;
pub use layout::check_confined;
pub use library::{LIBRARY_MAGIC, parse_library_members, zero_mtimes_and_owners};
pub use parallel_zip::write_single_entry;
pub use read::{extract_package, read_info_files, visit_members};
pub use scan::{ScanResult, Scanner};
pub use unpack::{unpack, unzip};
pub use verify::verify_archive;
pub use write::{create_zip_options, write_package};
