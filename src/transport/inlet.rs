//! A pipe that a relay thread and the host both write whole lines to.

use std::fs::File;
use std::io::{self, Write};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tokio::sync::oneshot;

use super::Gate;

/// How many of the host's lines may wait for a reader that is not reading.
const MAX_QUEUED_LINES: usize = 4_096;

enum Errand {
    Line(Vec<u8>, Gate, oneshot::Sender<()>),
    Close,
}

pub struct Inlet {
    pipe: Mutex<Option<File>>,
    /// The host must never block on a pipe, so its lines go by way of a thread.
    errands: OnceLock<SyncSender<Errand>>,
}

impl Inlet {
    pub fn new(pipe: File) -> Arc<Inlet> {
        Arc::new(Inlet { pipe: Mutex::new(Some(pipe)), errands: OnceLock::new() })
    }

    /// Blocks until all of it is written.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.hold(|pipe| pipe.write_all(bytes))
    }

    /// Keeps everyone else out while a line is written in several pieces.
    pub fn hold<T>(&self, write: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let mut pipe = self.pipe.lock().unwrap_or_else(PoisonError::into_inner);
        pipe.as_mut().ok_or(io::ErrorKind::BrokenPipe.into()).and_then(write)
    }

    /// Queues one line. The receiver gets a value once it is written, and is dropped if it never is.
    pub fn queue(self: &Arc<Inlet>, mut line: Vec<u8>, gate: &Gate) -> Option<oneshot::Receiver<()>> {
        let (written, receipt) = oneshot::channel();
        line.push(b'\n');
        self.errands()
            .try_send(Errand::Line(line, gate.clone(), written))
            .inspect_err(|_| gate.revoke())
            .ok()
            .map(|()| receipt)
    }

    /// Closes the pipe after what is queued.
    pub fn close(self: &Arc<Inlet>) {
        _ = self.errands().try_send(Errand::Close);
    }

    fn errands(self: &Arc<Inlet>) -> &SyncSender<Errand> {
        self.errands.get_or_init(|| {
            let ((errands, queue), inlet) = (sync_channel(MAX_QUEUED_LINES), self.clone());
            std::thread::spawn(move || queue.into_iter().for_each(|errand| inlet.run(errand)));
            errands
        })
    }

    fn run(&self, errand: Errand) {
        let Errand::Line(line, gate, written) = errand else {
            return drop(self.pipe.lock().unwrap_or_else(PoisonError::into_inner).take());
        };
        let write = |pipe: &mut File| {
            let first = gate.release().then(|| pipe.write(&line).inspect_err(|_| gate.revoke()));
            pipe.write_all(&line[first.ok_or(io::ErrorKind::Interrupted)??..])
        };
        if self.hold(write).is_ok() {
            _ = written.send(());
        }
    }
}
