//! The `proptest` strategies for a parser's input.
//!
//! Most inputs are a valid sample with a few edits, since random bytes rarely get past a parser's first check.
//! Shrinking removes edits, so a failure shows a sample with only the edits that matter.

use std::fmt;
use std::ops::Range;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::strategy::Union;
use serde_json::Value;

/// Text that one parser or another treats specially, separated by `|`.
const SPECIAL_TOKENS: &str = "\"|'|\\|{|}|[|]|{{|}}|:|,|=|.|*|-|/|$|${|%|#|@|?| |\t|\n|\r|\r\n|\n\n|\0|\x1b[2J|\u{9b}|\u{feff}|\u{202e}|\
                              é|İ|日本|👩‍👩‍👧|\u{301}|\u{fe0f}|\\u|\\ud800|NaN|-Infinity|null|0|-1|1e999|4294967296|18446744073709551616";
/// JSON values that a peer is not expected to send, separated by `|`.
const ODD_VALUES: &str = r#"null|true|0|-1|0.5|1e999|-1e999|9223372036854775807|18446744073709551616|""|"é\u001b日"|[]|[null]|[[]]|[{}]|{}|{"":{}}"#;
/// How deep in a JSON value an edit can be.
const MAX_EDIT_DEPTH: usize = 12;
const MAX_SHOWN_BYTES: usize = 2_000;

/// One test case.
pub struct Case {
    pub bytes: Vec<u8>,
    /// Seeds the property's other random choices.
    pub seed: u64,
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = &self.bytes[..self.bytes.len().min(MAX_SHOWN_BYTES)];
        write!(f, "b\"{}\" with seed {}", shown.escape_ascii(), self.seed)
    }
}

