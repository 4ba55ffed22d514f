//! Tells whether two requests for one tool are about the same thing, although their arguments differ.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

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
const PLUMBING: [&str; 9] = [
    "attempt",
    "clientrequestid",
    "correlationid",
    "maxretries",
    "nonce",
    "requestid",
    "retries",
    "traceid",
    "traceparent",
];
/// The same for the starts of names, such as `timeout_ms`, `retryCount` and `idempotencyKey`.
const PLUMBING_PREFIXES: [&str; 3] = ["idempotency", "retry", "timeout"];
/// The fields of an A2A message that a client may make up anew for a retry.
const MESSAGE_PLUMBING: [&str; 3] = ["messageId", "message_id", "role"];
const CONTEXT_FIELDS: [&str; 2] = ["contextId", "context_id"];

/// In the shape of a command line, each write's paths begin with this and its number, and so do those of its words.
const WRITE_PREFIX: &str = "$write";
const WORD_PREFIX: &str = "$word";
/// A shorter word of a command identifies nothing, and neither does a number or one of the common words.
const MIN_WORD_CHARS: usize = 4;
const COMMON_WORDS: [&str; 8] = ["true", "false", "null", "post", "patch", "http", "https", "json"];

/// A request's arguments, reduced to a hash of each value by its dotted path, such as `items.0.sku`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Shape(BTreeMap<String, Leaf>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Leaf {
    /// A number, a boolean or a single word.
    Value(u64),
    /// The hashes of a text, and of its main words.
    FreeText(u64, u64),
    /// The recording does not have the value, or there was no room for it, so it may equal any other.
    Hidden,
}

impl Shape {
    /// The shape of a call's arguments. A string that `is_hidden` stands for a value that was not recorded.
    pub fn of(kind: CallKind, arguments: &Value, is_hidden: &dyn Fn(&str) -> bool) -> Shape {
        let mut shape = Shape::default();
        // Breadth first, so that a long list cannot crowd out the arguments beside it.
        let mut queue = VecDeque::from([(String::new(), arguments)]);
        let mut room = MAX_VALUES;
        while let Some((path, value)) = queue.pop_front() {
            let child_count = value.as_array().map(Vec::len).or(value.as_object().map(Map::len)).unwrap_or(0);
            if child_count > room {
                shape.0.insert(path, Leaf::Hidden);
            } else if child_count > 0 {
                room -= child_count;
                queue.extend(children(value).into_iter().map(|(name, child)| (child_path(&path, &name), child)));
            } else if let Some(leaf) = Leaf::of(value, is_hidden) {
                shape.0.insert(path, leaf);
            }
        }
        if kind == CallKind::Send {
            shape.0.retain(|path, _| !MESSAGE_PLUMBING.contains(&path.as_str()));
        }
        shape
    }

    /// The shape of a command line, from what each of its remote writes asks for.
    pub fn of_commands(writes: &[Value], is_hidden: &dyn Fn(&str) -> bool) -> Shape {
        let named =
            writes.iter().enumerate().map(|(position, write)| (format!("{WRITE_PREFIX}{position}"), write.clone()));
        let mut shape = Shape::of(CallKind::Tool, &Value::Object(named.collect()), is_hidden);
        // A line with no write is still a line, and so is like no tool call.
        shape.0.insert(WRITE_PREFIX.into(), Leaf::Value(0));
        let mut values = Vec::from_iter(writes);
        let mut words = BTreeSet::new();
        while let Some(value) = values.pop().filter(|_| words.len() < MAX_VALUES) {
            // Where a command ran says nothing of what it is about.
            values.extend(children(value).into_iter().filter(|(name, _)| name != "directory").map(|(_, child)| child));
            let text = value.as_str().filter(|text| !is_hidden(text));
            words.extend(text.into_iter().flat_map(identifying_words).take(MAX_VALUES).map(hash));
        }
        let words = words.into_iter().enumerate();
        shape.0.extend(words.map(|(position, word)| (format!("{WORD_PREFIX}{position}"), Leaf::Value(word))));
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
        if self.is_of_commands() || other.is_of_commands() {
            return self.likeness_of_commands(other);
        }
        match self.applicable(other, identity) {
            Some(identity) if identity.is_declared => self.likeness_by_identity(other, identity),
            // A verify rule may look up free text, and must not let a reworded retry pass that is stopped without it.
            looked_up => looked_up
                .and_then(|identity| self.likeness_by_identity(other, identity))
                .or_else(|| self.differs_only_in_wording(other).then_some(Likeness::Similar)),
        }
    }

