//! A peer's command or URL, as a config or the command line gives it.

use std::path::PathBuf;

use url::Position::{AfterPort, BeforeHost};
use url::Url;

use super::hide;
use crate::secrets::Secrets;

/// A peer's address as it was written. It may hold credentials, so it has no `Debug`.
#[derive(Clone, PartialEq)]
pub enum Target {
    Command { command: Vec<String>, env: Vec<(String, String)>, cwd: Option<PathBuf> },
    Url { url: String, headers: Vec<(String, String)> },
}

impl Target {
    pub fn command(command: Vec<String>, cwd: Option<PathBuf>) -> Target {
        Target::Command { command, env: Vec::new(), cwd }
    }

    pub fn url(url: String) -> Target {
        Target::Url { url, headers: Vec::new() }
    }

    /// One line for a list of peers, with no variable read and no credential shown.
    pub fn summary(&self) -> String {
        let words = match self {
            Target::Command { command, .. } => hide::command(&mut Secrets::default(), command),
            Target::Url { url, .. } => vec![hide::url(url)],
        };
        Vec::from_iter(words.iter().map(|word| hide::path_segments(word))).join(" ")
    }

    /// A name for a peer that was given none: a host, or the program that a launcher starts.
    pub fn default_name(&self) -> String {
        let name = match self {
            Target::Url { url, .. } => Url::parse(url).ok().map(|url| url[BeforeHost..AfterPort].to_owned()),
            Target::Command { command, .. } => program_name(&Secrets::default().hide_command(command)),
        };
        name.unwrap_or_else(|| "peer".into())
    }
}

fn program_name(command: &[String]) -> Option<String> {
    const LAUNCHERS: &str = "npx node bun bunx deno uv uvx pipx python docker cargo go env run exec";
    const GENERIC: &str = "index main __main__ cli dist build src lib bin";
    let is_in = |list: &str, stem: &str| list.split(' ').any(|word| word == stem.trim_end_matches(char::is_numeric));
    let plain = command.iter().filter(|word| !word.starts_with('-') && !word.contains(['=', ' ']));
    let stems = plain.filter_map(|word| {
        let stems = word.rsplit('/').filter_map(|part| part.split(['@', '.']).next());
        stems.into_iter().find(|stem| !stem.is_empty() && !is_in(GENERIC, stem))
    });
    stems.clone().find(|stem| !is_in(LAUNCHERS, stem)).or(stems.take(1).last()).map(str::to_owned)
}
