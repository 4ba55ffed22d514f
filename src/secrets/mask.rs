//! The masks that stand for secrets, and the values that this process can put back.
//!
//! A mask is `[secret:NAME:TAG]`, where the tag is a keyed hash of the value. Anyone can write such text, so text alone
//! never makes a mask ours. In a recording, each record lists the [`Positions`] of its masks. In memory, our masks are
//! *marked* with a random number that never leaves this process, so they stay ours however the text is cut and joined.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use memchr::memmem;
use serde_json::Value;

use super::recent::Recent;
use super::{Found, Kind};

/// How every mask begins.
pub const PREFIX: &str = "[secret:";
/// What an export has in place of a secret.
pub const EXPORTED: &str = "[masked]";
const EXPORTED_NAME: &str = "masked";
/// Ends the tag of a JSON number, which has been given quotes.
const NUMBER_SUFFIX: &str = "#";
const TAG_DIGITS: usize = 16;
/// No mask is longer, apart from its prefix.
const MAX_BYTES: usize = 128;
/// The limit on the masked values that are remembered, which leaves room for the largest frame.
const MAX_VALUE_BYTES: usize = 160 << 20;

/// Which occurrences of [`PREFIX`] in some text are our masks, counted from 0.
pub type Positions = Vec<u32>;

/// What a reader is given where a recording has one of our masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reveal {
    /// The mask, as it is recorded.
    Nothing,
    /// For a screen or an LLM: the value if it is a call's own content and is remembered, and otherwise the mask.
    Content,
    /// For sending: the value if it is remembered, and otherwise a marked mask, which [`first_ours`] finds.
    Everything,
    /// For copying into another record: a marked mask.
    MarkedMasks,
}

static MARKED_PREFIX: LazyLock<String> = LazyLock::new(|| format!("{PREFIX}{}", uuid::Uuid::new_v4().simple()));

/// The value behind each tag.
type Values = Recent<(Box<[u8]>, Kind)>;

/// The TUI reads on one thread what the runtime has masked on another, so the process shares one set of values.
fn values() -> MutexGuard<'static, Values> {
    static VALUES: LazyLock<Mutex<Values>> = LazyLock::new(|| Mutex::new(Recent::new(MAX_VALUE_BYTES)));
    VALUES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Remembers a value with its keyed hash in hex, so that its masks can be restored. Returns its tag.
pub fn remember<'a>(hash: &'a str, value: &[u8], kind: Kind) -> &'a str {
    let tag = &hash[..TAG_DIGITS];
    let mut values = values();
    match values.touch(tag.as_bytes()) {
        Some((_, known)) => *known = kind.max(*known),
        None => _ = values.insert(tag.as_bytes(), (value.into(), kind), value.len()),
    }
    tag
}

/// The marked mask of a secret.
pub fn marked(secret: &Found, tag: &str) -> String {
    let suffix = if secret.number_depth.is_some() { NUMBER_SUFFIX } else { "" };
    format!("{}{}:{tag}{suffix}]", *MARKED_PREFIX, secret.name)
}

/// Marks the masks at these positions. Format 1 and other tools' traces list none, and there any text that looks like a
/// mask may be one. Such text is marked without a tag, so it is neither restored nor sent.
pub fn mark(bytes: &[u8], positions: Option<&[u32]>) -> Vec<u8> {
    let mut marked = Vec::with_capacity(bytes.len());
    let mut done = 0;
    for (position, start) in (0..).zip(memmem::find_iter(bytes, PREFIX)) {
        let Some(inside) = inside(&bytes[start + PREFIX.len()..]) else { continue };
        let inside = match positions {
            Some(positions) if positions.binary_search(&position).is_err() => continue,
            Some(_) => Cow::Borrowed(inside),
            None => inside.replace(':', ".").into(),
        };
        marked.extend_from_slice(&bytes[done..start]);
        marked.extend_from_slice(MARKED_PREFIX.as_bytes());
        marked.extend_from_slice(inside.as_bytes());
        done = start + PREFIX.len() + inside.len();
    }
    marked.extend_from_slice(&bytes[done..]);
    marked
}