    fn is_of_commands(&self) -> bool {
        self.with_prefix(WRITE_PREFIX).next().is_some()
    }

    fn with_prefix<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a String, &'a Leaf)> {
        self.0.range(prefix.to_owned()..).take_while(move |(path, _)| path.starts_with(prefix))
    }

    /// Two lines are alike if any of their writes are. A line is like a tool call if it has one of that call's values,
    /// because a model whose tool has timed out often turns to `curl`.
    fn likeness_of_commands(&self, earlier: &Shape) -> Option<Likeness> {
        if !earlier.is_of_commands() {
            let values = || earlier.0.iter().filter(|(path, _)| !is_plumbing(path)).map(|(_, leaf)| leaf);
            let is_shared = self.with_prefix(WORD_PREFIX).any(|(_, word)| values().any(|value| value == word));
            return is_shared.then_some(Likeness::Similar);
        }
        let earlier_writes = earlier.writes();
        let is_alike = |write: &Shape| earlier_writes.iter().any(|other| write.differs_only_in_wording(other));
        self.writes().iter().any(is_alike).then_some(Likeness::Similar)
    }

    /// The shape of each write of a command line.
    fn writes(&self) -> Vec<Shape> {
        let mut writes: BTreeMap<&str, Shape> = BTreeMap::new();
        for (path, leaf) in self.with_prefix(WRITE_PREFIX) {
            let Some((write, path)) = path.split_once('.') else { continue };
            writes.entry(write).or_default().0.insert(path.to_owned(), *leaf);
        }
        writes.into_values().collect()
    }

    /// Whether two recordings may hold the very same arguments, of which either may have hidden some.
    pub fn may_equal(&self, other: &Shape) -> bool {
        let is_within = |one: &Shape, other: &Shape| {
            one.0
                .iter()
                .all(|(path, leaf)| *leaf == Leaf::Hidden || other.0.get(path) == Some(leaf) || other.hides(path))
        };
        is_within(self, other) && is_within(other, self)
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
            } else if !self.under(name).map(by_words).eq(other.under(name).map(by_words)) {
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
}

impl Leaf {
    /// Returns `None` for a null and for anything empty, which models write for an argument that they leave out.
    fn of(value: &Value, is_hidden: &dyn Fn(&str) -> bool) -> Option<Leaf> {
        match value {
            Value::Null | Value::Array(_) | Value::Object(_) => None,
            Value::String(text) if text.trim().is_empty() => None,
            Value::String(text) if is_hidden(text) => Some(Leaf::Hidden),
            Value::String(text) if is_free_text(text.trim()) => {
                Some(Leaf::FreeText(hash(text.trim()), hash(&main_words(text))))
            }
            Value::String(text) => Some(Leaf::Value(hash(text.trim()))),
            Value::Bool(_) | Value::Number(_) => Some(Leaf::Value(hash(&value.to_string()))),
        }
    }
}

