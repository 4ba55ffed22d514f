//! The places in a read's result that an operator can point at: the items and values of JSON, and the lines of prose.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use serde_json::Value;
use serde_json_path::JsonPath;

use super::arguments::{Argument, CallArguments, words};
use super::error::Error;
use crate::config::rules::template::plain;
use crate::protocol::mcp::ToolResult;
use crate::util::json::parse_bounded;
use crate::util::text::{plural, truncate};

/// The most places that are listed, and the most columns that describe one.
const MAX_PLACES: usize = 50_000;
const MAX_SUMMARY_WIDTH: usize = 240;
/// The most members that describe an object.
const MAX_SUMMARY_MEMBERS: usize = 8;
/// How much an argument counts towards the likeliest place. One that the read was given may only be repeated back.
const NEW_ARGUMENT_WEIGHT: usize = 4;
const NEGATIONS: [&str; 5] = ["no", "not", "none", "nothing", "0"];
const BULLETS: [&str; 5] = ["-", "*", "+", "•", "|"];

/// One text or document of a result.
pub enum Part {
    Json(Value),
    Prose(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(String),
    Index(usize),
}

pub enum Location<'a> {
    Json { document: &'a Value, steps: Vec<Step> },
    Line { text: &'a str, range: Range<usize> },
}

pub struct Place {
    pub parent: Option<usize>,
    pub depth: usize,
    /// A member's name or an item's index. A line has none.
    pub label: String,
    /// The value on one line, which is safe to show.
    pub summary: String,
    pub has_children: bool,
    /// The paths of the call's arguments that the place holds, outside any list within it.
    pub arguments: BTreeSet<String>,
    /// The place is a line that reads as an item of a list.
    is_entry: bool,
    part: usize,
    position: Position,
}

enum Position {
    Step(Step),
    Line(Range<usize>),
}

/// The places in the order of the result, each after its parent.
#[derive(Default)]
pub struct Places {
    pub all: Vec<Place>,
    pub likeliest: Option<usize>,
    /// The result has more places than are listed.
    pub is_truncated: bool,
    parts: Vec<Part>,
    /// The paths of the call's arguments that the read was given.
    given: BTreeSet<String>,
}

impl Places {
    /// `given` are the paths of the call's arguments that the read was given.
    pub fn new(result: &ToolResult, call: &CallArguments, given: BTreeSet<String>) -> Places {
        let parts = parts(result);
        let mut lister = Lister { call, places: Places::default(), part: 0 };
        for (index, part) in parts.iter().enumerate() {
            lister.part = index;
            match part {
                Part::Json(document) => _ = lister.add_children(document, None, ["", ""]),
                Part::Prose(text) => lister.add_lines(text),
            }
        }
        let mut places = Places { parts, given, ..lister.places };
        let scores = (0..places.all.len()).rev().map(|index| (index, places.score(index)));
        places.likeliest =
            scores.filter(|(_, score)| *score > 0).max_by_key(|(_, score)| *score).map(|(index, _)| index);
        places
    }

    pub fn location(&self, index: usize) -> Location<'_> {
        let place = &self.all[index];
        match (&self.parts[place.part], &place.position) {
            (Part::Prose(text), Position::Line(range)) => Location::Line { text, range: range.clone() },
            (Part::Prose(text), Position::Step(_)) => Location::Line { text, range: 0..0 },
            (Part::Json(document), _) => {
                let step = |index: usize| match &self.all[index].position {
                    Position::Step(step) => Some(step.clone()),
                    Position::Line(_) => None,
                };
                let mut steps: Vec<Step> = self.ancestry(index).filter_map(step).collect();
                steps.reverse();
                Location::Json { document, steps }
            }
        }
    }

    /// The JSONPath of a place, unless it is a line.
    pub fn path(&self, index: usize) -> Option<String> {
        let Location::Json { steps, .. } = self.location(index) else { return None };
        Some(steps.iter().fold("$".to_owned(), |path, step| path + &step.selector()))
    }

    /// The place with a number, which counts from 1, or at a JSONPath.
    pub fn find(&self, name: &str) -> Result<usize, Error> {
        let missing = || Error::NoSuchPlace(name.to_owned());
        if let Ok(number) = name.parse::<usize>() {
            return number.checked_sub(1).filter(|index| *index < self.all.len()).ok_or_else(missing);
        }
        let path = JsonPath::parse(name).map_err(|_| missing())?;
        let documents =
            self.parts.iter().filter_map(|part| if let Part::Json(document) = part { Some(document) } else { None });
        let nodes: Vec<&Value> = documents.flat_map(|document| path.query(document).all()).collect();
        let node = match nodes[..] {
            [] => return Err(missing()),
            [node] => node,
            _ => return Err(Error::SeveralPlaces(name.to_owned())),
        };
        let is_node = |index: &usize| match self.location(*index) {
            Location::Json { document, steps } => std::ptr::eq(follow(document, &steps), node),
            Location::Line { .. } => false,
        };
        (0..self.all.len()).find(is_node).ok_or_else(missing)
    }

    /// Whether a place holds the same as a place in another result.
    pub fn holds_same(&self, index: usize, other: &Places, other_index: usize) -> bool {
        match (self.location(index), other.location(other_index)) {
            (Location::Json { document, steps }, Location::Json { document: other, steps: other_steps }) => {
                follow(document, &steps) == follow(other, &other_steps)
            }
            (Location::Line { text, range }, Location::Line { text: other, range: other_range }) => {
                text[range] == other[other_range]
            }
            _ => false,
        }
    }

    /// The places whose children are shown at first: all but the items of lists, and then the way to the likeliest.
    pub fn initially_open(&self) -> HashSet<usize> {
        let outside_items =
            (0..self.all.len()).filter(|index| self.all[*index].has_children && !self.is_in_item(*index));
        outside_items.chain(self.likeliest.into_iter().flat_map(|index| self.ancestry(index))).collect()
    }

    /// The places whose ancestors are all open.
    pub fn visible(&self, open: &HashSet<usize>) -> Vec<usize> {
        (0..self.all.len()).filter(|index| self.ancestry(*index).skip(1).all(|above| open.contains(&above))).collect()
    }

    /// A place, and then those that it is within.
    fn ancestry(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |index| self.all[*index].parent)
    }

