//! Replaces, creates or removes a file that another program owns, and keeps a copy.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::backups;
use crate::config::{Error, Home};
use crate::platform;
use crate::util::text::without_bom;

/// Changes the text of a file from `old` to `new` in one step, and returns the backup's path.
/// Both are without the byte order mark, which stays if the file has one.
pub fn replace(path: &Path, old: &str, new: &str, home: &Home) -> Result<PathBuf, Error> {
    let fail = |what: &str, error: io::Error| {
        Error::new(format!("cannot {what} {}: {error}. It was not changed", path.display()))
    };
    // Renaming over a link would cut it off from the file that it names.
    let real = fs::canonicalize(path).map_err(|error| fail("find", error))?;
    let whole = fs::read_to_string(&real).map_err(|error| fail("read", error))?;
    let bom = &whole[..whole.len() - without_bom(&whole).len()];
    let temporary = write_temporary(&real, &format!("{bom}{new}")).map_err(|error| fail("write", error))?;
    let backup = backups::write(path, &whole, home).map_err(|error| fail("back up", error))?;
    // Some clients write to their config all the time, so this check comes as late as it can.
    if fs::read_to_string(&real).ok() != Some(format!("{bom}{old}")) {
        _ = fs::remove_file(backup);
        return Err(Error::in_file(path, "another program has just changed it; try again"));
    }
    temporary.persist(&real).map_err(|error| fail("replace", error.error))?;
    if let Some(directory) = real.parent() {
        _ = platform::sync_directory(directory);
    }
    Ok(backup)
}

/// Writes a new file with mode 0600, and the directories above it.
pub fn create(path: &Path, text: &str) -> Result<(), Error> {
    let write = || {
        let directory = path.parent().unwrap_or(path);
        fs::create_dir_all(directory)?;
        let mut temporary = tempfile::Builder::new().prefix(".indoubt-").tempfile_in(directory)?;
        temporary.write_all(text.as_bytes())?;
        temporary.as_file().sync_all()?;
        temporary.persist_noclobber(path)?;
        _ = platform::sync_directory(directory);
        Ok(())
    };
    write().map_err(|error: io::Error| Error::new(format!("cannot create {}: {error}", path.display())))
}

/// Removes a file if its text is still `old`, and returns the backup's path.
pub fn remove(path: &Path, old: &str, home: &Home) -> Result<PathBuf, Error> {
    let fail = |what: &str, error: io::Error| {
        Error::new(format!("cannot {what} {}: {error}. It was not changed", path.display()))
    };
    let whole = fs::read_to_string(path).map_err(|error| fail("read", error))?;
    if without_bom(&whole) != old {
        return Err(Error::in_file(path, "another program has just changed it; try again"));
    }
    let backup = backups::write(path, &whole, home).map_err(|error| fail("back up", error))?;
    fs::remove_file(path).map_err(|error| fail("remove", error))?;
    Ok(backup)
}

/// A file beside `real` with the same owner and mode.
fn write_temporary(real: &Path, text: &str) -> io::Result<tempfile::NamedTempFile> {
    let mut temporary = tempfile::Builder::new().prefix(".indoubt-").tempfile_in(real.parent().unwrap_or(real))?;
    let original = fs::metadata(real)?;
    platform::match_owner(temporary.as_file(), &original)?;
    temporary.write_all(text.as_bytes())?;
    temporary.as_file().set_permissions(original.permissions())?;
    temporary.as_file().sync_all()?;
    Ok(temporary)
}
