//! Tells the user of the files among the sessions that a guard or a verification has to do without.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};

use super::Store;
use crate::journal;

static OBSERVER: OnceLock<fn(&str)> = OnceLock::new();
static REPORTED: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

impl Store {
    /// Sets who gets, for the rest of this process, one warning for each file that is skipped.
    pub fn set_skip_observer(observer: fn(&str)) {
        _ = OBSERVER.set(observer);
    }
}

/// Warns that a file is skipped because of a [permanent](journal::Error::is_permanent) error, unless that has been done.
pub(super) fn report(path: &Path, error: &journal::Error) {
    let is_new = REPORTED.lock().unwrap_or_else(PoisonError::into_inner).insert(path.to_owned());
    if let Some(observer) = OBSERVER.get().filter(|_| is_new) {
        observer(&format!("{}\nThe file is skipped, so no call in it counts as an earlier one.", error.summary()));
    }
}