    fn is_item(&self, index: usize) -> bool {
        matches!(self.all[index].position, Position::Step(Step::Index(_)))
    }

    fn is_in_item(&self, index: usize) -> bool {
        self.ancestry(index).any(|index| self.is_item(index))
    }

    /// How well a place fits the call. An item also has the arguments of the items that it is within.
    fn score(&self, index: usize) -> usize {
        let place = &self.all[index];
        let is_item = self.is_item(index);
        if place.arguments.is_empty() || (!is_item && self.is_in_item(index)) || self.is_echo(index) {
            return 0;
        }
        let items = self.ancestry(index).filter(|above| *above == index || self.is_item(*above));
        let held: BTreeSet<&String> = items.flat_map(|index| &self.all[index].arguments).collect();
        let new = held.iter().filter(|path| !self.is_given(path)).count();
        new * NEW_ARGUMENT_WEIGHT + held.len() - new
    }

    /// Whether a place is in no item of a list, and has only arguments that the read was given. A result with no match
    /// often repeats those: "No results for A-17".
    pub fn is_echo(&self, index: usize) -> bool {
        let place = &self.all[index];
        let is_listed = match place.position {
            Position::Step(_) => self.is_in_item(index),
            Position::Line(_) => place.is_entry,
        };
        !is_listed && !place.arguments.is_empty() && place.arguments.iter().all(|path| self.is_given(path))
    }

    /// Whether the read was given an argument, or a list or object that has it.
    fn is_given(&self, path: &str) -> bool {
        self.given.contains(path) || path.match_indices('.').any(|(end, _)| self.given.contains(&path[..end]))
    }
}

