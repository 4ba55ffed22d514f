//! A server as a child process, with its whole process group ended when it is done.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::ChildWrapper;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{ChildStdin, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::lines::Lines;
use super::{MAX_FRAME_BYTES, Segment, SendGate};
use crate::platform::{ProcessGroup, Signal, describe_exit};

/// How many frames may wait for a server that is not reading. Past this they are refused.
const MAX_QUEUED_FRAMES: usize = 4_096;
/// How much of one process's stderr is passed on. The rest is still drained, so that it never blocks.
const MAX_STDERR_BYTES: usize = 64 << 20;
/// How long a process has between SIGTERM and SIGKILL.
const TERM_GRACE: Duration = Duration::from_secs(1);
/// How long to wait for one sign of a server's death to be followed by the other: its exit, and
/// the end of its output.
const EXIT_GRACE: Duration = Duration::from_millis(200);

#[derive(Clone, PartialEq)]
pub struct Program {
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
    /// The variables of ours that the server does not inherit.
    pub unset: Vec<String>,
    pub cwd: PathBuf,
}

pub enum Output {
    Line(Segment),
    Stderr(Segment),
    /// The last output, which says how the process ended: "exited with status 1".
    Ended(String),
}

pub struct Process {
    outbox: mpsc::Sender<(Vec<u8>, SendGate)>,
    /// Set when the server should stop, to the time that it gets to exit by itself.
    stop: watch::Sender<Option<Duration>>,
}

impl Process {
    pub fn spawn(program: &Program) -> io::Result<(Process, mpsc::Receiver<Output>)> {
        let (name, args) = program.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(name);
        for name in &program.unset {
            command.env_remove(name);
        }
        command.args(args).envs(program.env.iter().cloned()).current_dir(&program.cwd);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (child, group) = ProcessGroup::spawn(command)?;
        let (outbox, frames) = mpsc::channel(MAX_QUEUED_FRAMES);
        let (outputs, inbox) = mpsc::channel(16);
        let (stop, stopped) = watch::channel(None);
        tokio::spawn(supervise(child, group, frames, outputs, stopped));
        Ok((Process { outbox, stop }, inbox))
    }

    /// Queues one line. Returns false, with the gate sealed, if it cannot be queued.
    pub fn send(&self, mut line: Vec<u8>, gate: &SendGate) -> bool {
        line.push(b'\n');
        self.outbox.try_send((line, gate.clone())).inspect_err(|_| gate.revoke()).is_ok()
    }

    pub fn is_listening(&self) -> bool {
        !self.outbox.is_closed()
    }

    /// Closes the server's stdin, and after `grace` sends SIGTERM and then SIGKILL to its group.
    pub fn stop(&self, grace: Duration) {
        self.stop.send_replace(Some(grace));
    }
}

async fn supervise(
    mut child: Box<dyn ChildWrapper>,
    mut group: ProcessGroup,
    frames: mpsc::Receiver<(Vec<u8>, SendGate)>,
    outputs: mpsc::Sender<Output>,
    mut stop: watch::Receiver<Option<Duration>>,
) {
    let pipes = (child.stdin().take(), child.stdout().take(), child.stderr().take());
    let (Some(stdin), Some(stdout), Some(stderr)) = pipes else { return };
    let writer = tokio::spawn(write_frames(stdin, frames, stop.clone()));
    let mut lines = tokio::spawn(read_lines(stdout, outputs.clone()));
    let mut log = tokio::spawn(read_stderr(stderr, outputs.clone()));

    // The wrapper's own `wait` waits for the whole group, and we want to know about the leader.
    let leader = child.inner_mut();
    let grace = tokio::select! {
        _ = leader.wait() => Duration::ZERO,
        _ = &mut lines => EXIT_GRACE,
        grace = stop.wait_for(Option::is_some) => grace.ok().and_then(|grace| *grace).unwrap_or_default(),
    };
    // Only an exit that comes before our signals says anything about the server.
    let own_status = timeout(grace, leader.wait()).await.ok().and_then(Result::ok);
    writer.abort();

    group.signal(Signal::SIGTERM);
    let emptied = async {
        while group.signal(None) {
            sleep(Duration::from_millis(5)).await;
            // The group is not empty until its leader has been reaped.
            _ = leader.try_wait();
        }
    };
    _ = timeout(TERM_GRACE, emptied).await;
    drop(group);
    _ = timeout(TERM_GRACE, leader.wait()).await;

    // A process that escaped the group may hold the pipes open for ever.
    for reader in [&mut lines, &mut log] {
        while !reader.is_finished() && timeout(EXIT_GRACE, &mut *reader).await.is_err() {
            if outputs.capacity() == outputs.max_capacity() {
                reader.abort();
            }
        }
    }
    _ = outputs.send(Output::Ended(describe_exit(own_status))).await;
}

async fn write_frames(
    mut stdin: ChildStdin,
    mut frames: mpsc::Receiver<(Vec<u8>, SendGate)>,
    mut stop: watch::Receiver<Option<Duration>>,
) {
    loop {
        let frame = tokio::select! {
            // Lines that were queued before the stop, such as a cancellation, still go out.
            biased;
            frame = frames.recv() => frame,
            _ = stop.wait_for(Option::is_some) => None,
        };
        let Some((line, gate)) = frame else { return };
        if gate.release() {
            match stdin.write(&line).await {
                Ok(written) if stdin.write_all(&line[written..]).await.is_ok() => {}
                Ok(_) => return,
                Err(_) => return gate.revoke(),
            }
        }
    }
}

async fn read_lines(mut stdout: impl AsyncRead + Unpin, outputs: mpsc::Sender<Output>) {
    let mut lines = Lines::new(MAX_FRAME_BYTES);
    let mut buffer = vec![0; 64 << 10];
    while let Ok(len @ 1..) = stdout.read(&mut buffer).await {
        for line in lines.push(&buffer[..len]) {
            _ = outputs.send(Output::Line(line)).await;
        }
    }
    if let Some(line) = lines.finish() {
        _ = outputs.send(Output::Line(line)).await;
    }
}

/// Passes on whole lines, as many at a time as have arrived, so that a credential is never split
/// between two records where masking would miss it.
async fn read_stderr(mut stderr: impl AsyncRead + Unpin, outputs: mpsc::Sender<Output>) {
    let mut lines = Lines::new(1 << 20);
    let mut buffer = vec![0; 64 << 10];
    let mut total = 0;
    while let Ok(len @ 1..) = stderr.read(&mut buffer).await {
        if total > MAX_STDERR_BYTES {
            continue;
        }
        total += len;
        let segments = lines.push(&buffer[..len]);
        let is_cut =
            total > MAX_STDERR_BYTES || segments.iter().any(|segment| matches!(segment, Segment::Truncated(_)));
        let batch: Vec<Vec<u8>> =
            segments.into_iter().map(|(Segment::Whole(line) | Segment::Truncated(line))| line).collect();
        if is_cut || !batch.is_empty() {
            let segment = if is_cut { Segment::Truncated } else { Segment::Whole };
            _ = outputs.send(Output::Stderr(segment(batch.join(&b'\n')))).await;
        }
    }
    if let Some(line) = lines.finish() {
        _ = outputs.send(Output::Stderr(line)).await;
    }
}
