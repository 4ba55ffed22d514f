//! Runs the binary with a home, a directory and an environment of its own.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use portable_pty::{CommandBuilder, PtySize, native_pty_system};
use serde_json::Value;
use tempfile::TempDir;

use super::{Server, eventually};

pub const BINARY: &str = env!("CARGO_BIN_EXE_indoubt");

pub struct Home {
    root: TempDir,
    env: Vec<(String, String)>,
}

/// A process that is killed if the test ends first.
pub struct Running {
    child: Child,
    outputs: [File; 2],
}

/// The same, for a process on a terminal.
pub struct OnTerminal(Box<dyn portable_pty::Child + Send + Sync>);

#[derive(Debug)]
pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Home {
    pub fn empty() -> Home {
        let home = Home { root: tempfile::tempdir().unwrap(), env: Vec::new() };
        for directory in [home.path(), home.cwd()] {
            fs::create_dir(directory).unwrap();
        }
        home
    }

    /// A home where `server` is the peer `shop`. `rules` is the rest of that peer's table.
    pub fn with(server: &Server, rules: &str) -> Home {
        let home = Home::empty();
        home.configure(&format!("[peers.shop]\n{}\n{rules}\n", server.address()));
        home
    }

    /// A home where `shop` is a peer with rules and no address, for a tap of that name.
    pub fn ruled(rules: &str) -> Home {
        let home = Home::empty();
        home.configure(&format!("[peers.shop]\n{rules}\n"));
        home
    }

    /// What `INDOUBT_HOME` names.
    pub fn path(&self) -> PathBuf {
        self.root.path().join("home")
    }

    /// The directory that commands run in.
    pub fn cwd(&self) -> PathBuf {
        self.root.path().join("project")
    }

    pub fn configure(&self, text: &str) {
        fs::write(self.path().join("config.toml"), text).unwrap();
    }

    pub fn export(&mut self, name: &str, value: &str) {
        self.env.push((name.into(), value.into()));
    }

    /// The `HOME` of each command.
    pub fn user(&self) -> PathBuf {
        self.root.path().join("user")
    }

    /// The whole environment of a command.
    pub fn env(&self) -> Vec<(String, String)> {
        let path = std::env::var("PATH").unwrap();
        let home = self.path().display().to_string();
        // Without a `HOME`, indoubt would look for agents' files in that of the user who runs the tests.
        let user = self.user().display().to_string();
        [("PATH".into(), path), ("INDOUBT_HOME".into(), home), ("HOME".into(), user)]
            .into_iter()
            .chain(self.env.clone())
            .collect()
    }

    /// Starts any program here, with the words of `line` as its arguments.
    pub fn spawn_program(&self, program: impl AsRef<OsStr>, line: &str) -> Running {
        self.spawn_reading(program, line, Stdio::null())
    }

    pub fn spawn_reading(&self, program: impl AsRef<OsStr>, line: &str, stdin: Stdio) -> Running {
        // Files never fill up as pipes do, and no grandchild can keep a reader of them waiting.
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let mut command = Command::new(program);
        command.args(shlex::split(line).unwrap()).env_clear().envs(self.env()).current_dir(self.cwd());
        let [stdout, stderr] = outputs.each_ref().map(|file| file.try_clone().unwrap());
        Running { child: command.stdin(stdin).stdout(stdout).stderr(stderr).spawn().unwrap(), outputs }
    }

    /// Starts `indoubt --json LINE`.
    pub fn spawn(&self, line: &str) -> Running {
        self.spawn_program(BINARY, &format!("--json {line}"))
    }

    /// Starts `indoubt LINE` on a terminal that nobody types on, so that a hold waits.
    pub fn spawn_on_terminal(&self, line: &str) -> OnTerminal {
        let pty = native_pty_system().openpty(PtySize::default()).unwrap();
        let mut command = CommandBuilder::new(BINARY);
        command.args(shlex::split(line).unwrap());
        command.cwd(self.cwd());
        command.env_clear();
        for (name, value) in self.env() {
            command.env(name, value);
        }
        let child = pty.slave.spawn_command(command).unwrap();
        let mut screen = pty.master.try_clone_reader().unwrap();
        std::thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));
        OnTerminal(child)
    }

    /// Runs `indoubt --json LINE` to its end.
    #[track_caller]
    pub fn run(&self, line: &str) -> Run {
        self.spawn(line).wait()
    }

    /// Runs `indoubt LINE`, which prints for people.
    #[track_caller]
    pub fn plain(&self, line: &str) -> Run {
        self.spawn_program(BINARY, line).wait()
    }

    #[track_caller]
    pub fn show(&self, call: &str) -> Value {
        self.run(&format!("show {call}")).exits(0).call()
    }

    /// The calls that match a filter.
    #[track_caller]
    pub fn calls(&self, filter: &str) -> Vec<Value> {
        self.run(&format!("calls --filter '{filter}'")).exits(0).rows()
    }

    /// Waits for a call to match a filter, and returns its id.
    #[track_caller]
    pub fn await_call(&self, filter: &str) -> String {
        eventually(filter, || Some(self.calls(filter).pop()?["id"].as_str()?.to_owned()))
    }

    /// The verdict of each call that matches a filter.
    #[track_caller]
    pub fn verdicts(&self, filter: &str) -> Vec<String> {
        self.calls(filter).iter().map(verdict).collect()
    }

    /// Every regular file in the home.
    pub fn files(&self) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| walk(&entry.unwrap().path())).collect(),
                Err(_) if path.is_file() => vec![path.to_owned()],
                Err(_) => Vec::new(),
            }
        }
        let mut files = walk(&self.path());
        files.sort();
        files
    }

    /// Its recordings, oldest first.
    pub fn recordings(&self) -> Vec<PathBuf> {
        self.files().into_iter().filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")).collect()
    }

    /// The text of all its recordings.
    pub fn recorded(&self) -> String {
        self.recordings().iter().map(|file| fs::read_to_string(file).unwrap()).collect()
    }
}