impl Place {
    /// The place on one line, which is safe to show.
    pub fn describe(&self) -> String {
        match &self.position {
            Position::Step(Step::Key(_)) => format!("{}: {}", self.label, self.summary),
            Position::Step(Step::Index(_)) => format!("{} {}", self.label, self.summary),
            Position::Line(_) => self.summary.clone(),
        }
    }
}

impl Step {
    /// The step in a JSONPath.
    pub fn selector(&self) -> String {
        let is_plain = |key: &str| {
            key.starts_with(|first: char| !first.is_ascii_digit())
                && key.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
        };
        match self {
            Step::Index(index) => format!("[{index}]"),
            Step::Key(key) if is_plain(key) => format!(".{key}"),
            Step::Key(key) => format!("[{}]", quote(key)),
        }
    }

    pub fn key(&self) -> Option<&str> {
        if let Step::Key(key) = self { Some(key) } else { None }
    }
}

/// A string in a JSONPath, with nothing in it that ends the string or begins a placeholder.
pub fn quote(text: &str) -> String {
    let escape = |character: char| match character {
        '\\' | '\'' | '"' | '{' | '}' | '$' | '\0'..='\x1f' => format!("\\u{:04X}", u32::from(character)),
        _ => character.to_string(),
    };
    format!("'{}'", text.chars().map(escape).collect::<String>())
}

/// The value that some steps lead to, or null.
pub fn follow<'a>(document: &'a Value, steps: &[Step]) -> &'a Value {
    steps.iter().fold(document, |value, step| match step {
        Step::Key(key) => &value[key],
        Step::Index(index) => &value[index],
    })
}

/// The parts of a result, each once. Many servers give the same content both as text and as structured content.
fn parts(result: &ToolResult) -> Vec<Part> {
    let texts = result.texts();
    let wraps_text = |value: &Value| {
        let members = value.as_object().filter(|members| members.len() == 1);
        members.and_then(|members| members.values().next()?.as_str()).is_some_and(|text| texts.contains(&text))
    };
    let structured = result.structured.as_ref().filter(|value| is_container(value) && !wraps_text(value));
    let is_repeated = |document: &Value| {
        let has = |value: &Value| value == document || value.as_array().is_some_and(|items| items.contains(document));
        structured.is_some_and(|whole| has(whole) || has(&whole["result"]))
    };
    let part = |text: &&str| match parse_bounded::<Value>(text) {
        Ok(document) if is_container(&document) => (!is_repeated(&document)).then_some(Part::Json(document)),
        _ => Some(Part::Prose((*text).to_owned())),
    };
    structured.cloned().map(Part::Json).into_iter().chain(texts.iter().take(MAX_PLACES).filter_map(part)).collect()
}

/// Whether text begins with a bullet, an item's number or an id. A bare number may be a count, as in "3 results".
fn begins_entry(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    let has_digit = first.contains(|character: char| character.is_ascii_digit());
    BULLETS.contains(&first) || (has_digit && first.parse::<u64>().is_err())
}

fn is_container(value: &Value) -> bool {
    value.is_array() || value.is_object()
}

struct Lister<'a> {
    call: &'a CallArguments,
    places: Places,
    /// The part that is being listed.
    part: usize,
}

