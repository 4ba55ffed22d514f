//! Fills in an entry's variables the way that its client would, when the peer is used.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::tree::Node;
use super::{Client, Entry};
use crate::config::{Error, Target, read_text};
use crate::secrets::redact::{self, Secrets};

/// Why a variable cannot be filled in. The text follows "the peer `x`".
#[derive(Clone, Debug, thiserror::Error)]
pub enum VariableError {
    #[error("needs the variable {0}, which is not set; export it first")]
    Unset(String),
    #[error("needs the variable HOME, which is not set")]
    NoHome,
    #[error("needs {0}, which only its own client can fill in; write ${{env:NAME}} there, and export NAME")]
    ClientOnly(String),
    #[error("needs a file: {0}")]
    File(Error),
    #[error("needs its `envFile`: {0}")]
    EnvFile(Error),
    #[error("has an `envFile`, {}, with a line that is not NAME=value; quote any value with spaces", .0.display())]
    EnvFileSyntax(PathBuf),
}

enum Variable<'a> {
    Environment {
        name: &'a str,
        default: Option<&'a str>,
    },
    File(&'a str),
    Workspace,
    WorkspaceName,
    Home,
    Separator,
    /// A variable that only the client can fill, such as `${input:key}`.
    ClientOnly,
}

impl Entry {
    /// Returns the text filled in, and then the same with its credentials left unfilled.
    pub fn expand(&self, mut text: &str, secrets: &mut Secrets) -> Result<(String, String), VariableError> {
        let client =
            if self.templates.iter().any(|template| template == text) { Client::ClaudeCode } else { self.client };
        let mut expanded = String::new();
        let mut public = String::new();
        while let Some((span, variable)) = find(text, client) {
            let before = &text[..span.start];
            let written = &text[span.clone()];
            let (value, placeholder) = self.fill(variable, written, secrets)?;
            public += &format!("{before}{}", placeholder.as_ref().unwrap_or(&value));
            expanded += &format!("{before}{value}");
            text = &text[span.end..];
        }
        Ok((expanded + text, public + text))
    }

    /// The names of the environment variables that the client fills into `text`.
    pub fn variables_in<'a>(&self, mut text: &'a str) -> Vec<&'a str> {
        let mut names = Vec::new();
        while let Some((span, variable)) = find(text, self.client) {
            if let Variable::Environment { name, .. } = variable {
                names.push(name);
            }
            text = &text[span.end..];
        }
        names
    }

    /// What is left of `text` without anything that the client fills in.
    pub fn without_variables(&self, mut text: &str) -> String {
        let mut fixed = String::new();
        while let Some((span, _)) = find(text, self.client) {
            fixed += &text[..span.start];
            text = &text[span.end..];
        }
        fixed + text
    }

    /// The directory that its server starts in, given the one that was written.
    pub fn directory(&self, cwd: Option<&Path>) -> Result<PathBuf, VariableError> {
        let cwd = self.expand(&cwd.unwrap_or(Path::new(".")).to_string_lossy(), &mut Secrets::default())?.0;
        Ok(self.workspace().join(expand_tilde(&cwd)))
    }

    /// The variables in its `envFile`.
    pub fn file_variables(&self) -> Result<Vec<(String, String)>, VariableError> {
        let Some(file) = self.node.get("envFile").and_then(Node::text) else { return Ok(Vec::new()) };
        let file = self.directory(Some(Path::new(file)))?;
        let text = read_text(&file).map_err(VariableError::EnvFile)?;
        // The library's own error is dropped, because it quotes the line.
        let invalid = |_| VariableError::EnvFileSyntax(file);
        dotenvy::from_read_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(invalid)
    }

    fn workspace(&self) -> PathBuf {
        self.project.clone().or_else(|| std::env::current_dir().ok()).unwrap_or_default()
    }

    /// A variable's value, and its placeholder if it is a credential.
    fn fill(
        &self,
        variable: Variable<'_>,
        written: &str,
        secrets: &mut Secrets,
    ) -> Result<(String, Option<String>), VariableError> {
        let plain = |path: &Path| Ok((path.to_string_lossy().into_owned(), None));
        match variable {
            Variable::Environment { name, default } => {
                let value = std::env::var(name).ok().filter(|value| !value.is_empty() || default.is_none());
                match value.or(default.map(str::to_owned)) {
                    Some(value) => {
                        secrets.add_variable(name, &value);
                        Ok((value, redact::is_secret_name(name).then(|| format!("${{{name}}}"))))
                    }
                    // A bridge such as mcp-remote fills its own arguments from the entry's `env`.
                    None if self.sets_variable(name) => Ok((written.to_owned(), None)),
                    None => Err(VariableError::Unset(name.into())),
                }
            }
            Variable::File(path) => {
                let path = self.file.parent().unwrap_or(Path::new("")).join(expand_tilde(path));
                let text = read_text(&path).map_err(VariableError::File)?;
                secrets.add("file", text.trim());
                Ok((text.trim().to_owned(), Some("${file}".into())))
            }
            Variable::Workspace => plain(&self.workspace()),
            Variable::WorkspaceName => plain(Path::new(self.workspace().file_name().unwrap_or_default())),
            Variable::Home => plain(&std::env::home_dir().ok_or(VariableError::NoHome)?),
            Variable::Separator => plain(Path::new("/")),
            Variable::ClientOnly => Err(VariableError::ClientOnly(written.into())),
        }
    }

    /// Whether the entry itself sets a variable to a fixed value.
    fn sets_variable(&self, name: &str) -> bool {
        let Target::Command { env, .. } = &self.target else { return false };
        env.iter().any(|(known, value)| known == name && find(value, self.client).is_none())
    }
}