impl Running {
    /// Writes to its stdin, which has to be a pipe.
    pub fn feed(&self, bytes: impl AsRef<[u8]>) {
        self.child.stdin.as_ref().unwrap().write_all(bytes.as_ref()).unwrap();
    }

    pub fn close_input(&mut self) {
        self.child.stdin.take();
    }

    /// Its stdout and stderr so far.
    pub fn so_far(&self) -> [Vec<u8>; 2] {
        self.outputs.each_ref().map(|file| {
            let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
            file.read_exact_at(&mut bytes, 0).unwrap();
            bytes
        })
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    #[track_caller]
    pub fn wait(mut self) -> Run {
        let status = eventually("the process to exit", || self.child.try_wait().unwrap());
        let [stdout, stderr] = self.so_far().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!stderr.contains("panicked"), "{stderr}");
        Run { code: status.code(), stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl OnTerminal {
    /// Returns its exit code.
    #[track_caller]
    pub fn wait(mut self) -> u32 {
        eventually("the process to exit", || self.0.try_wait().unwrap()).exit_code()
    }
}

impl Drop for OnTerminal {
    fn drop(&mut self) {
        if let (Ok(None), Some(id)) = (self.0.try_wait(), self.0.process_id()) {
            _ = kill(Pid::from_raw(id as i32), Signal::SIGKILL);
            _ = self.0.wait();
        }
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Run {
        assert_eq!(self.code, Some(code), "{:.2000}{:.2000}", self.stdout, self.stderr);
        self
    }

    /// Checks that some text is on stdout or stderr.
    #[track_caller]
    pub fn says(self, text: &str) -> Run {
        let stdout = &self.stdout;
        let stderr = &self.stderr;
        assert!(stdout.contains(text) || stderr.contains(text), "no `{text}` in {stdout:.2000}{stderr:.2000}");
        self
    }

    /// Checks the call's [`verdict`], and that the exit code is the one for its state.
    #[track_caller]
    pub fn ends(self, expected: &str) -> Run {
        assert_eq!(verdict(&self.call()), expected, "{:.2000}{:.2000}", self.stdout, self.stderr);
        let expected = expected.replace("canceled", "failed");
        let states = ["done", "failed", "", "in_doubt", "not_run", "needs_input"];
        self.exits(states.iter().position(|state| expected.split(' ').next() == Some(state)).unwrap() as i32)
    }

    pub fn rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The one call that it printed.
    #[track_caller]
    pub fn call(&self) -> Value {
        let mut rows = self.rows();
        assert_eq!(rows.len(), 1, "{:.2000}{:.2000}", self.stdout, self.stderr);
        rows.remove(0)
    }

    #[track_caller]
    pub fn id(&self) -> String {
        self.call()["id"].as_str().unwrap().to_owned()
    }

    /// One string from each row.
    pub fn column(&self, field: &str) -> Vec<String> {
        self.rows().iter().map(|row| row[field].as_str().unwrap().to_owned()).collect()
    }
}

/// A call's state and runs, such as `done 1` or `in_doubt 0-1`.
pub fn verdict(call: &Value) -> String {
    let state = call["state"].as_str().unwrap();
    let min = &call["runs"]["min"];
    let max = &call["runs"]["max"];
    if min == max { format!("{state} {min}") } else { format!("{state} {min}-{max}") }
}
