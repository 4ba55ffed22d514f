//! Reduces a remote write to what it asks for, so that a retry with other timeouts or output options equals it.

use serde_json::{Map, Value, json};

use super::http::{Request, add_field};
use super::syntax::{self, SimpleCommand};

/// Options that say only how to wait or what to print. The first kind takes a value.
#[rustfmt::skip]
const IGNORED_WITH_VALUE: [&str; 12] = [
    "--timeout", "--request-timeout", "--connect-timeout", "--cli-read-timeout", "--cli-connect-timeout", "--max-time",
    "--output", "--format", "--jq", "--query", "--verbosity", "--loglevel",
];
#[rustfmt::skip]
const IGNORED_FLAGS: [&str; 11] = [
    "--verbose", "--quiet", "--silent", "--debug", "--no-cli-pager", "--no-color", "--no-progress", "--wait", "-v", "-q",
    "--only-show-errors",
];
/// The values with which `-o` chooses a format.
const FORMATS: [&str; 8] = ["json", "yaml", "table", "text", "tsv", "name", "wide", "none"];
/// Short options that mean the same as a long one, for each program.
#[rustfmt::skip]
const ALIASES: [(&str, &str, &str); 8] = [
    ("gh", "-b", "--body"), ("gh", "-t", "--title"), ("gh", "-F", "--body-file"), ("gh", "-R", "--repo"),
    ("gh", "-B", "--base"), ("gh", "-H", "--head"), ("psql", "-c", "--command"), ("mysql", "-e", "--execute"),
];
const FILE_OPTIONS: [&str; 7] = ["--body-file", "--notes-file", "--file", "--filename", "--from-file", "-f", "-A"];

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteWrite {
    /// What it asks for, as a JSON object.
    pub request: Value,
    pub directory: String,
    /// Whether the same request means something else in another directory.
    pub depends_on_directory: bool,
    /// The files that it sends.
    pub files: Vec<String>,
}

impl RemoteWrite {
    pub(super) fn of(command: &SimpleCommand, http: Option<Request>) -> RemoteWrite {
        let (mut request, files, depends_on_directory) = match http {
            Some(http) => (http.identity(), http.files.clone(), !http.is_absolute()),
            None => {
                let (request, files) = read_arguments(command);
                (request, files, true)
            }
        };
        let files = Vec::from_iter(files.iter().map(|file| syntax::resolve(&command.directory, file)));
        request["files"] = json!(files);
        RemoteWrite { request, directory: command.directory.clone(), depends_on_directory, files }
    }

    /// The request, with its directory if that makes a difference.
    pub fn identity(&self) -> Value {
        let mut identity = self.request.clone();
        if self.depends_on_directory {
            identity["directory"] = self.directory.as_str().into();
        }
        identity
    }
}

/// Takes a word after an option for its value, which is right or else wrong in the same way for a retry.
fn read_arguments(command: &SimpleCommand) -> (Value, Vec<String>) {
    let program = command.program();
    let (mut operands, mut options) = (Map::new(), Map::new());
    let mut files = Vec::from_iter(command.input_file.clone());
    let mut words = command.arguments().iter().peekable();
    while let Some(word) = words.next() {
        if !word.starts_with('-') || word == "-" {
            operands.insert(operands.len().to_string(), word.as_str().into());
            continue;
        }
        if IGNORED_FLAGS.contains(&word.as_str()) {
            continue;
        }
        let is_value = |next: &&String| !next.starts_with('-') || *next == "-" || next.contains(char::is_whitespace);
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, value),
            None => (word.as_str(), words.next_if(is_value).map_or("true", String::as_str)),
        };
        let alias = ALIASES.iter().find(|(known, short, _)| (*known, *short) == (program, name));
        let name = alias.map_or(name, |(.., long)| long);
        // A database client takes its statement in `--query`.
        let is_statement = name == "--query" && !matches!(program, "aws" | "az");
        if (IGNORED_WITH_VALUE.contains(&name) && !is_statement) || (name == "-o" && FORMATS.contains(&value)) {
            continue;
        }
        let file = value.strip_prefix("file://").or(value.strip_prefix("fileb://"));
        files.extend(
            file.or(FILE_OPTIONS.contains(&name).then_some(value)).filter(|file| *file != "-").map(str::to_owned),
        );
        let structured = crate::util::json::parse_bounded(value).ok().filter(Value::is_object);
        add_field(&mut options, name, structured.unwrap_or_else(|| value.into()));
    }
    (json!({"program": program, "operands": operands, "options": options, "input": command.input}), files)
}
