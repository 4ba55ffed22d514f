//! Opens a web page, never through a shell.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use url::Url;

/// Starts the first program of `$BROWSER` that exists, or else the desktop's own. Returns whether one started.
pub fn open(page: &Url) -> bool {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some());
    let programs = match env::var("BROWSER").ok().filter(|programs| !programs.trim().is_empty()) {
        Some(programs) => programs,
        None if cfg!(target_os = "macos") && env::var_os("SSH_CONNECTION").is_none() => "open".into(),
        None if has_desktop => "xdg-open".into(),
        None => return false,
    };
    matches!(page.scheme(), "http" | "https") && programs.split(':').any(|line| start(line, page.as_str()))
}

fn start(line: &str, page: &str) -> bool {
    // A path with spaces in it is one word.
    let words = if std::path::Path::new(line).is_file() { Some(vec![line.into()]) } else { shlex::split(line) };
    let Some((program, arguments)) = words.as_deref().and_then(<[String]>::split_first) else { return false };
    // Only a whole word is replaced, because a longer one may be a script.
    let mut command = Command::new(program);
    command.args(arguments.iter().map(|word| if word == "%s" { page } else { word }));
    command.args(arguments.iter().all(|word| word != "%s").then_some(page));
    // In a group of its own, a browser outlives a Ctrl-C that is meant for us.
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
    command.spawn().map(|mut child| std::thread::spawn(move || child.wait())).is_ok()
}
