//! A few file descriptors that are kept back, for work that cannot fail or wait when the process has run out of them.

use std::fs::File;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Writing a file atomically opens the file and its directory.
const SPARES: usize = 2;

static RESERVE: Mutex<Vec<File>> = Mutex::new(Vec::new());

/// Sets the spare descriptors aside. A process that serves many clients calls this when it starts.
pub fn reserve_descriptors() {
    refill(&mut reserve());
}

/// Runs an operation that closes whatever it opens, and runs it again with the spare descriptors if there are no others.
pub fn with_spare_descriptors<T>(mut operation: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    // A library may have wrapped the error, which hides its code.
    let is_exhausted = |error: &io::Error| error.kind() != io::ErrorKind::NotFound && open_spare().is_err();
    match operation() {
        Err(error) if is_exhausted(&error) => {
            let mut reserve = reserve();
            reserve.clear();
            let result = operation();
            refill(&mut reserve);
            result
        }
        result => result,
    }
}

fn reserve() -> MutexGuard<'static, Vec<File>> {
    RESERVE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn refill(reserve: &mut Vec<File>) {
    reserve.extend((reserve.len()..SPARES).filter_map(|_| open_spare().ok()));
}

fn open_spare() -> io::Result<File> {
    File::open("/dev/null")
}