fn expand_tilde(path: &str) -> PathBuf {
    path.strip_prefix("~/").zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// The first variable in `text`. Whatever the client would not take for one stays as it is.
fn find(text: &str, client: Client) -> Option<(Range<usize>, Variable<'_>)> {
    text.match_indices(['$', '{']).find_map(|(at, _)| {
        let rest = &text[at..];
        let (length, variable) = match client {
            Client::ClaudeDesktop | Client::Codex | Client::Zed => None,
            Client::OpenCode => braced(rest, "{", prefixed),
            Client::ClaudeCode => braced(rest, "${", shell),
            Client::Gemini => braced(rest, "${", shell).or_else(|| bare(rest)),
            Client::Cursor | Client::VsCode | Client::Windsurf | Client::Cline => braced(rest, "${", editor),
            Client::Unknown => braced(rest, "${", |inside| editor(inside).or_else(|| shell(inside))),
        }?;
        Some((at..at + length, variable))
    })
}

fn braced<'a>(
    text: &'a str,
    opening: &str,
    read: fn(&'a str) -> Option<Variable<'a>>,
) -> Option<(usize, Variable<'a>)> {
    let (inside, _) = text.strip_prefix(opening)?.split_once('}')?;
    Some((opening.len() + inside.len() + 1, read(inside)?))
}

fn bare(text: &str) -> Option<(usize, Variable<'_>)> {
    let name = text.strip_prefix('$')?.split(|ch| !is_name_char(ch)).next()?;
    Some((1 + name.len(), shell(name)?))
}

fn shell(inside: &str) -> Option<Variable<'_>> {
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
    let is_name = name.starts_with(|ch: char| !ch.is_ascii_digit()) && name.chars().all(is_name_char);
    is_name.then_some(Variable::Environment { name, default })
}

fn prefixed(inside: &str) -> Option<Variable<'_>> {
    match inside.split_once(':')? {
        ("env", name) => shell(name),
        ("file", path) => Some(Variable::File(path)),
        _ => None,
    }
}

fn editor(inside: &str) -> Option<Variable<'_>> {
    match inside.split_once(':').map_or(inside, |(kind, _)| kind) {
        "input" | "command" | "config" => Some(Variable::ClientOnly),
        "workspaceFolder" if inside.contains(':') => Some(Variable::ClientOnly),
        "workspaceFolder" | "workspaceRoot" => Some(Variable::Workspace),
        "workspaceFolderBasename" => Some(Variable::WorkspaceName),
        "userHome" => Some(Variable::Home),
        "pathSeparator" | "/" => Some(Variable::Separator),
        _ => prefixed(inside),
    }
}

fn is_name_char(ch: char) -> bool {
    ch.is_ascii_alphanumeric() || ch == '_'
}
