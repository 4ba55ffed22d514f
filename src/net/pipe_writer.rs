//! A pipe that a relay thread and the host both write whole lines to.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tokio::sync::oneshot;

use super::SendGate;
use crate::platform;

/// How many of the host's lines may wait for a reader that is not reading.
const MAX_QUEUED_LINES: usize = 4_096;

enum WriteJob {
    Line(Vec<u8>, SendGate, oneshot::Sender<()>),
    Close,
}

pub struct PipeWriter {
    pipe: Mutex<Option<File>>,
    /// The host must never block on a pipe, so a line that might have to wait goes by way of a thread.
    jobs: OnceLock<SyncSender<WriteJob>>,
    /// How many errands the thread has yet to finish.
    backlog: AtomicUsize,
}

impl PipeWriter {
    pub fn new(pipe: File) -> Arc<PipeWriter> {
        Arc::new(PipeWriter { pipe: Mutex::new(Some(pipe)), jobs: OnceLock::new(), backlog: 0.into() })
    }

    /// Blocks until all of it is written.
    pub fn write(&self, bytes: &[u8]) -> io::Result<()> {
        self.with_lock(|pipe| pipe.write_all(bytes))
    }

    /// Keeps everyone else out while a line is written in several pieces.
    pub fn with_lock<T>(&self, write: impl FnOnce(&mut File) -> io::Result<T>) -> io::Result<T> {
        let mut pipe = self.pipe.lock().unwrap_or_else(PoisonError::into_inner);
        pipe.as_mut().ok_or(io::ErrorKind::BrokenPipe.into()).and_then(write)
    }

    /// Queues one line. The receiver gets a value once it is written, and is dropped if it never is.
    pub fn queue(self: &Arc<PipeWriter>, mut line: Vec<u8>, gate: &SendGate) -> Option<oneshot::Receiver<()>> {
        let (written, receipt) = oneshot::channel();
        line.push(b'\n');
        // Waking the thread costs more than the write does.
        if self.backlog.load(SeqCst) == 0
            && let Ok(mut pipe) = self.pipe.try_lock()
            && let Some(pipe) = pipe.as_mut().filter(|pipe| platform::can_write_without_blocking(pipe, line.len()))
        {
            _ = write_gated(pipe, &line, gate).map(|()| written.send(()));
        } else if !self.defer(WriteJob::Line(line, gate.clone(), written)) {
            gate.revoke();
            return None;
        }
        Some(receipt)
    }

    /// Closes the pipe after what is queued.
    pub fn close(self: &Arc<PipeWriter>) {
        self.defer(WriteJob::Close);
    }

    /// Returns false if the queue is full.
    fn defer(self: &Arc<PipeWriter>, errand: WriteJob) -> bool {
        self.backlog.fetch_add(1, SeqCst);
        self.job_sender().try_send(errand).inspect_err(|_| _ = self.backlog.fetch_sub(1, SeqCst)).is_ok()
    }

    fn job_sender(self: &Arc<PipeWriter>) -> &SyncSender<WriteJob> {
        self.jobs.get_or_init(|| {
            let ((errands, queue), inlet) = (sync_channel(MAX_QUEUED_LINES), self.clone());
            std::thread::spawn(move || queue.into_iter().for_each(|errand| inlet.run(errand)));
            errands
        })
    }

    fn run(&self, errand: WriteJob) {
        match errand {
            WriteJob::Line(line, gate, written) => {
                _ = self.with_lock(|pipe| write_gated(pipe, &line, &gate)).map(|()| written.send(()));
            }
            WriteJob::Close => drop(self.pipe.lock().unwrap_or_else(PoisonError::into_inner).take()),
        }
        self.backlog.fetch_sub(1, SeqCst);
    }
}

fn write_gated(pipe: &mut File, line: &[u8], gate: &SendGate) -> io::Result<()> {
    let first = gate.release().then(|| pipe.write(line).inspect_err(|_| gate.revoke()));
    pipe.write_all(&line[first.ok_or(io::ErrorKind::Interrupted)??..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_order_and_never_wait_for_a_full_pipe() {
        let (reader, writer) = io::pipe().unwrap();
        let inlet = PipeWriter::new(platform::into_file(writer));
        let lines: Vec<String> = (0..2_000).map(|number| format!("{number:0>200}")).collect();
        lines.iter().for_each(|line| assert!(inlet.queue(line.clone().into(), &SendGate::default()).is_some()));
        inlet.close();
        assert!(io::read_to_string(reader).unwrap().lines().eq(&lines));
    }
}