impl Lister<'_> {
    /// Adds a place with nothing in it yet, if there is room.
    fn add(&mut self, parent: Option<usize>, label: String, position: Position) -> Option<usize> {
        let all = &mut self.places.all;
        if all.len() == MAX_PLACES {
            self.places.is_truncated = true;
            return None;
        }
        let depth = parent.map_or(0, |parent| all[parent].depth + 1);
        let (summary, arguments) = Default::default();
        all.push(Place {
            parent,
            depth,
            label,
            summary,
            has_children: false,
            arguments,
            is_entry: false,
            part: self.part,
            position,
        });
        Some(all.len() - 1)
    }

    fn add_lines(&mut self, text: &str) {
        let occurrences = self.call.occurrences(text);
        let mut start = 0;
        for line in text.split_inclusive('\n') {
            let range = start..start + line.trim_end().len();
            start += line.len();
            if range.is_empty() {
                continue;
            }
            let Some(index) = self.add(None, String::new(), Position::Line(range.clone())) else { return };
            let place = &mut self.places.all[index];
            place.summary = truncate(&text[range.clone()].replace('\t', " "), MAX_SUMMARY_WIDTH);
            let in_line = overlapping(&occurrences, &range);
            place.arguments = in_line.iter().map(|(_, argument)| argument.path.clone()).collect();
            let lead = in_line.first().and_then(|(first, _)| text.get(range.start..first.start)).unwrap_or_default();
            place.is_entry =
                begins_entry(lead) && !words(&place.summary).iter().any(|word| NEGATIONS.contains(&word.as_str()));
        }
    }

    /// `names` are the last two names on the way to the value. Returns the indices of the children.
    fn add_children(&mut self, value: &Value, parent: Option<usize>, names: [&str; 2]) -> Vec<usize> {
        match value {
            Value::Array(items) => {
                let add = |(index, item)| self.add_value(item, parent, Step::Index(index), names);
                items.iter().enumerate().map_while(add).collect()
            }
            Value::Object(members) => {
                let add = |(key, member): (&String, _)| {
                    self.add_value(member, parent, Step::Key(key.clone()), [names[1], key])
                };
                members.iter().map_while(add).collect()
            }
            _ => Vec::new(),
        }
    }

    fn add_value(&mut self, value: &Value, parent: Option<usize>, step: Step, names: [&str; 2]) -> Option<usize> {
        let label = truncate(&step.key().map_or_else(|| step.selector(), str::to_owned), MAX_SUMMARY_WIDTH);
        let keyed = step.key().and_then(|key| self.call.source_of(names[0], "", &key.into()));
        let mut arguments: BTreeSet<String> = keyed.iter().map(|argument| argument.path.clone()).collect();
        let index = self.add(parent, label, Position::Step(step))?;
        let children = self.add_children(value, Some(index), names);
        let summary = match value {
            Value::Array(items) => plural(items.len(), "item"),
            Value::Object(_) => {
                arguments.extend(children.iter().flat_map(|child| self.places.all[*child].arguments.clone()));
                self.describe_members(&children)
            }
            _ => {
                let held = match (self.call.source_of(names[0], names[1], value), value.as_str()) {
                    (Some(argument), _) => Vec::from_iter(argument.is_scalar().then_some(argument)),
                    (None, Some(text)) => {
                        self.call.occurrences(text).into_iter().map(|(_, argument)| argument).collect()
                    }
                    (None, None) => Vec::new(),
                };
                arguments.extend(held.into_iter().map(|argument| argument.path.clone()));
                truncate(&plain(value), MAX_SUMMARY_WIDTH)
            }
        };
        let place = &mut self.places.all[index];
        (place.summary, place.arguments, place.has_children) = (summary, arguments, !children.is_empty());
        Some(index)
    }

    /// An object's members on one line, beginning with those that hold the call's arguments.
    fn describe_members(&self, children: &[usize]) -> String {
        let mut members: Vec<&Place> = children.iter().map(|child| &self.places.all[*child]).collect();
        members.sort_by_key(|member| (member.arguments.is_empty(), member.has_children));
        let describe = |member: &&Place| format!("{}: {}", member.label, member.summary);
        let described: Vec<String> = members.iter().take(MAX_SUMMARY_MEMBERS).map(describe).collect();
        truncate(&format!("{{{}}}", described.join(", ")), MAX_SUMMARY_WIDTH)
    }
}

/// The occurrences that are in a range of their text, wholly or in part.
pub fn overlapping<'a, 'b>(
    occurrences: &'a [(Range<usize>, &'b Argument)],
    range: &Range<usize>,
) -> &'a [(Range<usize>, &'b Argument)] {
    let from = &occurrences[occurrences.partition_point(|(found, _)| found.end <= range.start)..];
    &from[..from.partition_point(|(found, _)| found.start < range.end)]
}
