//! Puts the converted copies of many files into one, since a process may open only so many files.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::journal::WHOLE_FILE;

/// This many copies at a time keep a file of their own, which saves copying them.
const MAX_OWN_FILES: usize = 64;

/// A file is deleted once no session reads it.
struct Copies {
    own: Vec<Weak<File>>,
    shared: Weak<File>,
}

static COPIES: Mutex<Copies> = Mutex::new(Copies { own: Vec::new(), shared: Weak::new() });

/// Returns the file that holds a copy from now on, and the copy's part of that file.
pub fn keep(mut copy: File) -> io::Result<(Arc<File>, Range<u64>)> {
    let mut copies = COPIES.lock().unwrap_or_else(PoisonError::into_inner);
    copies.own.retain(|file| file.strong_count() > 0);
    if copies.own.len() < MAX_OWN_FILES {
        let file = Arc::new(copy);
        copies.own.push(Arc::downgrade(&file));
        return Ok((file, WHOLE_FILE));
    }
    let shared = copies.shared.upgrade().map_or_else(|| tempfile::tempfile().map(Arc::new), Ok)?;
    copies.shared = Arc::downgrade(&shared);
    let start = (&*shared).seek(SeekFrom::End(0))?;
    copy.rewind()?;
    let len = io::copy(&mut copy, &mut &*shared)?;
    Ok((shared, start..start + len))
}
