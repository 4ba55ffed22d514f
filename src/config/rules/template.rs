//! `{{args.order}}`, `{{key}}` and the like. Templates fill JSON values, and never splice JSON text.

use std::fmt;

use serde_json::Value;

/// The values that placeholders can name, each under the first word of its placeholders.
pub struct Scope<'a>(pub &'a [(&'static str, &'a Value)]);

/// A placeholder that names nothing in its scope.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct MissingValue {
    placeholder: String,
}

impl fmt::Display for MissingValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = &self.placeholder;
        match root(name) {
            "key" => f.write_str("the rule uses {{key}}, and the peer was sent no key"),
            "steps" => write!(f, "it uses {{{{{name}}}}}, which that step does not have"),
            _ => write!(f, "the rule uses {{{{{name}}}}}, which this call does not have"),
        }
    }
}

pub enum Part<'a> {
    Text(&'a str),
    Placeholder(&'a str),
}

pub fn parts(mut template: &str) -> Vec<Part<'_>> {
    let mut parts = Vec::new();
    while let Some((before, rest)) = template.split_once("{{")
        && let Some((name, after)) = rest.split_once("}}")
    {
        if !before.is_empty() {
            parts.push(Part::Text(before));
        }
        parts.push(Part::Placeholder(name.trim()));
        template = after;
    }
    if !template.is_empty() {
        parts.push(Part::Text(template));
    }
    parts
}

/// The parts of every string in a value.
fn all_parts(value: &Value) -> Vec<Part<'_>> {
    match value {
        Value::String(text) => parts(text),
        Value::Array(items) => items.iter().flat_map(all_parts).collect(),
        Value::Object(fields) => fields.values().flat_map(all_parts).collect(),
        _ => Vec::new(),
    }
}

/// The placeholders anywhere in a value.
pub fn placeholders(value: &Value) -> Vec<&str> {
    let name = |part| if let Part::Placeholder(name) = part { Some(name) } else { None };
    all_parts(value).into_iter().filter_map(name).collect()
}

/// Whether a value has text that was surely meant as a placeholder, such as `{args.id}` or `$key`.
pub fn has_malformed_placeholder(value: &Value) -> bool {
    let is_malformed = |text: &str| {
        let text = text.replace(' ', "");
        ["{args.", "$args.", "{key}", "{result.", "{steps."].iter().any(|pattern| text.contains(pattern))
            || text.starts_with("args.")
            || text == "$key"
    };
    all_parts(value).into_iter().any(|part| matches!(part, Part::Text(text) if is_malformed(text)))
}

/// A value as it reads inside a longer string.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The word that a placeholder begins with.
pub fn root(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

impl Scope<'_> {
    pub fn get(&self, name: &str) -> Result<Value, MissingValue> {
        let start = self.0.iter().find(|(word, value)| *word == root(name) && !value.is_null());
        let found = start.and_then(|(_, start)| {
            name.split('.').skip(1).try_fold(*start, |value, step| match value {
                Value::Array(items) => items.get(step.parse::<usize>().ok()?),
                _ => value.get(step),
            })
        });
        found.cloned().ok_or_else(|| MissingValue { placeholder: name.into() })
    }

    /// Fills every string in `template`. A string that is one placeholder keeps the value's type.
    pub fn fill(&self, template: &Value) -> Result<Value, MissingValue> {
        match template {
            Value::String(text) => match parts(text)[..] {
                [Part::Placeholder(name)] => self.get(name),
                _ => self.fill_text(text).map(Value::String),
            },
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(fields) => fields.iter().map(|(name, value)| Ok((name, self.fill(value)?))).collect(),
            other => Ok(other.clone()),
        }
    }

    pub fn fill_text(&self, template: &str) -> Result<String, MissingValue> {
        let fill = |part: Part<'_>| match part {
            Part::Text(text) => Ok(text.to_owned()),
            Part::Placeholder(name) => self.get(name).map(|value| plain(&value)),
        };
        parts(template).into_iter().map(fill).collect()
    }
}
