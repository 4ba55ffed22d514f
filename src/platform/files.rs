//! Files: who may read them, which one a path names, and reading and writing at an offset.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirBuilder, DirEntry, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, DirEntryExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;

/// Tells one file from another, whatever their names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(u64, u64);

impl FileId {
    pub fn of(path: &Path) -> Option<FileId> {
        path.metadata().ok().map(|metadata| FileId::from(&metadata))
    }
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> FileId {
        FileId(metadata.dev(), metadata.ino())
    }
}

/// Differs once a file has been edited or replaced, as far as the file system's clock can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion(FileId, u64, i64, i64);

impl FileVersion {
    pub fn of(path: &Path) -> Option<FileVersion> {
        path.metadata().ok().map(|metadata| {
            FileVersion(FileId::from(&metadata), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
        })
    }
}

/// Tells a file from the others in its directory. Unlike a [`FileId`], it stays the same after a reboot.
pub fn inode(metadata: &Metadata) -> u64 {
    metadata.ino()
}

/// The [`inode`] that a directory gives for an entry, at no system call. For a symbolic link it is the link's own.
pub fn listed_inode(entry: &DirEntry) -> u64 {
    entry.ino()
}

/// The inverse of [`OsStr::as_encoded_bytes`].
pub fn file_name(bytes: &[u8]) -> OsString {
    OsStr::from_bytes(bytes).to_owned()
}

/// Whether an error says that a path leads to no file, as that of a dangling or circular symbolic link does.
pub fn is_unresolvable(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
        || error.raw_os_error() == Some(nix::errno::Errno::ELOOP as i32)
}

/// Whether an open file still has a name.
pub fn is_linked(metadata: &Metadata) -> bool {
    metadata.nlink() > 0
}

pub fn read_at(file: &File, to: &mut [u8], offset: u64) -> io::Result<usize> {
    file.read_at(to, offset)
}

pub fn read_exact_at(file: &File, to: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(to, offset)
}

pub fn write_all_at(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

pub fn free_bytes(directory: &Path) -> io::Result<u64> {
    let disk = nix::sys::statvfs::statvfs(directory)?;
    #[allow(clippy::useless_conversion, reason = "their types differ between systems")]
    Ok(u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into()))
}

pub fn user_id() -> u32 {
    nix::unistd::geteuid().as_raw()
}

/// Options under which a new file is for this user alone.
pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Creates a directory that only this user can enter, with any parents that are missing.
pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)
}

pub fn make_private(path: &Path) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(0o600))
}

pub fn make_file_private(file: &File) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o600))
}

/// Whether a file or a directory is this user's, and nobody else has any right to it. A link is not.
pub fn is_private(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| !metadata.is_symlink() && metadata.uid() == user_id() && metadata.mode() & 0o077 == 0)
}

/// Gives a file the owner and the group of another.
pub fn match_owner(file: &File, other: &Metadata) -> io::Result<()> {
    let own = file.metadata()?;
    if own.uid() == other.uid() && own.gid() == other.gid() {
        return Ok(());
    }
    fchown(file, Some(other.uid()), Some(other.gid()))
}
