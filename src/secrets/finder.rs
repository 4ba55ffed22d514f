//! Finds the secrets in a frame, a record or a sentence, and remembers them for their repeats.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use regex::Regex;
use serde::de::IgnoredAny;
use wildmatch::WildMatch;

use super::json::{self, Offsets, Treatment};
use super::known::Known;
use super::names::{self, Name, Sensitivity};
use super::recent::Recent;
use super::stream::Stream;
use super::{Found, Kind, Secrets, mask, merge, redact, text};

/// How deeply JSON inside strings is read as JSON. Below that it is searched as text.
const MAX_NESTING: u8 = 4;
/// How much is remembered of the keys and names that must not be masked.
const MAX_KEPT_BYTES: usize = 1 << 20;
/// A shorter number under a secret's name is a count or a flag.
const MIN_NUMBER_BYTES: usize = 3;

/// The user's own rules for an export.
#[derive(Clone, Debug, Default)]
pub struct MaskRules {
    /// Globs for the names of fields and variables.
    pub names: Vec<WildMatch>,
    pub patterns: Vec<Regex>,
}

/// How sure a finder has to be.
#[derive(Clone)]
pub enum Level {
    /// Later processes cannot read what a recording has masked, so source code and short words are left alone.
    Recording,
    /// An export leaves the machine and loses nothing, so whatever may be a secret is masked.
    Export(MaskRules),
}

impl Level {
    pub(super) fn sensitivity(&self, name: &str) -> Option<Sensitivity> {
        match self {
            Level::Export(rules) if rules.names.iter().any(|glob| glob.matches(name)) => Some(Sensitivity::Certain),
            _ => Name::new(name).sensitivity(),
        }
    }

    /// Whether a value is a secret, given what its name says.
    pub(super) fn accepts(&self, sensitivity: Sensitivity, value: &str) -> bool {
        !text::is_placeholder(value)
            && (matches!(self, Level::Export(_)) || text::could_be_credential(value, sensitivity))
    }
}

/// The kind of JSON that is searched, which decides the fields that may be masked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// One of a recording's own records.
    Record,
    /// A message of some protocol.
    Message,
    /// What a user or a tool wrote, such as arguments.
    Content,
}

pub struct Finder {
    level: Level,
    known: Known,
    /// Keys and names, which are read back to be sent and looked up.
    kept: Recent<()>,
    key_arguments: HashSet<String>,
    has_given_up: bool,
    stream: Stream,
}

/// One pass over some text.
struct Search<'a> {
    finder: &'a Finder,
    /// The names and values that it found in any other way than as a repeat.
    learned: Vec<(Box<str>, String)>,
    /// How many more secrets it may find before it stops.
    allowance: usize,
    /// The pieces of a streamed text that it has come across.
    streamed: String,
}

impl Finder {
    /// A search for a recording gives up after finding this many, which no real frame comes near.
    pub const MAX_SECRETS: usize = 200_000;

    pub fn new(level: Level) -> Finder {
        let kept = Recent::new(MAX_KEPT_BYTES);
        Finder {
            level,
            known: Known::default(),
            kept,
            key_arguments: HashSet::new(),
            has_given_up: false,
            stream: Stream::default(),
        }
    }

    /// Whether the latest search reached [`Finder::MAX_SECRETS`], and so may have missed some.
    pub fn has_given_up(&self) -> bool {
        self.has_given_up
    }

    /// Finds a peer's configured credentials from now on. They are never forgotten.
    pub fn add_credentials(&mut self, secrets: &Secrets) {
        for (name, value) in secrets.iter() {
            for spelling in spellings(value) {
                self.known.add(name, &spelling, Kind::Credential);
                self.known.pin(&spelling);
            }
        }
    }

    /// Finds the credentials of a tapped request from now on, until newer secrets need their room.
    pub fn add_request_credentials(&mut self, secrets: &Secrets) {
        for (name, value) in secrets.iter() {
            for spelling in spellings(value) {
                self.known.add(name, &spelling, Kind::Credential);
            }
        }
    }

    /// Says that the searches of one record are over, so that a streamed text can go on from it.
    pub fn end_record(&mut self) {
        self.stream.advance();
    }

    /// Never masks a string that is exactly this.
    pub fn keep(&mut self, value: &str) {
        self.kept.insert(value.as_bytes(), (), 0);
    }

    /// Never masks the argument with this name, which carries a call's key.
    pub fn keep_argument(&mut self, name: &str) {
        self.key_arguments.insert(name.to_owned());
    }

