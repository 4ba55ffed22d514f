//! Tells whether two requests for one tool are about the same thing, although their arguments differ.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Likeness;
use crate::engine::{CallKind, Identity};
use crate::util::json::digest_of;

/// Values past this many are not compared, which can only make two requests more alike.
const MAX_VALUES: usize = 1_024;
/// A longer path is cut to this many bytes.
const MAX_PATH_BYTES: usize = 256;
/// A string with this many characters of a script that has no spaces is free text.
const MIN_UNSPACED_TEXT: usize = 5;

/// Arguments that say how a request is made and not what it is about, in lower case and without separators.
const PLUMBING: [&str; 14] = [
    "attempt",
    "clientrequestid",
    "correlationid",
    "nonce",
    "retries",
    "retry",
    "timeout",
    "timeoutms",
    "timeouts",
    "timeoutsec",
    "timeoutseconds",
    "timeoutsecs",
    "traceid",
    "traceparent",
];
/// The fields of an A2A message that a client may make up anew for a retry.
const MESSAGE_PLUMBING: [&str; 3] = ["messageId", "message_id", "role"];
const CONTEXT_FIELDS: [&str; 2] = ["contextId", "context_id"];

/// A request's arguments, reduced to a hash of each value by its dotted path, such as `items.0.sku`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Shape(BTreeMap<String, Leaf>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Leaf {
    /// A number, a boolean or a single word.
    Value(u64),
    FreeText(u64),
    /// The recording does not have the value, so it may equal any other.
    Hidden,
}

impl Shape {
    /// The shape of a call's arguments. A string that `is_hidden` stands for a value that was not recorded.
    pub fn of(kind: CallKind, arguments: &Value, is_hidden: &dyn Fn(&str) -> bool) -> Shape {
        let mut shape = Shape::default();
        shape.add(String::new(), arguments, is_hidden);
        if kind == CallKind::Send {
            shape.0.retain(|path, _| !MESSAGE_PLUMBING.contains(&path.as_str()));
        }
        shape
    }

    /// The shape of a message whose context names no earlier conversation, and so may be made up for a retry.
    pub fn without_context(mut self) -> Shape {
        self.0.retain(|path, _| !CONTEXT_FIELDS.contains(&path.as_str()));
        self
    }

    /// The shape of arguments that were not recorded at all. Any request may be similar to them.
    pub fn hidden() -> Shape {
        Shape(BTreeMap::from([(String::new(), Leaf::Hidden)]))
    }

    /// Whether some of the arguments are unknown, so that a likeness is only a possibility.
    fn has_hidden_values(&self) -> bool {
        self.0.values().any(|leaf| *leaf == Leaf::Hidden)
    }

    /// Whether a value that was not recorded could tell two requests apart.
    pub fn may_hide_difference(&self, other: &Shape, identity: Option<&Identity>) -> bool {
        match self.applicable(other, identity) {
            Some(identity) => identity.arguments.iter().any(|name| self.hides(name) || other.hides(name)),
            None => self.has_hidden_values() || other.has_hidden_values(),
        }
    }

    /// A hash of each value with its path, for finding the shapes that share one.
    pub fn values(&self) -> impl Iterator<Item = u64> {
        self.0.iter().map(|entry| BuildHasherDefault::<DefaultHasher>::default().hash_one(entry))
    }

    /// How alike two requests are that are not equal, or `None` if they are about different things.
    pub fn likeness(&self, other: &Shape, identity: Option<&Identity>) -> Option<Likeness> {
        match self.applicable(other, identity) {
            Some(identity) => self.likeness_by_identity(other, identity),
            None => self.differs_only_in_wording(other).then_some(Likeness::Similar),
        }
    }

