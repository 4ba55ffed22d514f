//! Reduces a remote write to what it asks for, so that a retry with other timeouts or output options equals it.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Map, Value, json};

use super::http::{Request, add_field};
use super::syntax::{self, Output, SimpleCommand};
use super::{table, wrappers};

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
/// A file to which a line writes more than this is compared as it is on disk.
const MAX_WRITTEN_BYTES: usize = 64 << 10;

/// The text that a line has written to each file so far.
#[derive(Default)]
pub(super) struct WrittenFiles(HashMap<String, String>);

impl WrittenFiles {
    pub fn add(&mut self, command: &SimpleCommand) {
        let arguments = command.arguments();
        let of_tee = arguments.iter().find(|word| command.program() == "tee" && !word.starts_with('-'));
        let of_tee =
            of_tee.map(|file| Output { file: file.clone(), appends: arguments.iter().any(|word| word == "-a") });
        let Some(output) = of_tee.as_ref().or(command.output.as_ref()) else { return };
        let path = syntax::resolve(&command.directory, &output.file);
        let earlier = self.0.remove(&path).filter(|_| output.appends).unwrap_or_default();
        let text = match (command.program(), &command.input) {
            ("echo", _) => arguments.join(" ") + "\n",
            ("cat" | "tee", Some(input)) if arguments.is_empty() || of_tee.is_some() => input.clone(),
            // The output of any other command is known only by what makes it.
            _ => format!("the output of {}", json!([command.words, command.input, command.input_file])),
        };
        if earlier.len() + text.len() <= MAX_WRITTEN_BYTES {
            self.0.insert(path, earlier + &text);
        }
    }
}

/// What makes two unclassified commands the same. A script is the same whether or not its shell is named.
pub(super) fn of_unclassified(command: &SimpleCommand) -> Value {
    let is_run_by_shell = wrappers::SHELLS.contains(&command.program());
    let script = command.arguments().iter().position(|word| is_run_by_shell && !word.starts_with('-'));
    let mut words = command.words[script.map_or(0, |position| position + 1)..].to_vec();
    if let Some(program) = words.first_mut().filter(|program| script.is_some() || program.contains('/')) {
        *program = syntax::resolve(&command.directory, program);
    }
    json!([words, command.input, command.directory])
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteWrite {
    /// What it asks for, as a JSON object.
    pub request: Value,
    pub directory: String,
    /// Whether the same request means something else in another directory.
    pub depends_on_directory: bool,
    /// The files that it sends.
    pub files: Vec<String>,
    /// For each of those files, its text if the line itself writes it first.
    pub written: Vec<Option<String>>,
}

impl RemoteWrite {
    pub(super) fn of(command: &SimpleCommand, http: Option<Request>, written: &WrittenFiles) -> RemoteWrite {
        let (mut request, files, depends_on_directory) = match http {
            Some(http) => (http.identity(), http.files.clone(), !http.is_absolute()),
            None => {
                let (request, files) = read_arguments(command);
                (request, files, true)
            }
        };
        let files = Vec::from_iter(files.iter().map(|file| syntax::resolve(&command.directory, file)));
        let names = files.iter().map(Path::new).map(|file| file.strip_prefix(&command.directory).unwrap_or(file));
        request["files"] = json!(Vec::from_iter(names));
        let written = Vec::from_iter(files.iter().map(|file| written.0.get(file).cloned()));
        RemoteWrite { request, directory: command.directory.clone(), depends_on_directory, files, written }
    }

    /// The request, with its directory if that makes a difference, and with the text that the line writes to its files.
    pub fn identity(&self) -> Value {
        let mut identity = self.request.clone();
        if self.depends_on_directory {
            // A value with a space is free text, so the same request in another directory is similar.
            identity["directory"] = format!("in {}", self.directory).into();
        }
        if self.written.iter().any(Option::is_some) {
            identity["contents"] = json!(self.written);
        }
        identity
    }
}

/// Takes a word after an option for its value, unless the option is known to take none.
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
            None if table::is_flag(command, word) => (word.as_str(), "true"),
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