/// Takes the marks off our masks, and says where those are.
pub fn unmark(bytes: &[u8]) -> (Vec<u8>, Positions) {
    let mut plain = Vec::with_capacity(bytes.len());
    let mut positions = Positions::new();
    let mut done = 0;
    for (position, start) in (0..).zip(memmem::find_iter(bytes, PREFIX)) {
        if bytes[start..].starts_with(MARKED_PREFIX.as_bytes()) {
            plain.extend_from_slice(&bytes[done..start + PREFIX.len()]);
            done = start + MARKED_PREFIX.len();
            positions.push(position);
        }
    }
    plain.extend_from_slice(&bytes[done..]);
    (plain, positions)
}

/// Text as it is recorded, with no mark on any mask.
pub fn unmarked(text: &str) -> String {
    text.replace(&*MARKED_PREFIX, PREFIX)
}

/// Replaces the marked masks as `reveal` says.
pub fn reveal(bytes: &[u8], reveal: Reveal) -> Vec<u8> {
    let most = match reveal {
        Reveal::Nothing => return unmark(bytes).0,
        Reveal::MarkedMasks => return bytes.to_vec(),
        Reveal::Content => Kind::Content,
        Reveal::Everything => Kind::Credential,
    };
    let mut revealed = Vec::with_capacity(bytes.len());
    let mut done = 0;
    for (mut range, inside) in ours(bytes) {
        let Some((_, tag)) = inside.split_once(':') else { continue };
        let values = values();
        let known = values.get(tag.trim_end_matches(NUMBER_SUFFIX).as_bytes());
        let Some((value, _)) = known.filter(|(_, kind)| *kind <= most) else { continue };
        if tag.ends_with(NUMBER_SUFFIX) {
            let quote = bytes[range.end..].iter().take_while(|byte| **byte == b'\\').count() + 1;
            range = range.start.saturating_sub(quote).max(done)..bytes.len().min(range.end + quote);
        }
        revealed.extend_from_slice(&bytes[done..range.start.max(done)]);
        revealed.extend_from_slice(value);
        done = range.end;
    }
    revealed.extend_from_slice(&bytes[done..]);
    if reveal == Reveal::Content { unmark(&revealed).0 } else { revealed }
}

/// Like [`reveal`], for text.
pub fn reveal_text(text: &str, what: Reveal) -> String {
    String::from_utf8_lossy(&reveal(text.as_bytes(), what)).into_owned()
}

/// Whether text has a marked mask in it. In text that was read with [`Reveal::Everything`], that value is gone.
pub fn holds_ours(text: &str) -> bool {
    text.contains(&*MARKED_PREFIX)
}

/// The first marked mask in some text, without its tag, for an error to name.
pub fn first_ours(text: &str) -> Option<String> {
    let (_, inside) = ours(text.as_bytes()).next()?;
    Some(format!("{PREFIX}{}]", inside.split(':').next().unwrap_or_default()))
}

/// Text for a peer or its LLM, with words in place of each marked mask.
pub fn describe_ours(text: &str) -> String {
    let masks: Vec<Found> = ours(text.as_bytes()).map(|(range, _)| Found::content(range, "")).collect();
    super::replace_in_text(text, &masks, |_, _| "(a secret that was not kept)".into())
}

/// Marks the masks that an operator has left in an edit of `original`, which was read with [`Reveal::MarkedMasks`].
pub fn mark_as_in(edit: &str, original: &str) -> String {
    let own: HashSet<&str> = ours(original.as_bytes()).map(|(_, inside)| inside).collect();
    let is_own = |range: &Range<usize>| own.contains(&edit[range.start + PREFIX.len()..range.end - 1]);
    let masks: Vec<Found> = lookalikes(edit).filter(is_own).map(|range| Found::content(range, "")).collect();
    let marked = super::replace_in_text(edit, &masks, |_, mask| {
        MARKED_PREFIX.clone() + &String::from_utf8_lossy(&mask[PREFIX.len()..])
    });
    if own.contains(EXPORTED_NAME) { mark_exported(&marked) } else { marked }
}