    /// A quick test, which is true of any bytes that hold a secret and of few others.
    pub fn may_find(&self, bytes: &[u8]) -> bool {
        str::from_utf8(bytes).map_or(true, |text| self.may_find_in(text))
    }

    fn may_find_in(&self, text: &str) -> bool {
        let escapes = || memchr::memchr_iter(b'\\', text.as_bytes()).map(|at| &text.as_bytes()[at + 1..]);
        // Every trigger is in ASCII.
        let may_hide_trigger = |escape: &[u8]| matches!(escape, [b'/', ..] | [b'u', b'0', b'0', b'0'..=b'7', ..]);
        matches!(self.level, Level::Export(_))
            || text::has_trigger(text)
            || self.known.find(text, Kind::Content).next().is_some()
            || escapes().any(|escape| self.known.has_escapable || may_hide_trigger(escape))
    }

    /// The secrets in JSON, in a block of server-sent events, or in any other text, in order.
    ///
    /// Replacing them leaves JSON valid. Our own masks are never among them.
    pub fn find(&mut self, bytes: &[u8], scope: Scope) -> Vec<Found> {
        self.has_given_up = false;
        if !self.may_find(bytes) {
            return Vec::new();
        }
        let text = as_text(bytes);
        let (mut found, learned) = self.search(&text, scope);
        let mut has_learned = false;
        for (name, value) in learned {
            for spelling in spellings(&value) {
                has_learned |= self.known.add(names::label(&name), &spelling, Kind::Content);
            }
        }
        // A repeat may come before the position that gives a secret away.
        if has_learned {
            found = self.search(&text, scope).0;
        }
        mask::around_ours(&text, found)
    }

    fn search(&mut self, text: &str, scope: Scope) -> (Vec<Found>, Vec<(Box<str>, String)>) {
        let allowance = if matches!(self.level, Level::Recording) { Finder::MAX_SECRETS } else { usize::MAX };
        let mut search = Search { finder: self, learned: Vec::new(), allowance, streamed: String::new() };
        let found = match split_event(text) {
            Some((data, other_fields)) => merge([search.json(&data, scope, 0), search.text(&other_fields)].concat()),
            None => search.any(text, scope, 0),
        };
        let Search { learned, allowance, streamed, .. } = search;
        self.stream.latest = streamed;
        self.has_given_up = allowance == 0;
        (found, learned)
    }
}

