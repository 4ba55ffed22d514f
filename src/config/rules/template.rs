//! `{{args.order}}`, `{{key}}` and the like. Templates fill JSON values, and never splice JSON text.

use std::fmt;

use serde_json::Value;

use crate::util::json::select;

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
    path(name).split('.').next().unwrap_or_default()
}

/// A placeholder's dotted path, without a `?` or a filter after it.
pub fn path(name: &str) -> &str {
    split_filter(name).0.trim_end_matches('?')
}

enum Filter {
    Quoted,
    First,
}

fn split_filter(name: &str) -> (&str, Option<Filter>) {
    match name.split_once('|').map(|(path, filter)| (path.trim_end(), filter.trim())) {
        Some((path, "quoted")) => (path, Some(Filter::Quoted)),
        Some((path, "first")) => (path, Some(Filter::First)),
        _ => (name, None),
    }
}

/// The texts in a value: its own, or those of its items at any depth.
pub fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::Array(items) => items.iter().flat_map(texts).collect(),
        other => vec![plain(other)],
    }
}

impl Scope<'_> {
    pub fn get(&self, name: &str) -> Result<Value, MissingValue> {
        let start = self.0.iter().find(|(word, value)| *word == root(name) && !value.is_null());
        let steps = path(name).split_once('.').map_or("", |(_, steps)| steps);
        let found = start.and_then(|(_, start)| select(start, steps));
        let filtered = found.and_then(|found| match split_filter(name).1 {
            None => Some(found),
            // A JSON string is a string literal in most query languages too.
            Some(Filter::Quoted) => Some(Value::from(plain(&found)).to_string().into()),
            Some(Filter::First) => found.as_array()?.iter().find(|item| !texts(item).is_empty()).cloned(),
        });
        filtered.ok_or_else(|| MissingValue { placeholder: name.into() })
    }

    /// Whether a template is one placeholder that ends in `?`, and has no value.
    fn is_omitted(&self, template: &Value) -> bool {
        let [Part::Placeholder(name)] = parts(template.as_str().unwrap_or_default())[..] else { return false };
        name.ends_with('?') && self.get(name).ok().is_none_or(|value| value.is_null())
    }

    /// Fills every string in `template`. A string that is one placeholder keeps the value's type.
    pub fn fill(&self, template: &Value) -> Result<Value, MissingValue> {
        match template {
            Value::String(text) => match parts(text)[..] {
                [Part::Placeholder(name)] => self.get(name),
                _ => self.fill_text(text).map(Value::String),
            },
            Value::Array(items) => items.iter().map(|item| self.fill(item)).collect(),
            Value::Object(fields) => {
                let given = fields.iter().filter(|(_, value)| !self.is_omitted(value));
                given.map(|(name, value)| Ok((name, self.fill(value)?))).collect()
            }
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
