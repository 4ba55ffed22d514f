//! All that depends on the operating system. It is written for Unix.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub fn free_bytes(directory: &Path) -> io::Result<u64> {
    let disk = nix::sys::statvfs::statvfs(directory)?;
    #[allow(clippy::useless_conversion, reason = "their types differ between systems")]
    Ok(u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into()))
}

/// Whether a file or a directory is this user's, and nobody else has any right to it. A link is not.
pub fn is_private(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|it| it.uid() == nix::unistd::geteuid().as_raw() && it.mode() & 0o077 == 0)
}