    /// An identity counts only if one of the requests has one of its arguments.
    fn applicable<'a>(&self, other: &Shape, identity: Option<&'a Identity>) -> Option<&'a Identity> {
        let is_given = |name: &String| self.under(name).chain(other.under(name)).next().is_some();
        identity.filter(|identity| identity.arguments.iter().any(is_given))
    }

    fn likeness_by_identity(&self, other: &Shape, identity: &Identity) -> Option<Likeness> {
        let mut is_certain = identity.is_declared;
        for name in &identity.arguments {
            if self.hides(name) || other.hides(name) {
                is_certain = false;
            } else if !self.under(name).eq(other.under(name)) {
                return None;
            }
        }
        Some(if is_certain { Likeness::SameIdentity } else { Likeness::Similar })
    }

    /// Whether each value that both requests have is the same, unless it is free text or plumbing.
    fn differs_only_in_wording(&self, other: &Shape) -> bool {
        self.0.iter().all(|(path, leaf)| match (leaf, other.0.get(path)) {
            (Leaf::Value(one), Some(Leaf::Value(another))) => one == another || is_plumbing(path),
            _ => true,
        })
    }

    /// The values at this path and below it.
    fn under<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (&'a String, &'a Leaf)> {
        self.0.iter().filter(move |(path, _)| is_within(path, name))
    }

    fn hides(&self, name: &str) -> bool {
        self.0.iter().any(|(path, leaf)| *leaf == Leaf::Hidden && (is_within(path, name) || is_within(name, path)))
    }

    fn add(&mut self, path: String, value: &Value, is_hidden: &dyn Fn(&str) -> bool) {
        if self.0.len() >= MAX_VALUES {
            return;
        }
        let leaf = match value {
            Value::Object(fields) => {
                // The order is fixed, so that two equal objects reach the limit at the same field.
                for (name, field) in fields.iter().collect::<BTreeMap<&String, &Value>>() {
                    self.add(child_path(&path, name), field, is_hidden);
                }
                return;
            }
            Value::Array(items) => {
                for (position, item) in items.iter().enumerate().take(MAX_VALUES) {
                    self.add(child_path(&path, &position.to_string()), item, is_hidden);
                }
                return;
            }
            // Models write a null or an empty string for an argument that they mean to leave out.
            Value::Null => return,
            Value::String(text) if text.trim().is_empty() => return,
            Value::String(text) if is_hidden(text) => Leaf::Hidden,
            Value::String(text) if is_free_text(text.trim()) => Leaf::FreeText(hash(text.trim())),
            Value::String(text) => Leaf::Value(hash(text.trim())),
            Value::Bool(_) | Value::Number(_) => Leaf::Value(hash(&value.to_string())),
        };
        self.0.insert(path, leaf);
    }
}

fn child_path(parent: &str, name: &str) -> String {
    let name = &name[..name.floor_char_boundary(MAX_PATH_BYTES.saturating_sub(parent.len()))];
    if parent.is_empty() { name.to_owned() } else { format!("{parent}.{name}") }
}

fn is_within(path: &str, ancestor: &str) -> bool {
    ancestor.is_empty() || path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

fn is_plumbing(path: &str) -> bool {
    let name = path.rsplit('.').next().unwrap_or(path).to_lowercase().replace(['_', '-'], "");
    PLUMBING.contains(&name.as_str())
}

fn is_free_text(text: &str) -> bool {
    // Thai, Lao, Japanese and Chinese put no spaces between words.
    let is_unspaced = |char: &char| matches!(char, '\u{0e00}'..='\u{0eff}' | '\u{3000}'..='\u{9fff}');
    text.contains(char::is_whitespace) || text.chars().filter(is_unspaced).nth(MIN_UNSPACED_TEXT - 1).is_some()
}

/// Hashes a value so that its spelling does not count: `"USD"` is `"usd"`, and `"40"` is `40` and `40.00`.
fn hash(text: &str) -> u64 {
    let is_decimal = text.contains('.') && text.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    let text =
        if is_decimal && text.parse::<f64>().is_ok() { text.trim_end_matches('0').trim_end_matches('.') } else { text };
    u128::from_le_bytes(digest_of(&text.to_lowercase()).0) as u64
}