impl Search<'_> {
    fn any(&mut self, text: &str, scope: Scope, nesting: u8) -> Vec<Found> {
        let is_string = nesting == 0 && text.starts_with('"') && serde_json::from_str::<IgnoredAny>(text).is_ok();
        if is_string || (nesting <= MAX_NESTING && is_json(text)) {
            self.json(text, scope, nesting)
        } else {
            self.text(text)
        }
    }

    fn json(&mut self, text: &str, scope: Scope, nesting: u8) -> Vec<Found> {
        let mut found = Vec::new();
        json::walk(text, scope, &self.finder.level, |range, value, treatment| {
            if self.allowance == 0 || self.finder.kept.get(value.as_bytes()).is_some() {
                return;
            }
            let token = &text[range.clone()];
            if !token.starts_with('"') {
                let name = self.name_of_number(value, treatment);
                found.extend(name.map(|name| Found { number_depth: Some(nesting), ..Found::content(range, &name) }));
                return;
            }
            let mut offsets = Offsets::new(token);
            for secret in self.string(value, treatment, nesting) {
                let start = range.start + offsets.in_token(secret.range.start);
                let end = range.start + offsets.in_token(secret.range.end);
                found.push(Found { range: start..end, ..secret });
            }
        });
        merge(found)
    }

    /// The name by which a number is a secret, if it is one.
    fn name_of_number(&mut self, number: &str, treatment: Treatment<'_>) -> Option<String> {
        let name = match (&self.finder.level, treatment) {
            (Level::Recording, Treatment::Named(name, Sensitivity::Certain)) if number.len() >= MIN_NUMBER_BYTES => {
                name
            }
            (Level::Export(_), Treatment::Named(name, _)) => name,
            (Level::Export(rules), _) if rules.patterns.iter().any(|pattern| pattern.is_match(number)) => "".into(),
            _ => return None,
        };
        self.spend(1);
        self.learn(&name, number);
        Some(name.into_owned())
    }

    fn string(&mut self, value: &str, treatment: Treatment<'_>, nesting: u8) -> Vec<Found> {
        let finder = self.finder;
        match treatment {
            Treatment::Keep => Vec::new(),
            Treatment::Piece => {
                self.streamed.push_str(value);
                let unfinished = finder.stream.find(value, &finder.known);
                merge([unfinished, self.any(value, Scope::Content, nesting + 1)].concat())
            }
            Treatment::Opaque if is_json(value) => self.any(value, Scope::Content, nesting + 1),
            Treatment::Opaque => self.repeats(value, Kind::Credential),
            Treatment::Named(name, _) if finder.key_arguments.contains(&*name) => Vec::new(),
            Treatment::Named(name, sensitivity) if finder.level.accepts(sensitivity, value) => {
                let secret =
                    if matches!(finder.level, Level::Recording) { redact::without_scheme(value) } else { value };
                self.spend(1);
                self.learn(&name, secret);
                let mut found = vec![Found::content(value.len() - secret.len()..value.len(), &name)];
                // A password in a URL is repeated by itself, and a credential makes the whole value one.
                found.extend(self.text(value));
                merge(found)
            }
            Treatment::Named(..) | Treatment::Text if finder.may_find_in(value) => {
                self.any(value, Scope::Content, nesting + 1)
            }
            Treatment::Named(..) | Treatment::Text => Vec::new(),
        }
    }

    fn text(&mut self, text: &str) -> Vec<Found> {
        let mut found = text::find(text, &self.finder.level, self.allowance);
        self.spend(found.len());
        found.retain(|secret| self.finder.kept.get(text[secret.range.clone()].as_bytes()).is_none());
        for secret in &found {
            self.learn(&secret.name, &text[secret.range.clone()]);
        }
        if let Level::Export(rules) = &self.finder.level {
            let guesses = text::find_for_export(text, &rules.patterns).into_iter();
            found.extend(guesses.filter(|guess| !self.is_within_kept(text, &guess.range)));
        }
        let repeats = self.repeats(text, Kind::Content);
        // A search for repeats skips what it has found, and a credential may be within that.
        if repeats.iter().any(|repeat| repeat.kind == Kind::Content) {
            found.extend(self.repeats(text, Kind::Credential));
        }
        found.extend(repeats);
        merge(found)
    }

    /// Whether some text is part of a key or an id that is kept. An export keeps only those of one call.
    fn is_within_kept(&self, text: &str, range: &Range<usize>) -> bool {
        let mut kept = self.finder.kept.keys().filter_map(|kept| str::from_utf8(kept).ok());
        kept.any(|kept| kept.contains(&text[range.clone()]) && text.contains(kept))
    }

    fn repeats(&mut self, text: &str, least: Kind) -> Vec<Found> {
        let mut found: Vec<Found> = self.finder.known.find(text, least).take(self.allowance).collect();
        self.spend(found.len());
        found.reverse();
        found
    }

    fn learn(&mut self, name: &str, value: &str) {
        let is_word = value.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_worth_it = match self.finder.level {
            Level::Recording => text::is_distinctive(value),
            // In "invalid token: expired", the word is no secret wherever else it stands.
            Level::Export(_) => !is_word || Name::new(name).sensitivity() != Some(Sensitivity::Likely),
        };
        if is_worth_it && self.allowance > 0 && !mask::holds_ours(value) {
            self.learned.push((name.into(), value.to_owned()));
        }
    }

    fn spend(&mut self, count: usize) {
        self.allowance = self.allowance.saturating_sub(count);
    }
}

/// A value as it is, and as a URL would hold it or a URL's parser would give it.
fn spellings(value: &str) -> Vec<Cow<'_, str>> {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    let mut spellings =
        vec![value.into(), utf8_percent_encode(value, RESERVED).into(), percent_decode_str(value).decode_utf8_lossy()];
    spellings.dedup();
    spellings
}

fn is_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// The bytes with a `?` for each that is not UTF-8, so that every offset still holds.
fn as_text(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => {
            bytes.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect()
        }
    }
}

/// Splits a server-sent event whose data is JSON into that JSON and the rest. Each has spaces where the other was,
/// so that every offset still holds.
fn split_event(text: &str) -> Option<(String, String)> {
    if !["data:", "event:", "id:", "retry:", ":", "\n", "\r"].iter().any(|start| text.starts_with(start)) {
        return None;
    }
    let mut data = String::with_capacity(text.len());
    let mut other_fields = String::new();
    for line in text.split_inclusive(['\n', '\r']) {
        let value = line.strip_prefix("data:").unwrap_or_default();
        if value.is_empty() && !line.trim().is_empty() {
            other_fields.extend([&" ".repeat(data.len() - other_fields.len()), line]);
        }
        data.extend([&" ".repeat(line.len() - value.len()), value]);
    }
    is_json(&data).then_some((data, other_fields))
}
