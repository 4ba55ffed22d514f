//! Hands a page or a file to the user's own programs, and never through a shell.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use url::Url;

/// How many of one result's files are opened.
pub const MAX_OPENED: usize = 8;
/// The kinds of file that a viewer only shows. Opening any other might run it.
const VIEWABLE: [&str; 20] = [
    "png", "jpg", "jpeg", "gif", "webp", "bmp", "mp3", "wav", "ogg", "oga", "flac", "m4a", "mp4", "webm", "pdf", "txt",
    "md", "json", "csv", "log",
];

/// Opens an http(s) URL with `$BROWSER`, or else with the desktop's own.
pub fn open_url(url: &str) -> Result<(), String> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("only an http or https URL is opened")?;
    let browser = std::env::var("BROWSER").ok().and_then(|words| shlex::split(&words)).filter(|it| !it.is_empty());
    launch(browser.map_or_else(opener, Ok)?, url.as_str().as_ref())
}

pub fn open_file(path: &Path) -> Result<(), String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    if !VIEWABLE.contains(&extension.as_str()) {
        return Err(format!("a .{extension} file might be run and not shown, so open it yourself if you trust it"));
    }
    launch(opener()?, std::path::absolute(path).map_err(|error| error.to_string())?.as_os_str())
}

fn opener() -> Result<Vec<String>, String> {
    let has_desktop = ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    match cfg!(target_os = "macos") {
        true => Ok(vec!["open".into()]),
        false if has_desktop => Ok(vec!["xdg-open".into()]),
        false => Err("there is no desktop to open it on".into()),
    }
}

fn launch(command: Vec<String>, target: &OsStr) -> Result<(), String> {
    let mut program = Command::new(&command[0]);
    program.args(&command[1..]).arg(target).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = program.spawn().map_err(|error| format!("cannot start `{}`: {error}", command[0]))?;
    std::thread::spawn(move || child.wait());
    Ok(())
}