/// An array's items, or an object's fields in a fixed order, so that equal objects reach the limit at the same field.
fn children(value: &Value) -> Vec<(String, &Value)> {
    if let Value::Array(items) = value {
        let mut items: Vec<&Value> = items.iter().collect();
        // A model may list the same recipients or labels in another order.
        if !items.iter().any(|item| item.is_array() || item.is_object()) {
            items.sort_by_cached_key(|item| item.as_str().map_or_else(|| item.to_string(), str::to_lowercase));
        }
        return items.into_iter().enumerate().map(|(position, item)| (position.to_string(), item)).collect();
    }
    let mut fields: Vec<(String, &Value)> =
        value.as_object().into_iter().flatten().map(|(name, field)| (name.clone(), field)).collect();
    fields.sort_by(|(one, _), (other, _)| one.cmp(other));
    fields
}

/// Removes the values that say only how a request is made, at any depth. Free text stays, whatever its name.
pub fn remove_plumbing(arguments: &mut Value) {
    let is_word = |value: &Value| !value.is_object() && !value.is_array() && !value.as_str().is_some_and(is_free_text);
    match arguments {
        Value::Object(fields) => {
            fields.retain(|name, value| !(is_plumbing(name) && is_word(value)));
            fields.values_mut().for_each(remove_plumbing);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_plumbing),
        _ => {}
    }
}

/// Removes the context of a message, for one whose context names no earlier conversation.
pub fn remove_context(message: &mut Value) {
    if let Some(fields) = message.as_object_mut() {
        fields.retain(|name, _| !CONTEXT_FIELDS.contains(&name.as_str()));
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
    PLUMBING.contains(&name.as_str()) || PLUMBING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// A text and its parts, such as the segments of a URL, as far as they could identify something.
fn identifying_words(text: &str) -> impl Iterator<Item = &str> {
    let parts = text.split(|char: char| char.is_whitespace() || "/?&=:,;'\"()[]{}".contains(char));
    std::iter::once(text).chain(parts).map(|word| word.trim_end_matches('.')).filter(|word| {
        word.chars().count() >= MIN_WORD_CHARS
            && plain_number(word).is_none()
            && !COMMON_WORDS.iter().any(|common| common.eq_ignore_ascii_case(word))
    })
}

fn is_free_text(text: &str) -> bool {
    // Thai, Lao, Japanese and Chinese put no spaces between words.
    let is_unspaced = |char: &char| matches!(char, '\u{0e00}'..='\u{0eff}' | '\u{3000}'..='\u{9fff}');
    text.contains(char::is_whitespace) || text.chars().filter(is_unspaced).nth(MIN_UNSPACED_TEXT - 1).is_some()
}

/// A value of an identity argument, as it is compared.
fn by_words<'a>((path, leaf): (&'a String, &Leaf)) -> (&'a String, Leaf) {
    (path, if let Leaf::FreeText(_, words) = *leaf { Leaf::Value(words) } else { *leaf })
}

/// A free text without its punctuation and articles, which a model changes when it sends a title again.
fn main_words(text: &str) -> String {
    let is_article = |word: &str| ["a", "an", "the"].iter().any(|article| word.eq_ignore_ascii_case(article));
    let words = Vec::from_iter(text.split(|ch: char| !ch.is_alphanumeric()).filter(|word| !word.is_empty()));
    // In "plan A", the last word is no article.
    let kept = words.iter().enumerate().filter(|(at, word)| at + 1 == words.len() || !is_article(word));
    kept.map(|(_, word)| *word).collect::<Vec<&str>>().join(" ")
}

/// Hashes a value so that its spelling does not count: `"USD"` is `"usd"`, and `1000` is `"1,000.00"`.
fn hash(text: &str) -> u64 {
    let spelling = plain_number(text).unwrap_or_else(|| text.to_lowercase());
    u128::from_le_bytes(digest_of(&spelling).0) as u64
}

/// A decimal number without separators and needless zeros. Every other digit is kept, since it may be a long id.
fn plain_number(text: &str) -> Option<String> {
    let digits = text.replace(',', "");
    let (sign, digits) = digits.strip_prefix('-').map_or(("", &*digits), |rest| ("-", rest));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let is_number = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    is_number.then(|| format!("{sign}{}.{}", whole.trim_start_matches('0'), fraction.trim_end_matches('0')))
}
