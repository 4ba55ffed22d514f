//! A call as a file defines it, with placeholders: a compensation, or a step of a playbook.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use super::template::Scope as Values;
use super::template::{self, MissingValue, plain, root};
use crate::config::Error;
use crate::config::section::Section;
use crate::util::json::{Object, parse_object};

/// The words that a compensation's placeholders can begin with, for the call that it undoes.
pub const CALL_PLACEHOLDERS: [&str; 6] = ["args", "key", "result", "text", "json", "task"];

/// Recordings hold it too, so its serialised form only ever grows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallTemplate {
    /// A compensation with none goes to the peer of the call that it undoes.
    pub peer: Option<String>,
    /// A message to an A2A peer has none.
    pub tool: Option<String>,
    /// The tool's arguments, or the message's `text`, `data`, `task` and `context`.
    pub args: Object,
}

/// Why a table does not describe one call. The text follows the name of the table.
#[derive(Debug, thiserror::Error)]
pub enum TemplateProblem {
    #[error("has both `tool` and a message to `send`; keep one")]
    ToolAndMessage,
    #[error("has a placeholder in `tool`, which is only a name")]
    PlaceholderInTool,
    #[error("has `args`, which go with a `tool`; a message takes `data`")]
    ArgsWithoutTool,
    #[error("needs a `tool` to call, or a text to `send`")]
    Empty,
    #[error("has a placeholder without two braces on each side, as in {{{{args.id}}}}")]
    MalformedPlaceholder,
}

impl CallTemplate {
    /// A tool's `compensate` rule.
    pub fn from_rule(mut section: Section<'_>) -> Result<CallTemplate, Error> {
        let call = CallTemplate::take(&mut section)?;
        section.finish()?;
        let call = call.map_err(|problem| section.error(format_args!("`compensate` {problem}")))?;
        match call.placeholders().into_iter().find(|name| !CALL_PLACEHOLDERS.contains(&root(name))) {
            Some(name) => Err(section.error(format_args!(
                "`compensate` uses {{{{{name}}}}}; it can use args.NAME, key, result.PATH, text, json.PATH and task"
            ))),
            None => Ok(call),
        }
    }

    /// The inner error is about the table as a whole, and a misspelt key should be reported before it.
    pub fn take(section: &mut Section<'_>) -> Result<Result<CallTemplate, TemplateProblem>, Error> {
        let peer = section.take("peer")?;
        let tool = section.take::<String>("tool")?;
        let invalid_args =
            |section: &Section<'_>, problem: &dyn Display| section.error(format_args!("`args`: {problem}"));
        let args = match section.json("args")? {
            None => None,
            Some(Value::Object(args)) => Some(args),
            Some(Value::String(json)) => Some(parse_object(&json).map_err(|error| invalid_args(section, &error))?),
            Some(_) => return Err(invalid_args(section, &"it is a table, or a JSON object in a string")),
        };
        let mut message = Object::new();
        for (key, name) in [("send", "text"), ("task", "task"), ("context", "context")] {
            if let Some(text) = section.take::<String>(key)? {
                message.insert(name.into(), text.into());
            }
        }
        if let Some(data) = section.json("data")? {
            message.insert("data".into(), data);
        }
        let has_content = message.get("text").is_some_and(|text| text != "") || message.contains_key("data");
        let call = match (&tool, args) {
            (Some(_), _) if !message.is_empty() => Err(TemplateProblem::ToolAndMessage),
            (Some(name), _) if name.contains("{{") => Err(TemplateProblem::PlaceholderInTool),
            (Some(_), args) => Ok(CallTemplate { peer, tool, args: args.unwrap_or_default() }),
            (None, Some(_)) => Err(TemplateProblem::ArgsWithoutTool),
            (None, None) if has_content => Ok(CallTemplate { peer, tool, args: message }),
            (None, None) => Err(TemplateProblem::Empty),
        };
        Ok(call.and_then(|call| {
            if call.args.values().any(template::has_malformed_placeholder) {
                Err(TemplateProblem::MalformedPlaceholder)
            } else {
                Ok(call)
            }
        }))
    }

    /// The name that its call has, and that its rules are under.
    pub fn name(&self) -> &str {
        self.tool.as_deref().unwrap_or("send")
    }

    pub fn placeholders(&self) -> Vec<&str> {
        self.args.values().flat_map(template::placeholders).collect()
    }

    /// Fills in the placeholders. The values are never scanned for more placeholders.
    pub fn fill(&self, values: &Values<'_>) -> Result<CallTemplate, MissingValue> {
        let fill = |(name, template): (&String, &Value)| {
            let value = values.fill(template)?;
            let is_text = self.tool.is_none() && name != "data";
            Ok((name.clone(), if is_text { json!(plain(&value)) } else { value }))
        };
        Ok(CallTemplate { args: self.args.iter().map(fill).collect::<Result<_, MissingValue>>()?, ..self.clone() })
    }
}
