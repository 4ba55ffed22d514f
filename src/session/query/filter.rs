//! The filter language: `state:in_doubt peer:shop name:charge* flag:orphan took:>2s -text`.

use std::cmp::Ordering;
use std::str::FromStr;
use std::time::Duration;

use wildmatch::WildMatch;

use super::terms::{Field, Terms};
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
    Id(WildMatch),
    /// A field of which each call has one value.
    Glob(Field, WildMatch),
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
    /// A field in which every call that this term holds for has a value that the term [accepts](Term::accepts).
    fn field(&self) -> Option<Field> {
        let field = self.choices.first()?.field()?;
        // A call with no flag has no value to show for it.
        let is_decisive = !(self.is_negated && field == Field::Flag);
        (is_decisive && self.choices.iter().all(|choice| choice.field() == Some(field))).then_some(field)
    }

    fn accepts(&self, value: &str) -> bool {
        self.choices.iter().any(|choice| choice.accepts(value)) != self.is_negated
    }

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
        let pattern = |suffix: &str| WildMatch::new_case_insensitive(&format!("{value}{suffix}"));
        let glob = |field| Ok(Condition::Glob(field, pattern("")));
        match field {
            None => Ok(Condition::Text(value.to_lowercase())),
            Some("state") => one_of("state", value, &State::ALL, State::name).map(Condition::State),
            Some("flag") => one_of("flag", value, &Flag::ALL, Flag::name).map(Condition::Flag),
            Some("peer") => glob(Field::Peer),
            Some("name") => glob(Field::Name),
            Some("method") => glob(Field::Method),
            Some("contract") => glob(Field::Contract),
            Some("key") => Ok(Condition::Glob(Field::Key, pattern("*"))),
            Some("id") => Ok(Condition::Id(pattern("*"))),
            Some("session") => Ok(Condition::Session(pattern("*"))),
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

    /// The field that shows whether a call can pass, if there is one.
    fn field(&self) -> Option<Field> {
        match self {
            Condition::State(_) => Some(Field::State),
            // These depend on other calls, which may be in other sessions.
            Condition::Flag(Flag::MaybeDuplicate | Flag::Loop | Flag::Repeat) => None,
            Condition::Flag(_) => Some(Field::Flag),
            Condition::Session(_) => Some(Field::Session),
            Condition::Id(_) => Some(Field::Id),
            Condition::Glob(field, _) => Some(*field),
            Condition::Took(_) | Condition::Tries(_) | Condition::Text(_) => None,
        }
    }

    /// Whether a call with this value of the condition's [field](Condition::field) can pass.
    fn accepts(&self, value: &str) -> bool {
        match self {
            Condition::State(state) => state.name() == value,
            Condition::Flag(flag) => flag.name() == value,
            Condition::Session(glob) | Condition::Id(glob) | Condition::Glob(_, glob) => glob.matches(value),
            Condition::Took(_) | Condition::Tries(_) | Condition::Text(_) => true,
        }
    }

    fn passes(&self, session: &Session, call: &Call) -> bool {
        match self {
            Condition::State(state) => call.state() == *state,
            Condition::Flag(flag) => call.has(*flag),
            Condition::Session(glob) => glob.matches(session.id()),
            Condition::Id(glob) => glob.matches(call.id.as_str()),
            Condition::Glob(field, glob) => field.any(session, call, |value| glob.matches(value)),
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

    /// Whether a session's [`Terms`] can show that none of its calls matches.
    pub fn is_selective(&self) -> bool {
        self.0.iter().any(|term| term.field().is_some())
    }

    /// False only if no call with these terms can match, in any timeline.
    pub fn may_match_among(&self, terms: Terms<'_>) -> bool {
        self.0.iter().all(|term| term.field().is_none_or(|field| terms.any(field, |value| term.accepts(value))))
    }

    /// False only if this call cannot match, in any timeline.
    pub fn may_match(&self, session: &Session, call: &Call) -> bool {
        let may_hold = |term: &Term, field: Field| field.any(session, call, |value| term.accepts(value));
        self.0.iter().all(|term| term.field().is_none_or(|field| may_hold(term, field)))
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
