//! The values in a call's arguments that a rule can name, and where they occur in other data.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use serde_json::Value;

use super::literal::holds_secret;
use crate::config::rules::template::plain;
use crate::util::schema;

/// The most values that are taken from one call, the least nested first, and the depth at which they end.
const MAX_ARGUMENTS: usize = 128;
const MAX_DEPTH: usize = 8;
/// The most occurrences of one value that are sought in one text.
const MAX_OCCURRENCES: usize = 1_000;

/// One value in a call's arguments, at any depth.
#[derive(Debug, PartialEq)]
pub struct Argument {
    /// The dotted path that follows `args.` in a placeholder.
    pub path: String,
    /// The words of the last name in the path.
    pub words: Words,
    pub value: Value,
    /// The tool's schema lists the few values that it can have.
    is_choice: bool,
}

pub struct CallArguments {
    pub whole: Value,
    pub all: Vec<Argument>,
}

/// The words of a name, in lower case and without a plural's ending.
pub type Words = BTreeSet<String>;

pub fn words(name: &str) -> Words {
    let mut spaced = String::new();
    let mut follows_lower = false;
    for character in name.chars() {
        if character.is_uppercase() && follows_lower {
            spaced.push(' ');
        }
        follows_lower = character.is_lowercase();
        spaced.extend(character.to_lowercase());
    }
    let singular = |word: &str| match (word.strip_suffix("ies"), word.strip_suffix('s')) {
        (Some(stem), _) => format!("{stem}y"),
        (None, Some(stem)) if stem.len() > 1 => stem.to_owned(),
        _ => word.to_owned(),
    };
    spaced.split(|character: char| !character.is_alphanumeric()).filter(|word| !word.is_empty()).map(singular).collect()
}

impl Argument {
    pub fn placeholder(&self) -> String {
        format!("{{{{args.{}}}}}", self.path)
    }

    pub fn is_scalar(&self) -> bool {
        self.value.is_string() || self.value.is_number()
    }

    /// Whether the value says which call this is. Many calls share a flag, or a choice such as `open`.
    pub fn identifies(&self) -> bool {
        !self.value.is_boolean() && !self.is_choice
    }

    /// Whether an equal value under any name is unlikely to be a coincidence.
    fn is_distinctive(&self) -> bool {
        match &self.value {
            Value::String(text) => text.chars().nth(2).is_some(),
            Value::Number(number) => number.as_str().len() >= 4,
            Value::Bool(_) | Value::Null => false,
            Value::Array(_) | Value::Object(_) => true,
        }
    }

    /// Whether `name`, in a list, object or tool called `owner`, means this argument, as `id` in `orders` means `order_id`.
    fn is_named(&self, owner: &str, name: &str) -> bool {
        let name = words(name);
        let is_part = name.iter().any(|word| word != "id") && name.is_subset(&self.words);
        is_part || self.words.is_subset(&(&name | &words(owner)))
    }
}

impl CallArguments {
    /// `key` is the call's execution key. No rule uses that, because a rule with the key counts as `unique`.
    pub fn new(whole: Value, schema: &Value, key: Option<&str>) -> CallArguments {
        let fields = schema::fields(schema);
        let is_choice = |path: &str| fields.iter().any(|field| field.name == path && !field.kind.choices.is_empty());
        let mut all = Vec::new();
        let mut pending = VecDeque::from([(Vec::<String>::new(), String::new(), &whole)]);
        while let Some((steps, name, value)) = pending.pop_front() {
            let children: Vec<(String, String, &Value)> = match value {
                Value::Object(members) => {
                    let named = members.iter().filter(|(name, _)| is_nameable(name)).take(MAX_ARGUMENTS);
                    named.map(|(name, value)| (name.clone(), name.clone(), value)).collect()
                }
                Value::Array(items) => {
                    let numbered = items.iter().enumerate().take(MAX_ARGUMENTS);
                    numbered.map(|(index, item)| (index.to_string(), name.clone(), item)).collect()
                }
                _ => Vec::new(),
            };
            for (step, name, value) in children {
                if all.len() + pending.len() >= 2 * MAX_ARGUMENTS || steps.len() == MAX_DEPTH {
                    break;
                }
                pending.push_back(([&steps[..], &[step]].concat(), name, value));
            }
            let is_key = key.is_some() && value.as_str() == key;
            if !steps.is_empty() && !is_blank(value) && !is_key && !holds_secret(&plain(value)) {
                let path = steps.join(".");
                all.push(Argument { is_choice: is_choice(&path), path, words: words(&name), value: value.clone() });
            }
            if all.len() == MAX_ARGUMENTS {
                break;
            }
        }
        CallArguments { whole, all }
    }

    /// The argument that a value came from. A short value counts only under a name like the argument's.
    pub fn source_of(&self, owner: &str, name: &str, value: &Value) -> Option<&Argument> {
        let mut equal = self.all.iter().filter(|argument| argument.value == *value);
        equal
            .clone()
            .find(|argument| argument.is_named(owner, name))
            .or_else(|| equal.find(|argument| argument.is_distinctive()))
    }

    /// The argument that a value given to a read came from. The operator may have typed a number, such as a limit, so
    /// one of any length counts only under a name like the argument's.
    pub fn source_of_input(&self, owner: &str, name: &str, value: &Value) -> Option<&Argument> {
        self.source_of(owner, name, value).filter(|argument| !value.is_number() || argument.is_named(owner, name))
    }

    /// Where the arguments occur in a text as whole words, in order and without overlaps. A short value counts only
    /// after its own name, as in `amount: 40`.
    pub fn occurrences(&self, text: &str) -> Vec<(Range<usize>, &Argument)> {
        let mut found = Vec::new();
        for argument in self.all.iter().filter(|argument| argument.is_scalar()) {
            let needle = match &argument.value {
                Value::Number(number) => number.as_str(),
                value => value.as_str().unwrap_or_default(),
            };
            let ranges = text.match_indices(needle).take(MAX_OCCURRENCES).map(|(start, _)| start..start + needle.len());
            let counts = |range: &Range<usize>| {
                let is_whole = is_word_boundary(text, range.start) && is_word_boundary(text, range.end);
                is_whole && (argument.is_distinctive() || !argument.words.is_disjoint(&word_before(text, range.start)))
            };
            found.extend(ranges.filter(counts).map(|range| (range, argument)));
        }
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        found.dedup_by(|next, kept| next.0.start < kept.0.end);
        found
    }
}

/// Whether a name can be a step of a placeholder.
fn is_nameable(name: &str) -> bool {
    let is_plain = |character: char| character.is_alphanumeric() || "_-".contains(character);
    name != "_meta" && name.chars().all(is_plain) && name.chars().any(char::is_alphanumeric)
}

pub fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.trim().is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn is_word_boundary(text: &str, at: usize) -> bool {
    let is_in_word = |character: char| character.is_alphanumeric() || "_-".contains(character);
    !(text[..at].ends_with(is_in_word) && text[at..].starts_with(is_in_word))
}

fn word_before(text: &str, at: usize) -> Words {
    const MAX_BYTES: usize = 40;
    let before = &text[text.ceil_char_boundary(at.saturating_sub(MAX_BYTES))..at];
    words(
        before.rsplit(|character: char| !character.is_alphanumeric()).find(|word| !word.is_empty()).unwrap_or_default(),
    )
}
