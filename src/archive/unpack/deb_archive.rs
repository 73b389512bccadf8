//! Unpacks the outer `ar` archive of a Debian package. As in conda-build, its `data.tar.*` remains an archive.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::Timespec;

use super::destination::{Destination, parse_member_name};
use crate::archive::library::{LibraryMember, parse_library_members};
use crate::fs;

pub fn unpack_deb(archive: &Path, directory: &Path) -> Result<()> {
    let bytes = fs::map_file(archive)?;
    let members = parse_library_members(&bytes).context("the `ar` archive is truncated or corrupt")?;
    let mut destination = Destination::new(directory);
    for member in members {
        unpack_member(&member, &mut destination).with_context(|| format!("in member `{}`", member.name()))?;
    }
    Ok(())
}

fn unpack_member(member: &LibraryMember, destination: &mut Destination) -> Result<()> {
    let name = member.name();
    // GNU `ar` ends a name with a slash. Any other slash marks a long name or a symbol index.
    let name = name.strip_suffix('/').unwrap_or(&name);
    ensure!(!name.is_empty() && !name.contains('/'), "it uses an `ar` extension, which a Debian package cannot have");
    let mode = u32::from_str_radix(&member.mode(), 8).context("its mode is not an octal number")?;
    let mtime_and_owner = member.mtime_and_owner();
    let seconds = mtime_and_owner.split(' ').next().unwrap_or_default();
    let mtime = Timespec { tv_sec: seconds.parse().context("its mtime is not a number")?, tv_nsec: 0 };
    let mut contents = member.contents;
    let size = contents.len() as u64;
    destination.create_file(&parse_member_name(name.as_bytes())?, &mut contents, size, mode, mtime)
}
