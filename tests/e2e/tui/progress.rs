//! The progress bar. A command reads a named pipe, so its work lasts for as long as the test likes.

use std::fs::{self, File};
use std::io::Write;

use nix::sys::stat::Mode;

use super::Tui;
use crate::support::{BINARY, Home, Server, Transport, eventually};

/// A home with one call, and the bytes of its recording.
fn recorded_home() -> (Home, Vec<u8>) {
    let server = Server::standard(Transport::Http);
    let mut home = Home::with(&server, "");
    home.export("TERM", "xterm");
    home.run("call shop charge order=A").ends("done 1");
    let recording = fs::read(&home.recordings()[0]).unwrap();
    (home, recording)
}

/// Starts a command on a new pipe of this name, and returns once the command has opened it.
fn reading_pipe<T>(home: &Home, name: &str, start: impl FnOnce() -> T) -> (T, File) {
    let path = home.cwd().join(name);
    nix::unistd::mkfifo(&path, Mode::S_IRWXU).unwrap();
    (start(), File::options().write(true).open(path).unwrap())
}

#[test]
fn long_work_has_a_bar_only_on_a_terminal_and_leaves_nothing_of_it() {
    let (home, recording) = recorded_home();
    // This command starts first, so it has waited longer than the one that shows a bar.
    let (piped, first) = reading_pipe(&home, "first", || home.spawn_program(BINARY, "calls ./first"));
    let (mut shown, second) = reading_pipe(&home, "second", || Tui::spawn(&home, &["calls", "./second"]));
    shown.sees("Importing");
    for mut pipe in [first, second] {
        pipe.write_all(&recording).unwrap();
    }

    let piped = piped.wait().exits(0).says("charge");
    assert_eq!(piped.stderr, "");
    assert!(eventually("the command to exit", || shown.child.try_wait().unwrap()).success());
    let screen = shown.sees("charge").screen();
    assert!(screen.trim_start().starts_with("TIME") && !screen.contains("Importing"), "{screen}");
}

#[test]
fn a_trace_that_is_slow_to_import_has_a_bar_before_the_first_screen() {
    let (home, recording) = recorded_home();
    let (mut tui, mut pipe) = reading_pipe(&home, "trace", || Tui::spawn(&home, &["open", "./trace"]));
    tui.sees("Importing");
    pipe.write_all(&recording).unwrap();
    drop(pipe);
    tui.sees("charge").press("q").leaves();
    assert!(!tui.screen().contains("Importing"), "{}", tui.screen());
}
