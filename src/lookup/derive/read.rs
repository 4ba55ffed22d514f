//! Turns a read's arguments into a rule's `args`.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Deriver, is_credential};
use crate::lookup::arguments::CallArguments;
use crate::lookup::error::NoRule;
use crate::lookup::literal::is_variable_argument;

/// The paths of the call's arguments that are among a read's.
pub fn arguments_given(call: &CallArguments, tool: &str, arguments: &Value) -> BTreeSet<String> {
    let mut deriver = Deriver::new(call);
    for (name, value) in arguments.as_object().into_iter().flatten() {
        // A read that no rule could repeat still has a result to show.
        _ = deriver.read_argument([tool, name], value);
    }
    deriver.used_paths()
}

impl Deriver<'_> {
    /// `names` are the last two names on the way to the value, which begins at the read's own name.
    pub(super) fn read_argument(&mut self, names: [&str; 2], value: &Value) -> Result<toml_edit::Value, NoRule> {
        let [owner, name] = names;
        if let Some(argument) = self.call.source_of_input(owner, name, value).filter(|_| !name.is_empty()) {
            return Ok(self.placeholder(argument).into());
        }
        match value {
            Value::Null => Err(NoRule::OtherArguments),
            Value::Bool(flag) => Ok((*flag).into()),
            Value::Number(number) if is_variable_argument(name, number.as_str()) => {
                Err(NoRule::VariableArgument(name.to_owned()))
            }
            Value::Number(number) => number.as_str().parse().map_err(|_| NoRule::OtherArguments),
            Value::String(text) => self.read_text(name, text).map(Into::into),
            Value::Array(items) => items.iter().map(|item| self.read_argument(names, item)).collect(),
            Value::Object(members) => {
                let owner = if name.is_empty() { owner } else { name };
                let member = |(key, value): (&String, _)| Ok((key.clone(), self.read_argument([owner, key], value)?));
                members.iter().map(member).collect()
            }
        }
    }

    /// Text such as a search's, with a placeholder for each argument in it.
    fn read_text(&mut self, name: &str, text: &str) -> Result<String, NoRule> {
        if is_credential(name, text) {
            return Err(NoRule::Secret);
        }
        let literal =
            |text| if is_variable_argument(name, text) { Err(NoRule::VariableArgument(name.into())) } else { Ok(text) };
        let mut template = String::new();
        let mut done = 0;
        for (range, argument) in self.call.occurrences(text) {
            template += literal(&text[done..range.start])?;
            template += &self.placeholder(argument);
            done = range.end;
        }
        if done > 0 {
            self.notes.push(format!("Each call's values go into the read's `{name}` as they are, with no quoting."));
        }
        Ok(template + literal(&text[done..])?)
    }
}
