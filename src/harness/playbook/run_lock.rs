//! Keeps two processes from running a playbook under the same id.

use std::fs::{File, TryLockError};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use tokio::task::{JoinHandle, spawn_local};

use crate::journal;
use crate::platform;
use crate::runtime::Runtime;
use crate::session;
use crate::util::poll;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// How long a run waits for another with its id that shows no sign of running.
const MAX_SILENCE: Duration = Duration::from_secs(10);

/// The exclusive right to run under an id, so that one process cannot continue while another unwinds.
pub struct RunLock {
    path: PathBuf,
    file: Rc<File>,
    /// Sets the file's modification time, by which a waiting run tells a long run from a suspended one.
    heartbeat: JoinHandle<()>,
}

impl RunLock {
    pub async fn acquire(runtime: &Runtime, id: &str, on_waiting: impl FnOnce()) -> Result<RunLock, session::Error> {
        let directory = runtime.store.home.data().join("run");
        let path = directory.join(format!("{}.lock", String::from(crate::util::json::digest(&id.into()))));
        let try_lock = || -> io::Result<Option<File>> {
            let file = platform::create_private_directory(&directory)
                .and_then(|()| platform::private_file().append(true).create(true).open(&path))?;
            match file.try_lock() {
                // The lock's last holder may have removed this very file meanwhile.
                Ok(()) => Ok(platform::is_linked(&file.metadata()?).then_some(file)),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            }
        };
        let mut on_waiting = Some(on_waiting);
        let mut last_modified = None;
        let mut silent_since = Instant::now();
        loop {
            if let Some(file) = try_lock().map_err(journal::Error::writing(&path))?.map(Rc::new) {
                return Ok(RunLock { path, heartbeat: spawn_local(send_heartbeats(file.clone())), file });
            }
            let modified = path.metadata().and_then(|metadata| metadata.modified()).ok();
            if modified != last_modified {
                last_modified = modified;
                silent_since = Instant::now();
            } else if silent_since.elapsed() >= MAX_SILENCE {
                return Err(session::Error::Locked { path, waited: MAX_SILENCE });
            }
            if let Some(on_waiting) = on_waiting.take() {
                on_waiting();
            }
            poll::pause().await;
        }
    }
}

async fn send_heartbeats(file: Rc<File>) {
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        _ = file.set_modified(SystemTime::now());
    }
}

impl Drop for RunLock {
    fn drop(&mut self) {
        self.heartbeat.abort();
        _ = std::fs::remove_file(&self.path);
        _ = self.file.unlock();
    }
}
