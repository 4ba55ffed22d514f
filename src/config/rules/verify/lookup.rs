//! A verify rule with one call's arguments filled in, and how it counts effects in a result.

use serde_json::{Value, json};

use super::fields::{Fields, normalize};
use super::json_path::{count_path, saturate};
use super::pager::Pager;
use crate::engine::{Digest, EffectCount};

#[derive(Debug, PartialEq)]
pub struct Lookup {
    pub tool: String,
    /// The arguments with `{{started}}` at the start of 1970, so that equal lookups of two calls are equal.
    pub args: Value,
    pub(super) matcher: Matcher,
    pub(super) pager: Pager,
    pub(super) empty_if: Vec<String>,
    pub(super) format: Format,
}

/// What a result's text holds, for a JSONPath.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Format {
    #[default]
    Json,
    /// A table with a header, which is read as a list of objects.
    Csv,
}

#[derive(Debug, PartialEq)]
pub(super) enum Matcher {
    Path(String, Fields),
    Text(Texts),
}

/// Each occurrence of a text in `present` is a sign of the effect. If all of those are there, so is the lack of each
/// text in `lacking`.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Texts {
    pub present: Vec<String>,
    pub lacking: Vec<String>,
    pub is_normalized: bool,
}

impl Lookup {
    /// Recordings hold this, so the digest of a rule with only `found` or `contains` never changes.
    pub fn digest(&self) -> Digest {
        let pattern = match &self.matcher {
            Matcher::Path(path, fields) if fields.wanted.is_empty() => json!(path),
            Matcher::Path(path, fields) => {
                json!([path, Vec::from_iter(fields.wanted.iter().map(|(field, text)| [&field.written, text]))])
            }
            Matcher::Text(Texts { present, lacking, is_normalized: false })
                if present.len() == 1 && lacking.is_empty() =>
            {
                json!(present[0])
            }
            Matcher::Text(texts) => json!([texts.present, texts.lacking, texts.is_normalized]),
        };
        crate::util::json::digest(&json!([self.tool, self.args, pattern]))
    }

    pub fn follows_pages(&self) -> bool {
        self.pager.argument().is_some()
    }

    /// Whether a write's arguments name something that this lookup reads, or a path above or below that. A lookup that
    /// names nothing reads whatever the server has.
    pub fn is_related_to(&self, arguments: &Value) -> bool {
        let is_within = |inner: &str, outer: &str| {
            inner.strip_prefix(outer.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        let own = strings(&self.args);
        let is_shared = |other: &&str| own.iter().any(|own| is_within(own, other) || is_within(other, own));
        own.is_empty() || strings(arguments).iter().any(is_shared)
    }

    /// Whether the rule takes this error of its read to say that there is nothing to list.
    pub fn is_empty_error(&self, error: &str) -> bool {
        self.empty_if.iter().any(|text| error.contains(text))
    }

    /// Counts effects in a result's structured content or, where that will not do, in its texts.
    pub fn count(&self, structured: Option<&Value>, texts: &[&str]) -> EffectCount {
        match &self.matcher {
            Matcher::Text(wanted) => match structured {
                Some(structured) if texts.is_empty() => wanted.count_in(&structured.to_string()),
                _ => wanted.count_in(&texts.join("\n")),
            },
            Matcher::Path(_, fields) if fields.wanted.iter().any(|(_, text)| text.is_empty()) => {
                EffectCount::Failed("`where` came out empty".into())
            }
            Matcher::Path(path, fields) => count_path(path, fields, structured, texts)
                .unwrap_or_else(|error| EffectCount::Failed(error.to_string())),
        }
    }
}

/// The values of an object's own fields that are texts.
fn strings(object: &Value) -> Vec<&str> {
    let values = object.as_object().into_iter().flat_map(|fields| fields.values());
    values.filter_map(Value::as_str).filter(|text| !text.is_empty()).collect()
}

/// Counts matches that do not overlap, except that the line break which ends one may begin the next.
fn count_text(result: &str, text: &str) -> usize {
    let shared = usize::from(text.len() > 1 && text.starts_with('\n') && text.ends_with('\n'));
    let mut rest = result;
    let next = || {
        rest = &rest[rest.find(text)? + text.len() - shared..];
        Some(())
    };
    if text.is_empty() { 0 } else { std::iter::from_fn(next).count() }
}

impl Texts {
    fn count_in(&self, result: &str) -> EffectCount {
        if self.present.is_empty() && self.lacking.is_empty() {
            return EffectCount::Failed("`contains` came out empty".into());
        }
        // The spaces keep a match to whole words, and the line breaks let a text ask for a whole first or last line.
        let as_words = |text: &str| format!(" {} ", normalize(text).replace(' ', "  "));
        let result = if self.is_normalized { as_words(result) } else { format!("\n{result}\n") };
        let count = |text: &String| {
            if self.is_normalized { result.matches(&as_words(text)).count() } else { count_text(&result, text) }
        };
        let present: Vec<usize> = self.present.iter().map(count).collect();
        let lacked = if present.contains(&0) { 0 } else { self.lacking.iter().filter(|text| count(text) == 0).count() };
        EffectCount::Signs(saturate(present.iter().sum::<usize>() + lacked))
    }
}
