//! Where two JSON values differ, also inside JSON that they hold as text.

use std::collections::HashSet;
use std::str::FromStr;

use serde::Serialize;
use serde_json::Value;
use serde_json_path::JsonPath;

use crate::secrets::mask;
use crate::util::text::truncate;

/// The most differences kept for one pair of values. The rest are only counted.
const MAX_DIFFERENCES: usize = 100;
/// Below this depth, a string is not parsed as embedded JSON. The limit bounds the recursion.
const MAX_TEXT_DEPTH: usize = 64;
/// How many columns of a value are shown, and how many bytes of two texts before they diverge.
const SHOWN_COLUMNS: usize = 72;
const LEAD_BYTES: usize = 16;

/// A JSONPath whose matches do not count. Without its `$`, it matches at any depth.
#[derive(Clone, Debug)]
pub struct Ignore(JsonPath);

#[derive(Debug, thiserror::Error)]
#[error("{}; write a member's name, or a JSONPath such as '$.items[*].updated_at'", .0.message())]
pub struct InvalidPath(serde_json_path::ParseError);

impl FromStr for Ignore {
    type Err = InvalidPath;

    fn from_str(text: &str) -> Result<Ignore, InvalidPath> {
        let is_name = !text.is_empty() && !text.contains(['$', '[', ']', '.']);
        let path = if text.starts_with('$') {
            text.to_owned()
        } else if is_name {
            format!("$..[{}]", Value::from(text))
        } else {
            format!("$..{}", text.trim_start_matches('.'))
        };
        JsonPath::parse(&path).map(Ignore).map_err(InvalidPath)
    }
}

/// A side that lacks the path is absent, which is not the same as `null`.
#[derive(Debug, Serialize)]
pub struct Difference {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
}

impl Difference {
    /// One line that is safe to draw.
    pub fn describe(&self) -> String {
        let path = truncate(&self.path, 2 * SHOWN_COLUMNS);
        let shown = |value: &Value| truncate(&value.to_string(), SHOWN_COLUMNS);
        match (&self.before, &self.after) {
            (Some(Value::String(before)), Some(Value::String(after)))
                if before.len().max(after.len()) > SHOWN_COLUMNS =>
            {
                let common = before.bytes().zip(after.bytes()).take_while(|(a, b)| a == b).count();
                let from = before.floor_char_boundary(common.saturating_sub(LEAD_BYTES));
                let lead = if from > 0 { "…" } else { "" };
                let [before, after] = [before, after].map(|text| shown(&format!("{lead}{}", &text[from..]).into()));
                format!("{path}: {before} → {after}")
            }
            (Some(before), Some(after)) => format!("{path}: {} → {}", shown(before), shown(after)),
            (Some(before), None) => format!("{path}: removed {}", shown(before)),
            (None, after) => format!("{path}: added {}", after.as_ref().map(shown).unwrap_or_default()),
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Differences {
    #[serde(rename = "differences")]
    pub kept: Vec<Difference>,
    /// How many differences were only counted.
    pub more: usize,
}

impl Differences {
    pub fn is_empty(&self) -> bool {
        self.kept.is_empty()
    }

    /// Adds a difference in something that has a name and no path, such as a call's state.
    pub fn compare_field(&mut self, name: &str, before: impl Into<Value>, after: impl Into<Value>) {
        let before = before.into();
        let after = after.into();
        if before != after {
            self.push(name, Some(&before), Some(&after));
        }
    }

    pub fn compare(&mut self, before: &Value, after: &Value, ignored: &[Ignore]) {
        if before != after {
            let mut skipped = HashSet::new();
            if !ignored.is_empty() {
                for side in [before, after] {
                    skipped.extend(pointers(&expand_embedded(side, 0), ignored));
                }
            }
            Walk { found: self, skipped }.pair(&Location::root(), Some(before), Some(after));
        }
    }

    fn push(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        if self.kept.len() < MAX_DIFFERENCES {
            self.kept.push(Difference { path: path.into(), before: before.cloned(), after: after.cloned() });
        } else {
            self.more += 1;
        }
    }
}

/// The value with `null` in the places that are ignored.
pub fn without_ignored(value: Value, ignored: &[Ignore]) -> Value {
    if ignored.is_empty() {
        return value;
    }
    let mut value = expand_embedded(&value, 0);
    for pointer in pointers(&value, ignored) {
        if let Some(ignored) = value.pointer_mut(&pointer) {
            *ignored = Value::Null;
        }
    }
    value
}

fn pointers(value: &Value, ignored: &[Ignore]) -> Vec<String> {
    let nodes = ignored.iter().flat_map(|Ignore(path)| path.query_located(value).all());
    nodes.map(|node| node.location().to_json_pointer()).collect()
}

/// The object or list that a string holds as JSON text.
fn embedded_json(value: &Value, depth: usize) -> Option<Value> {
    let text = value.as_str().filter(|text| depth < MAX_TEXT_DEPTH && text.trim_start().starts_with(['{', '[']))?;
    serde_json::from_str(text).ok()
}

fn expand_embedded(value: &Value, depth: usize) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| expand_embedded(item, depth + 1)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), expand_embedded(value, depth + 1))).collect()
        }
        _ => embedded_json(value, depth).map_or_else(|| value.clone(), |inner| expand_embedded(&inner, depth)),
    }
}

