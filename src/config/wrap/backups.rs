//! Keeps a copy of each file before it is changed, and finds the copies again.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::config::{Home, read_text};
use crate::platform;
use crate::util::json::digest_of;

/// The copy has mode 0600. It goes in our home, because beside a project's config it would escape
/// the ignore rule that keeps the original's credentials out of the repository.
pub fn write(path: &Path, text: &str, home: &Home) -> io::Result<PathBuf> {
    let directory = home.data().join("backups");
    platform::create_private_directory(&directory)?;
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ-").to_string();
    let suffix = suffix(path);
    let mut copy = tempfile::Builder::new().prefix(&time).suffix(&suffix).tempfile_in(directory)?;
    copy.write_all(text.as_bytes())?;
    copy.as_file().sync_all()?;
    Ok(copy.keep()?.1)
}

/// The texts that a file has had, the newest first. Each is read when it is needed.
pub fn read(path: &Path, home: &Home) -> impl Iterator<Item = String> + use<> {
    let suffix = suffix(path);
    let files = fs::read_dir(home.data().join("backups")).into_iter().flatten().flatten();
    let copies = files.filter(|file| file.file_name().to_string_lossy().ends_with(&suffix));
    let mut copies: Vec<_> =
        copies.filter_map(|copy| Some((copy.metadata().ok()?.modified().ok()?, copy.path()))).collect();
    copies.sort();
    copies.into_iter().rev().filter_map(|(_, copy)| read_text(&copy).ok())
}

/// Many projects have a file of the same name, so a copy's name also has a digest of the whole path.
fn suffix(path: &Path) -> String {
    let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let digest = String::from(digest_of(&real.to_string_lossy()));
    format!("-{digest:.8}-{}", real.file_name().unwrap_or_default().display())
}
