//! Takes the index of writes, which all processes share, within a bounded wait.

use std::cell::RefCell;
use std::time::{Duration, Instant};

use super::Error;
use super::recording::recorder::Recorder;
use crate::engine::Digest;
use crate::session::{LockedWrites, NotReady, WriteIndex};

/// How long another process may hold the index. A process that is not suspended needs about a millisecond.
const LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const RETRY_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct SharedWrites(RefCell<Option<WriteIndex>>);

impl SharedWrites {
    /// Indexes the recordings ahead of the first write, which in a home with many new sessions would wait for that.
    pub async fn prepare(&self, recorder: &Recorder, peer: Digest) {
        // A write meets any lasting error again, and reports it.
        _ = self.with_lock(recorder, peer, || recorder.check().is_err(), |_| Ok(())).await;
    }

    /// Runs `action` while no other process can begin a write to the peer.
    ///
    /// Returns `None` if the caller `gives_up` first. It is asked only after a wait.
    pub async fn with_lock<T>(
        &self,
        recorder: &Recorder,
        peer: Digest,
        gives_up: impl Fn() -> bool,
        action: impl FnOnce(LockedWrites<'_>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let mut last_progress = Instant::now();
        loop {
            {
                let mut index = self.0.borrow_mut();
                let index = index.get_or_insert_with(|| WriteIndex::new(&recorder.store));
                let locked = index.try_lock(peer, &recorder.session())?;
                match locked {
                    Ok(writes) => return action(writes).map(Some),
                    Err(NotReady::CatchingUp) => last_progress = Instant::now(),
                    Err(NotReady::Busy) if last_progress.elapsed() >= LOCK_TIMEOUT => return Err(Error::IndexBusy),
                    Err(NotReady::Busy) => {}
                }
            }
            // Catching up may have read old calls back.
            recorder.page_out();
            tokio::time::sleep(RETRY_PAUSE).await;
            if gives_up() {
                return Ok(None);
            }
        }
    }
}