/// Whether one value is the other with its secrets masked. Two masks are compared as they are.
fn differ_only_by_masking(a: &Value, b: &Value) -> bool {
    let is_masked = |value: &Value| value.as_str().is_some_and(|text| mask::lookalikes(text).next().is_some());
    let (masked, whole) = if is_masked(a) { (a, b) } else { (b, a) };
    !is_masked(whole) && masked.as_str().is_some_and(|text| mask::could_stand_for_value(text, whole))
}

struct Location {
    path: String,
    pointer: String,
    depth: usize,
}

impl Location {
    fn root() -> Location {
        Location { path: "$".into(), pointer: String::new(), depth: 0 }
    }

    fn field(&self, name: &str) -> Location {
        let is_plain = name.starts_with(|ch: char| !ch.is_ascii_digit())
            && name.chars().all(|ch| ch.is_alphanumeric() || ch == '_');
        let step = if is_plain { format!(".{name}") } else { format!("[{}]", Value::from(name)) };
        self.below(&step, &name.replace('~', "~0").replace('/', "~1"))
    }

    fn item(&self, index: usize) -> Location {
        self.below(&format!("[{index}]"), &index.to_string())
    }

    fn below(&self, step: &str, token: &str) -> Location {
        Location {
            path: format!("{}{step}", self.path),
            pointer: format!("{}/{token}", self.pointer),
            depth: self.depth + 1,
        }
    }
}

struct Walk<'a> {
    found: &'a mut Differences,
    skipped: HashSet<String>,
}

impl Walk<'_> {
    fn pair(&mut self, at: &Location, before: Option<&Value>, after: Option<&Value>) {
        if before == after || self.skipped.contains(&at.pointer) {
            return;
        }
        let inside = |side: Option<&Value>| embedded_json(side?, at.depth);
        match (before, after) {
            (Some(Value::Object(before)), Some(Value::Object(after))) => {
                for name in before.keys().chain(after.keys().filter(|name| !before.contains_key(*name))) {
                    self.pair(&at.field(name), before.get(name), after.get(name));
                }
            }
            (Some(Value::Array(before)), Some(Value::Array(after))) => {
                // Setting an equal tail aside keeps one new item from shifting all that follow it.
                let tail = before.iter().rev().zip(after.iter().rev()).take_while(|(a, b)| a == b).count();
                let before = &before[..before.len() - tail];
                let after = &after[..after.len() - tail];
                for index in 0..before.len().max(after.len()) {
                    self.pair(&at.item(index), before.get(index), after.get(index));
                }
            }
            (Some(before), Some(after)) if differ_only_by_masking(before, after) => {}
            _ => match inside(before).zip(inside(after)) {
                Some((before, after)) => self.pair(at, Some(&before), Some(&after)),
                None => self.found.push(&at.path, before, after),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(before: Value, after: Value, ignored: &[&str]) -> Vec<String> {
        let mut found = Differences::default();
        let ignored: Vec<_> = ignored.iter().map(|path| path.parse().unwrap()).collect();
        found.compare(&before, &after, &ignored);
        found.kept.iter().map(Difference::describe).collect()
    }

    #[test]
    fn json_in_text_is_compared_and_ignored_by_its_structure() {
        let before = json!({"t": r#"{"a":1,"x-at":2}"#});
        let after = json!({"t": r#"{ "x-at": 3, "a": 1 }"#});
        assert_eq!(lines(before.clone(), after.clone(), &[]), [r#"$.t["x-at"]: 2 → 3"#]);
        for ignored in ["x-at", r#"$.t["x-at"]"#, "t.*", "$.t"] {
            assert!(lines(before.clone(), after.clone(), &[ignored]).is_empty(), "{ignored}");
        }
        assert_eq!(lines(json!(["[1]"]), json!([[1]]), &[]), [r#"$[0]: "[1]" → [1]"#]);
    }

    #[test]
    fn a_new_item_is_one_difference_and_null_is_not_absence() {
        assert_eq!(lines(json!([1, 2, 3]), json!([1, 9, 2, 3]), &[]), ["$[1]: added 9"]);
        assert_eq!(lines(json!({"a": null}), json!({}), &[]), ["$.a: removed null"]);
    }

    #[test]
    fn long_texts_are_shown_where_they_diverge() {
        let text = |end: &str| json!("é".repeat(200) + end);
        assert_eq!(lines(text("à"), text("\u{9b}"), &[]), [r#"$: "…ééééééééà" → "…éééééééé\u{9b}""#]);
    }
}
