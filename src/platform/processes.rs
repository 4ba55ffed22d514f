//! Signals, process groups and exit statuses.

use std::future::poll_fn;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::task::Poll;

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use tokio::signal::unix::{self, SignalKind};

/// The signals that ask a process to end.
pub const TERMINATION_SIGNALS: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

/// Signals that are caught from now on, and no longer have their usual effect.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = Signal>) -> Signals {
        let catch = |signal: Signal| Some((signal, unix::signal(SignalKind::from_raw(signal as i32)).ok()?));
        Signals(signals.into_iter().filter_map(catch).collect())
    }

    pub async fn next(&mut self) -> Signal {
        poll_fn(|context| {
            let caught =
                self.0.iter_mut().find_map(|(signal, stream)| stream.poll_recv(context).is_ready().then_some(*signal));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }
}

/// The command lines of the running programs whose names begin with `program`.
pub fn command_lines(program: &str) -> Vec<Vec<String>> {
    let Ok(processes) = std::fs::read_dir("/proc") else {
        // Without `/proc`, an argument that has a space in it reads as several.
        let listed = Command::new("/bin/ps").args(["-x", "-ww", "-o", "args="]).output().map(|ps| ps.stdout);
        let listed = String::from_utf8_lossy(&listed.unwrap_or_default()).into_owned();
        let commands = listed.lines().map(|line| line.split_whitespace().map(String::from).collect::<Vec<String>>());
        let is_program = |path: &String| path.rsplit('/').next().is_some_and(|name| name.starts_with(program));
        return commands.filter(|words| words.first().is_some_and(is_program)).collect();
    };
    let command_line = |process: std::fs::DirEntry| {
        std::fs::read_to_string(process.path().join("comm")).ok().filter(|name| name.starts_with(program))?;
        let words = std::fs::read_to_string(process.path().join("cmdline")).ok()?;
        Some(words.split_terminator('\0').map(String::from).collect())
    };
    processes.flatten().filter_map(command_line).collect()
}

/// A limit on file sizes then fails the write, as a full disk does, and does not kill us.
pub fn catch_file_size_signal() {
    Signals::catch([Signal::SIGXFSZ]);
}

pub fn kill(process: u32, signal: Signal) {
    if let Ok(id) = i32::try_from(process) {
        _ = nix::sys::signal::kill(Pid::from_raw(id), signal);
    }
}

/// Has a program run in a group of its own, where it outlives a Ctrl-C that is meant for us.
pub fn use_own_process_group(command: &mut Command) {
    command.process_group(0);
}

/// A program that we started, and all that it starts. Dropping it kills them, as in a panic.
pub struct ProcessGroup(Option<Pid>);

impl ProcessGroup {
    /// The program gets a session of its own, and so has no way to open our terminal.
    pub fn spawn(command: tokio::process::Command) -> io::Result<(Box<dyn ChildWrapper>, ProcessGroup)> {
        let child = CommandWrap::from(command).wrap(ProcessSession).spawn()?;
        let group = ProcessGroup(child.id().and_then(|id| i32::try_from(id).ok()).map(Pid::from_raw));
        Ok((child, group))
    }

    /// Returns whether the group has any member left. Once it has none, its id is forgotten,
    /// because the system may give that id to someone else.
    pub fn signal(&mut self, signal: impl Into<Option<Signal>>) -> bool {
        let signal = signal.into();
        self.0 = self.0.filter(|group| nix::sys::signal::killpg(*group, signal).is_ok());
        self.0.is_some()
    }

    /// Lets its remaining processes keep running.
    pub fn release(mut self) {
        self.0 = None;
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

/// How a process ended: "exited with status 1".
pub fn describe_exit(status: Option<ExitStatus>) -> String {
    match status.map(|status| (status.code(), status.signal().and_then(|signal| Signal::try_from(signal).ok()))) {
        Some((Some(code), _)) => format!("exited with status {code}"),
        Some((_, Some(signal))) => format!("was killed by {signal}"),
        _ => "was stopped".into(),
    }
}

/// The code that a shell would give for it.
pub fn exit_code(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8
}