/// Marks each `[masked]` in what was read from an export, so that it is not taken for a value.
pub fn mark_exported(text: &str) -> String {
    text.replace(EXPORTED, &format!("{}{EXPORTED_NAME}]", *MARKED_PREFIX))
}

/// Cuts the marked masks out of some secrets, since to mask a mask again would lose its value.
pub(super) fn around_ours(text: &str, found: Vec<Found>) -> Vec<Found> {
    if found.is_empty() || !holds_ours(text) {
        return found;
    }
    let masks: Vec<Range<usize>> = ours(text.as_bytes()).map(|(range, _)| range).collect();
    let mut parts = Vec::new();
    for secret in found {
        let mut start = secret.range.start;
        let overlapping = masks[masks.partition_point(|mask| mask.end <= start)..].iter();
        for mask in overlapping.take_while(|mask| mask.start < secret.range.end) {
            parts.push(Found { range: start..mask.start, ..secret.clone() });
            start = mask.end;
        }
        parts.push(Found { range: start..secret.range.end, ..secret });
    }
    parts.retain(|part| !part.range.is_empty());
    parts
}

/// The positions in some text that look like masks, whoever wrote them.
pub fn lookalikes(text: &str) -> impl Iterator<Item = Range<usize>> {
    text.match_indices(PREFIX).filter_map(|(start, _)| {
        let inside = inside(&text.as_bytes()[start + PREFIX.len()..])?;
        Some(start..start + PREFIX.len() + inside.len() + 1)
    })
}

/// Whether text quotes the mask of a value that this process has masked.
pub fn quotes_known_mask(text: &str) -> bool {
    let mut tags = lookalikes(text).filter_map(|range| text[range].split(':').nth(2)?.get(..TAG_DIGITS));
    tags.any(|tag| values().get(tag.as_bytes()).is_some())
}

/// Whether a recorded string could have been this string or number before it was masked.
pub fn could_stand_for_value(recorded: &str, value: &Value) -> bool {
    match value {
        Value::String(text) => could_stand_for(recorded, text),
        Value::Number(_) => lookalikes(recorded).next() == Some(0..recorded.len()),
        _ => false,
    }
}

fn could_stand_for(recorded: &str, other: &str) -> bool {
    let mut masks = lookalikes(recorded);
    let Some(first) = masks.next() else { return recorded == other };
    let Some(mut rest) = other.strip_prefix(&recorded[..first.start]) else { return false };
    let mut done = first.end;
    for mask in masks {
        let Some((_, after)) = rest.split_once(&recorded[done..mask.start]) else { return false };
        rest = after;
        done = mask.end;
    }
    rest.ends_with(&recorded[done..])
}

/// Each marked mask's position, and its name and tag.
fn ours(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, &str)> {
    memmem::find_iter(bytes, MARKED_PREFIX.as_bytes()).filter_map(|start| {
        let inside = inside(&bytes[start + MARKED_PREFIX.len()..])?;
        Some((start..start + MARKED_PREFIX.len() + inside.len() + 1, inside))
    })
}

/// The text between a mask's prefix and its closing bracket, given the bytes after that prefix.
pub(super) fn inside(bytes: &[u8]) -> Option<&str> {
    let is_allowed = |byte: &&u8| byte.is_ascii_alphanumeric() || b"_-.:#".contains(byte);
    let length = bytes.iter().take(MAX_BYTES).take_while(is_allowed).count();
    str::from_utf8(&bytes[..length]).ok().filter(|_| bytes.get(length) == Some(&b']'))
}