/// Generates random bytes, runs of special tokens, and edited samples.
pub fn cases<'a>(samples: &'a [&'a [u8]]) -> impl Strategy<Value = Case> + 'a {
    let bytes = prop_oneof![
        1 => vec(any::<u8>(), 0..200),
        1 => vec(special_token(), 0..24).prop_map(|tokens| tokens.concat().into_bytes()),
        6 => edited_samples(samples, EditLevel::Bytes),
        8 => edited_samples(samples, EditLevel::Json),
    ];
    (bytes, any::<u64>().no_shrink()).prop_map(|(bytes, seed)| Case { bytes, seed })
}

#[derive(Clone, Copy, PartialEq)]
enum EditLevel {
    Bytes,
    /// Edits keep a line valid JSON, so that the mistake gets past the syntax. Other lines get byte edits.
    Json,
}

fn edited_samples<'a>(samples: &'a [&'a [u8]], level: EditLevel) -> impl Strategy<Value = Vec<u8>> + 'a {
    Union::new(samples.iter().map(move |sample| {
        let max_edits = 3 + sample.len() / 1_000;
        vec((any::<Index>(), json_edit(), span(), byte_edit()), 1..=max_edits).prop_map(move |edits| {
            let mut bytes = sample.to_vec();
            for (donor, json_edit, span, byte_edit) in edits {
                let donor = *donor.get(samples);
                let is_edited = level == EditLevel::Json && json_edit.apply(&mut bytes, donor).is_some();
                if !is_edited {
                    byte_edit.apply(&mut bytes, span, donor);
                }
            }
            bytes
        })
    }))
}

fn one_of(choices: &'static str) -> impl Strategy<Value = &'static str> {
    select(choices.split('|').collect::<Vec<&str>>())
}

fn special_token() -> impl Strategy<Value = &'static str> {
    one_of(SPECIAL_TOKENS)
}

/// A short range within bytes of any length.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: Index,
    len: usize,
}

fn span() -> impl Strategy<Value = Span> {
    (any::<Index>(), 0..24_usize).prop_map(|(start, len)| Span { start, len })
}

impl Span {
    fn within(self, bytes: &[u8]) -> Range<usize> {
        let start = self.start.index(bytes.len() + 1);
        start..bytes.len().min(start + self.len)
    }
}

#[derive(Clone, Debug)]
enum ByteEdit {
    Insert(&'static str),
    Replace(&'static str),
    Delete,
    Truncate,
    InsertByte(u8),
    /// Inserts a part of another sample.
    InsertFromDonor(Span),
    InsertRepeated(&'static str, usize),
}

fn byte_edit() -> impl Strategy<Value = ByteEdit> {
    prop_oneof![
        5 => special_token().prop_map(ByteEdit::Insert),
        1 => special_token().prop_map(ByteEdit::Replace),
        2 => Just(ByteEdit::Delete),
        1 => Just(ByteEdit::Truncate),
        1 => any::<u8>().prop_map(ByteEdit::InsertByte),
        1 => span().prop_map(ByteEdit::InsertFromDonor),
        1 => (special_token(), 0..300_usize).prop_map(|(token, times)| ByteEdit::InsertRepeated(token, times)),
    ]
}

impl ByteEdit {
    fn apply(self, bytes: &mut Vec<u8>, span: Span, donor: &[u8]) {
        let range = span.within(bytes);
        let before = range.start..range.start;
        let (replaced, replacement) = match self {
            ByteEdit::Insert(token) => (before, token.into()),
            ByteEdit::Replace(token) => (range, token.into()),
            ByteEdit::Delete => (range, Vec::new()),
            ByteEdit::Truncate => (range.start..bytes.len(), Vec::new()),
            ByteEdit::InsertByte(byte) => (before, vec![byte]),
            ByteEdit::InsertFromDonor(part) => (before, donor[part.within(donor)].to_vec()),
            ByteEdit::InsertRepeated(token, times) => (before, token.repeat(times).into_bytes()),
        };
        bytes.splice(replaced, replacement);
    }
}

/// One value within one line of JSON.
#[derive(Clone, Debug)]
struct JsonLocation {
    /// Picks a byte, and so the line that contains it.
    byte: Index,
    /// The child to take at each level. The path ends at the first `None`, or at a value without children.
    path: Vec<Option<Index>>,
}

fn json_location() -> impl Strategy<Value = JsonLocation> {
    let path = vec(option::weighted(7.0 / 8.0, any::<Index>()), MAX_EDIT_DEPTH);
    (any::<Index>(), path).prop_map(|(byte, path)| JsonLocation { byte, path })
}

impl JsonLocation {
    /// Returns the line's value and its range, unless the line is not JSON.
    fn parse_line(&self, bytes: &[u8]) -> Option<(Value, Range<usize>)> {
        let at = self.byte.index(bytes.len() + 1);
        let start = memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1);
        let end = memchr::memchr(b'\n', &bytes[at..]).map_or(bytes.len(), |len| at + len);
        Some((serde_json::from_slice(&bytes[start..end]).ok()?, start..end))
    }

    fn value_in<'a>(&self, mut value: &'a mut Value) -> &'a mut Value {
        for child in self.path.iter().map_while(Option::as_ref) {
            let count = match value {
                Value::Array(items) => items.len(),
                Value::Object(fields) => fields.len(),
                _ => 0,
            };
            if count == 0 {
                break;
            }
            value = match value {
                Value::Array(items) => &mut items[child.index(count)],
                object => object.as_object_mut().unwrap().values_mut().nth(child.index(count)).unwrap(),
            };
        }
        value
    }
}

/// Replaces one JSON value with a value from another sample, or else with an odd one.
#[derive(Clone, Debug)]
struct JsonEdit {
    target: JsonLocation,
    from_donor: Option<JsonLocation>,
    odd_value: &'static str,
}

fn json_edit() -> impl Strategy<Value = JsonEdit> {
    (json_location(), option::of(json_location()), one_of(ODD_VALUES))
        .prop_map(|(target, from_donor, odd_value)| JsonEdit { target, from_donor, odd_value })
}

impl JsonEdit {
    /// Returns `None`, and changes nothing, if the line to edit is not JSON.
    fn apply(&self, bytes: &mut Vec<u8>, donor: &[u8]) -> Option<()> {
        let (mut value, line) = self.target.parse_line(bytes)?;
        let replacement = self.donated(donor).unwrap_or_else(|| serde_json::from_str(self.odd_value).unwrap());
        *self.target.value_in(&mut value) = replacement;
        bytes.splice(line, value.to_string().into_bytes());
        Some(())
    }

    fn donated(&self, donor: &[u8]) -> Option<Value> {
        let location = self.from_donor.as_ref()?;
        let (mut value, _) = location.parse_line(donor)?;
        Some(location.value_in(&mut value).take())
    }
}
