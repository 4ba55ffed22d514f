//! Generalises one read, and one place in its result, into a verify rule for any call of the same tool.

mod path;
mod read;
mod text;

use std::collections::BTreeSet;

use serde_json::Value;

use super::arguments::{Argument, CallArguments};
use super::error::NoRule;
use super::literal::holds_secret;
use super::places::Location;
use crate::secrets::Secrets;
use text::Form;

pub use read::arguments_given;

pub struct Derived {
    /// The value of the `verify` key.
    pub verify: toml_edit::InlineTable,
    /// The paths of the call's arguments that the rule uses.
    pub arguments: BTreeSet<String>,
    /// What the operator should know about the rule before saving it.
    pub notes: Vec<String>,
}

enum Matcher {
    Found(String),
    Contains(String),
}

/// One derivation, with the arguments that it has used so far.
struct Deriver<'a> {
    call: &'a CallArguments,
    used: Vec<&'a Argument>,
    notes: Vec<String>,
}

pub fn derive(call: &CallArguments, tool: &str, arguments: &Value, location: &Location<'_>) -> Result<Derived, NoRule> {
    let mut deriver = Deriver::new(call);
    let args = deriver.read_argument([tool, ""], arguments)?;
    let matcher = match location {
        Location::Json { document, steps } => deriver.json_matcher(document, steps)?,
        Location::Line { text, range } => Matcher::Contains(deriver.needle(text, range.clone(), Form::Prose)?),
    };
    if !deriver.used.iter().any(|argument| argument.identifies()) {
        return Err(NoRule::Untied);
    }

    let mut verify = toml_edit::InlineTable::new();
    verify.insert("tool", tool.into());
    if args.as_inline_table().is_none_or(|args| !args.is_empty()) {
        verify.insert("args", args);
    }
    match matcher {
        Matcher::Found(path) => verify.insert("found", path.into()),
        Matcher::Contains(text) => verify.insert("contains", on_one_line(&text)),
    };
    // The rule compares exactly, so it misses a value that the server has trimmed or rewritten. If that proved absence,
    // the write would be sent again.
    verify.insert("proves", "ran".into());
    if holds_secret(&verify.to_string()) {
        return Err(NoRule::Secret);
    }
    Ok(Derived { verify, arguments: deriver.used_paths(), notes: deriver.notes })
}

impl<'a> Deriver<'a> {
    fn new(call: &'a CallArguments) -> Deriver<'a> {
        Deriver { call, used: Vec::new(), notes: Vec::new() }
    }

    /// The placeholder of an argument, which now counts as used.
    fn placeholder(&mut self, argument: &'a Argument) -> String {
        self.used.push(argument);
        argument.placeholder()
    }

    fn is_used(&self, argument: &Argument) -> bool {
        self.used.iter().any(|used| used.path == argument.path)
    }

    fn used_paths(&self) -> BTreeSet<String> {
        self.used.iter().map(|argument| argument.path.clone()).collect()
    }
}

/// A TOML string with its line breaks escaped, so that a file's own line ends cannot change it.
fn on_one_line(text: &str) -> toml_edit::Value {
    let escaped = text.contains('\n').then(|| Value::from(text).to_string().replace('\x7f', "\\u007F"));
    escaped.and_then(|escaped| escaped.parse().ok()).unwrap_or_else(|| text.into())
}

/// Whether a recording would mask some of a member. One that withholds its content has masked nothing.
fn is_credential(name: &str, text: &str) -> bool {
    holds_secret(&Secrets::default().mask_text(&serde_json::json!({name: text}).to_string()))
}
