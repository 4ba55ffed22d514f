//! Hands a page or a file to the user's own programs, and never through a shell.

use std::env;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};

use url::Url;

use crate::platform;

/// How many of one result's files are opened.
pub const MAX_OPENED: usize = 8;
/// The kinds of file that a viewer only shows. Opening any other might run it.
const VIEWABLE: [&str; 20] = [
    "png", "jpg", "jpeg", "gif", "webp", "bmp", "mp3", "wav", "ogg", "oga", "flac", "m4a", "mp4", "webm", "pdf", "txt",
    "md", "json", "csv", "log",
];

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("only an http or https URL is opened")]
    NotHttp,
    #[error("a .{extension} file might be run and not shown, so open it yourself if you trust it")]
    NotViewable { extension: String },
    #[error("{0}")]
    Path(io::Error),
    #[error("there is no desktop to open it on")]
    NoDesktop,
    #[error("$BROWSER names no program")]
    NoProgram,
    #[error("cannot start `{program}`: {cause}")]
    Spawn { program: String, cause: io::Error },
}

/// Opens an http(s) URL with the first program of `$BROWSER` that exists, or else with the desktop's own.
pub fn open_url(url: &str) -> Result<(), OpenError> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or(OpenError::NotHttp)?;
    let programs = browsers()?;
    let mut last_failure = OpenError::NoProgram;
    for command_line in programs.split(':') {
        match launch(command_line, url.as_str().as_ref()) {
            Ok(()) => return Ok(()),
            Err(failure) => last_failure = failure,
        }
    }
    Err(last_failure)
}

/// Whether there is a program to try for [`open_url`].
pub fn has_browser() -> bool {
    browsers().is_ok()
}

fn browsers() -> Result<String, OpenError> {
    env::var("BROWSER").ok().filter(|programs| !programs.trim().is_empty()).map_or_else(opener, Ok)
}

pub fn open_file(path: &Path) -> Result<(), OpenError> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if !VIEWABLE.contains(&extension.as_str()) {
        return Err(OpenError::NotViewable { extension });
    }
    launch(&opener()?, std::path::absolute(path).map_err(OpenError::Path)?.as_os_str())
}

/// The desktop's program for opening files and URLs.
fn opener() -> Result<String, OpenError> {
    if platform::IS_MACOS && env::var_os("SSH_CONNECTION").is_none() {
        Ok("open".into())
    } else if ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| env::var_os(name).is_some()) {
        Ok("xdg-open".into())
    } else {
        Err(OpenError::NoDesktop)
    }
}

fn launch(line: &str, target: &OsStr) -> Result<(), OpenError> {
    // A path with spaces in it is one word.
    let words = if Path::new(line).is_file() { Some(vec![line.into()]) } else { shlex::split(line) };
    let (program, arguments) = words.as_deref().and_then(<[String]>::split_first).ok_or(OpenError::NoProgram)?;
    // Only a whole word is replaced, because a longer one may be a script.
    let mut command = Command::new(program);
    command.args(arguments.iter().map(|word| if word == "%s" { target } else { word.as_ref() }));
    if arguments.iter().all(|word| word != "%s") {
        command.arg(target);
    }
    platform::use_own_process_group(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()));
    let mut child = command.spawn().map_err(|cause| OpenError::Spawn { program: program.clone(), cause })?;
    std::thread::spawn(move || child.wait());
    Ok(())
}
