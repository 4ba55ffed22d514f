//! A pipe that a relay thread and the runtime both write whole lines to.

use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use tokio::sync::oneshot;

use super::SendGate;
use crate::platform;

/// How many of the runtime's lines may wait for a reader that is not reading.
const MAX_QUEUED_LINES: usize = 4_096;

enum WriteJob {
    Line(Vec<u8>, SendGate, oneshot::Sender<()>),
    Close,
}

pub struct PipeWriter {
    pipe: Mutex<Option<File>>,
    /// The runtime must never block on a pipe, so a line that might have to wait goes by way of a thread.
    jobs: OnceLock<SyncSender<WriteJob>>,
    /// How many jobs the thread has yet to finish.
    backlog: AtomicUsize,
}

impl PipeWriter {
    pub fn new(pipe: File) -> Arc<PipeWriter> {
        Arc::new(PipeWriter { pipe: Mutex::new(Some(pipe)), jobs: OnceLock::new(), backlog: 0.into() })
    }

    /// Blocks until all the bytes are written.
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
            if write_gated(pipe, &line, gate).is_ok() {
                _ = written.send(());
            }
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
    fn defer(self: &Arc<PipeWriter>, job: WriteJob) -> bool {
        self.backlog.fetch_add(1, SeqCst);
        let is_queued = self.job_sender().try_send(job).is_ok();
        if !is_queued {
            self.backlog.fetch_sub(1, SeqCst);
        }
        is_queued
    }

    fn job_sender(self: &Arc<PipeWriter>) -> &SyncSender<WriteJob> {
        self.jobs.get_or_init(|| {
            let (sender, jobs) = sync_channel(MAX_QUEUED_LINES);
            let writer = self.clone();
            std::thread::spawn(move || {
                for job in jobs {
                    writer.run(job);
                }
            });
            sender
        })
    }

    fn run(&self, job: WriteJob) {
        match job {
            WriteJob::Line(line, gate, written) => {
                if self.with_lock(|pipe| write_gated(pipe, &line, &gate)).is_ok() {
                    _ = written.send(());
                }
            }
            WriteJob::Close => drop(self.pipe.lock().unwrap_or_else(PoisonError::into_inner).take()),
        }
        self.backlog.fetch_sub(1, SeqCst);
    }
}

fn write_gated(pipe: &mut File, line: &[u8], gate: &SendGate) -> io::Result<()> {
    if !gate.release() {
        return Err(io::ErrorKind::Interrupted.into());
    }
    let written = pipe.write(line).inspect_err(|_| gate.revoke())?;
    pipe.write_all(&line[written..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_keep_their_order_and_never_wait_for_a_full_pipe() {
        let (reader, writer) = io::pipe().unwrap();
        let writer = PipeWriter::new(platform::into_file(writer));
        let lines: Vec<String> = (0..2_000).map(|number| format!("{number:0>200}")).collect();
        for line in &lines {
            assert!(writer.queue(line.clone().into(), &SendGate::default()).is_some());
        }
        writer.close();
        assert!(io::read_to_string(reader).unwrap().lines().eq(&lines));
    }
}
