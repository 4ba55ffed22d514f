//! The filter language: `state:in_doubt peer:shop name:charge* flag:orphan took:>2s -text`.

use std::cmp::Ordering;
use std::str::FromStr;
use std::time::Duration;

use wildmatch::WildMatch;

use super::transcript::{AgentTranscript, message_text};
use crate::engine::{Call, Flag, State};
use crate::session::state::outline::EntryKind;
use crate::session::{CallRef, Session, Timeline};
use crate::util::text::{DurationError, nearest, parse_duration};

const FIELDS: [&str; 11] =
    ["state", "peer", "name", "flag", "took", "tries", "method", "contract", "key", "id", "session"];

#[derive(Debug, thiserror::Error)]
pub enum FilterError {
    #[error("`{0}` needs a value")]
    NoValue(String),
    #[error("`{field}:` is not a field; try `{nearest}:`, or put text in double quotes")]
    UnknownField { field: String, nearest: &'static str },
    #[error("`{value}` is not a {field}; they are {}", known.join(", "))]
    UnknownValue { field: &'static str, value: String, known: Vec<&'static str> },
    #[error("`{0}` is not a count")]
    NotACount(String),
    #[error(transparent)]
    Duration(#[from] DurationError),
}

/// Terms that must all hold. A term holds if one of its conditions does, or, when negated, if none does.
#[derive(Clone, Debug, Default)]
pub struct Filter(Vec<Term>);

#[derive(Clone, Debug)]
struct Term {
    is_negated: bool,
    choices: Vec<Condition>,
}

#[derive(Clone, Debug)]
enum Condition {
    State(State),
    Flag(Flag),
    Session(WildMatch),
    Glob(for<'a> fn(&'a Session, &'a Call) -> &'a str, WildMatch),
    Took(Bound<Duration>),
    Tries(Bound<usize>),
    Text(String),
}

/// A value, and the ways in which another may compare to it.
#[derive(Clone, Debug)]
struct Bound<T>(&'static [Ordering], T);

impl<T: Ord> Bound<T> {
    fn parse(text: &str, value: impl Fn(&str) -> Result<T, FilterError>) -> Result<Bound<T>, FilterError> {
        use Ordering::{Equal, Greater, Less};
        let signs: [(&str, &'static [Ordering]); 5] =
            [(">=", &[Greater, Equal]), ("<=", &[Less, Equal]), (">", &[Greater]), ("<", &[Less]), ("=", &[Equal])];
        let signed = signs.into_iter().find_map(|(sign, orders)| Some((orders, text.strip_prefix(sign)?)));
        let (orders, rest) = signed.unwrap_or((&[Equal], text));
        value(rest).map(|value| Bound(orders, value))
    }

    fn holds(&self, value: &T) -> bool {
        self.0.contains(&value.cmp(&self.1))
    }
}

impl FromStr for Filter {
    type Err = FilterError;

    fn from_str(text: &str) -> Result<Filter, FilterError> {
        let mut is_quoted = false;
        let words = text.split(|character: char| {
            is_quoted ^= character == '"';
            character.is_whitespace() && !is_quoted
        });
        words.filter(|word| !word.is_empty()).map(Term::parse).collect::<Result<_, FilterError>>().map(Filter)
    }
}

impl Term {
    fn parse(word: &str) -> Result<Term, FilterError> {
        let bare = word.strip_prefix('-').filter(|rest| !rest.is_empty());
        let is_negated = bare.is_some();
        let word = bare.unwrap_or(word);
        let is_field = |(field, value): &(&str, &str)| {
            !field.is_empty() && field.bytes().all(|byte| byte.is_ascii_alphabetic()) && !value.starts_with("//")
        };
        let (field, values) =
            word.split_once(':').filter(is_field).map_or((None, word), |(field, values)| (Some(field), values));
        let values: Vec<&str> = match values.strip_prefix('"') {
            Some(quoted) => vec![quoted.strip_suffix('"').unwrap_or(quoted)],
            None => values.split(',').filter(|value| !value.is_empty()).collect(),
        };
        if values.is_empty() {
            return Err(FilterError::NoValue(word.to_owned()));
        }
        let choices =
            values.into_iter().map(|value| Condition::parse(field, value)).collect::<Result<_, FilterError>>()?;
        Ok(Term { is_negated, choices })
    }
}

impl Condition {
    fn parse(field: Option<&str>, value: &str) -> Result<Condition, FilterError> {
        let glob = |pick, suffix: &str| {
            Ok(Condition::Glob(pick, WildMatch::new_case_insensitive(&format!("{value}{suffix}"))))
        };
        match field {
            None => Ok(Condition::Text(value.to_lowercase())),
            Some("state") => one_of("state", value, &State::ALL, State::name).map(Condition::State),
            Some("flag") => one_of("flag", value, &Flag::ALL, Flag::name).map(Condition::Flag),
            Some("peer") => glob(|_, call| &call.target.peer, ""),
            Some("name") => glob(|_, call| call.target.title(), ""),
            Some("method") => glob(|_, call| &call.target.method, ""),
            Some("contract") => glob(|_, call| call.contract().0.name(), ""),
            Some("key") => glob(|_, call| call.key.as_ref().map_or("", |key| key.as_str()), "*"),
            Some("id") => glob(|_, call| call.id.as_str(), "*"),
            Some("session") => Ok(Condition::Session(WildMatch::new_case_insensitive(&format!("{value}*")))),
            Some("took") => Bound::parse(value, |span| Ok(parse_duration(span)?)).map(Condition::Took),
            Some("tries") => {
                Bound::parse(value, |count| count.parse().map_err(|_| FilterError::NotACount(count.to_owned())))
                    .map(Condition::Tries)
            }
            Some(other) => Err(FilterError::UnknownField {
                field: other.to_owned(),
                nearest: nearest(other, FIELDS).unwrap_or_default(),
            }),
        }
    }

    fn passes(&self, session: &Session, call: &Call) -> bool {
        match self {
            Condition::State(state) => call.state() == *state,
            Condition::Flag(flag) => call.has(*flag),
            Condition::Session(glob) => glob.matches(session.id()),
            Condition::Glob(pick, glob) => glob.matches(pick(session, call)),
            Condition::Took(bound) => call.elapsed(session.now()).is_some_and(|took| bound.holds(&took)),
            Condition::Tries(bound) => bound.holds(&call.tries()),
            Condition::Text(needle) => {
                let has = |text: &str| text.to_lowercase().contains(needle);
                let key = call.key.as_ref().map_or("", |key| key.as_str());
                [&call.target.peer, call.target.title(), call.state().label()].into_iter().any(has)
                    || call.state().name() == needle
                    || Flag::ALL.into_iter().any(|flag| flag.name() == needle && call.has(flag))
                    || [call.id.as_str(), key].iter().any(|name| needle.len() >= 4 && name.starts_with(needle))
                    || session.payloads().arguments(call).is_ok_and(|(arguments, _)| has(&arguments))
                    || session
                        .payloads()
                        .answer(call)
                        .is_ok_and(|answer| answer.is_some_and(|answer| has(answer.json())))
                    || prompt_of(session, call).is_some_and(|prompt| has(&prompt))
            }
        }
    }
}

/// What the user had last asked a coding agent for, when that made a call.
fn prompt_of(session: &Session, call: &Call) -> Option<String> {
    session.state.agent.as_ref()?;
    let transcript = AgentTranscript::of(session);
    let entry = transcript.entry_of(session.state.call_index(call.id)?)?;
    let prompt = session.state.outline.prompt_before(entry)?;
    transcript.message(prompt).ok().flatten().map(message_text)
}

fn one_of<T: Copy>(field: &'static str, value: &str, all: &[T], name: fn(T) -> &'static str) -> Result<T, FilterError> {
    let wanted = value.to_lowercase().replace(['-', ' '], "_");
    all.iter().copied().find(|item| name(*item) == wanted).ok_or_else(|| FilterError::UnknownValue {
        field,
        value: value.to_owned(),
        known: all.iter().copied().map(name).collect(),
    })
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Like [`Filter::matches`]. A call that a transcript has too belongs to that session, and has its prompt.
    pub fn matches_in(&self, timeline: &Timeline, call_ref: CallRef) -> bool {
        let (session, call) = timeline.get(call_ref);
        let transcript =
            timeline.in_transcript(call_ref).filter(|other| *other != call_ref).map(|other| timeline.get(other));
        let passes = |condition: &Condition| match (condition, transcript) {
            (Condition::Session(glob), Some((transcript, _))) if glob.matches(transcript.id()) => true,
            (Condition::Text(needle), Some((transcript, asked)))
                if prompt_of(transcript, asked).is_some_and(|prompt| prompt.to_lowercase().contains(needle)) =>
            {
                true
            }
            _ => condition.passes(session, call),
        };
        self.0.iter().all(|term| term.choices.iter().any(passes) != term.is_negated)
    }

    /// Whether the filter asks only for words, and this text has them.
    pub fn matches_text(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        let has = |condition: &Condition| matches!(condition, Condition::Text(needle) if text.contains(needle));
        self.0.iter().all(|term| !term.is_negated && term.choices.iter().any(has))
    }

    /// Whether one of the calls of a timeline's first session matches, or what was said in it together with its heading.
    pub fn matches_session(&self, timeline: &Timeline, heading: &str) -> bool {
        let transcript = AgentTranscript::of(&timeline.sessions[0]);
        let said = transcript
            .walk()
            .filter(|entry| matches!(transcript.get(*entry).kind, EntryKind::Prompt | EntryKind::Text));
        let texts = said.filter_map(|entry| transcript.message(entry).ok().flatten()).map(message_text);
        self.matches_text(&Vec::from_iter(texts.chain([heading.to_owned()])).join("\n"))
            || timeline
                .order()
                .iter()
                .any(|call_ref| timeline.get(*call_ref).1.is_listed() && self.matches_in(timeline, *call_ref))
    }

    pub fn matches(&self, session: &Session, call: &Call) -> bool {
        self.0
            .iter()
            .all(|term| term.choices.iter().any(|condition| condition.passes(session, call)) != term.is_negated)
    }
}
