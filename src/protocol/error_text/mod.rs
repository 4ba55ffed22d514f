//! Reads the text of an error for what it says of the request behind it.
//!
//! A server often fails because its own request to some API got no reply, and that request may have taken effect. No
//! protocol has a field for this, so only the error's words show it. This is the one place that reads those words, for
//! the wire and for every import. `phrases` has them as data.

mod phrases;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::bytes::{Regex, RegexBuilder};
use serde_json::Value;

use crate::engine::{StatusMessage, TaskPhase};
use crate::util::text::excerpt;

/// The words that stand for any report of a lost reply.
pub const LOST_REPLY: &str = "its reply was lost";

/// How much is read at each end of a long text. A summary comes first, and a traceback ends with its error.
const WINDOW_BYTES: usize = 8 << 10;

static PATTERNS: LazyLock<Patterns> = LazyLock::new(Patterns::compile);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// A request may have been carried out, and its reply was lost.
    LostReply(Loss),
    /// A 429, or a 503 with `Retry-After`.
    RetryRequested,
    /// A request got another 4xx, or no connection could be made.
    Rejected,
    /// The text says none of these.
    Other,
}

/// How a reply was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Timeout,
    /// The requester stopped waiting, as it does when it implements a timeout with an abort signal.
    Abort,
    Connection,
    /// A 500, 502, 503 or 504.
    ServerError,
}

impl ErrorClass {
    pub fn is_lost_reply(self) -> bool {
        matches!(self, ErrorClass::LostReply(_))
    }
}

/// What one phrase shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sign {
    /// The wait for a response timed out, so the request had left.
    ReadTimeout,
    /// Something timed out, which may have been an attempt to connect.
    Timeout,
    Abort,
    BrokenConnection,
    /// A request failed, at a stage that is not named.
    FailedFetch,
    NotConnected,
    /// A 500, 502 or 504.
    ServerError,
    /// A 503.
    Unavailable,
    RetryAfter,
    /// A 429.
    RateLimit,
    /// Any other 4xx.
    ClientError,
    InvalidInput,
}

impl Sign {
    fn of_status(digits: &[u8]) -> Option<Sign> {
        match digits {
            // Cloudflare gives 520 and 524 in place of 502 and 504.
            b"500" | b"502" | b"504" | b"520" | b"524" => Some(Sign::ServerError),
            b"503" => Some(Sign::Unavailable),
            b"429" => Some(Sign::RateLimit),
            [b'4', ..] => Some(Sign::ClientError),
            _ => None,
        }
    }
}

pub fn classify(text: &str) -> ErrorClass {
    let whole = Findings::of(text).class();
    if !matches!(whole, ErrorClass::Rejected | ErrorClass::RetryRequested) {
        return whole;
    }
    // A server may list the errors of several attempts, and the rejection of one does not undo the loss of another.
    let window = window(text);
    let clauses = String::from_utf8_lossy(&window);
    clauses.split("; ").map(|clause| Findings::of(clause).class()).find(|class| class.is_lost_reply()).unwrap_or(whole)
}

/// The text to classify for a JSON-RPC error: its message, followed by its `data` if only that reports a lost reply.
///
/// The data may quote anything, so it can raise a doubt and never lifts one.
pub fn with_data<'a>(message: &'a str, data: &Value) -> Cow<'a, str> {
    if data.is_null() || classify(message).is_lost_reply() {
        return message.into();
    }
    // The label makes a bare 504 read as a status.
    let whole = format!("{message}\nerror: {data}");
    if classify(&whole).is_lost_reply() { whole.into() } else { message.into() }
}

/// Reads the message that comes with a task's status, unless it is empty.
pub fn status_message(phase: TaskPhase, text: &str) -> Option<StatusMessage> {
    let start = Some(excerpt(text)).filter(|start| !start.is_empty())?;
    Some(StatusMessage {
        text: start.into(),
        is_lost_reply: phase == TaskPhase::Failed && classify(text).is_lost_reply(),
    })
}

/// Whether a text ends with the words for a lost reply. A command's output may mention one anywhere before that.
pub fn ends_with_lost_reply(text: &str) -> bool {
    let findings = Findings::of(text);
    findings.signs.iter().any(|found| found.end >= findings.text_end && findings.loss(found).is_some())
}

/// Whether a text has words that an MCP client uses for a request of its own that got no response.
pub fn has_client_wording(text: &str) -> bool {
    PATTERNS.client_errors.is_match(&window(text))
}

/// Whether a text has words that an MCP client uses for a failure of its transport, whatever the cause.
pub fn has_transport_wording(text: &str) -> bool {
    PATTERNS.transport_errors.is_match(&window(text))
}

/// Fixed words that give the same verdict as this text, for a recording that may not hold the text itself.
pub fn stand_in(text: &str) -> Option<&'static str> {
    match classify(text) {
        ErrorClass::LostReply(_) if ends_with_lost_reply(text) => Some(LOST_REPLY),
        ErrorClass::LostReply(_) => Some("a reply was lost somewhere"),
        ErrorClass::RetryRequested => Some("too many requests"),
        ErrorClass::Rejected => Some("a request was rejected with a 4xx or not sent"),
        ErrorClass::Other => None,
    }
}

struct Finding {
    sign: Sign,
    start: usize,
    end: usize,
}

/// The signs in one text, in their order.
struct Findings {
    signs: Vec<Finding>,
    /// Where the text ends, without its final punctuation.
    text_end: usize,
    /// One bit for each sign that occurs.
    present: u16,
    /// Where the text first says that the request itself was wrong. What follows may quote that request.
    rejected_at: usize,
}

impl Findings {
    fn of(text: &str) -> Findings {
        let patterns = &*PATTERNS;
        let window = window(text);
        let without_urls = patterns.urls.replace_all(&window, phrases::URL_MARK.as_bytes());
        let text = patterns.mentions.replace_all(&without_urls, b" ");
        let phrases = patterns.signs.iter().flat_map(|(sign, pattern)| {
            pattern.find_iter(&text).map(|found| Finding { sign: *sign, start: found.start(), end: found.end() })
        });
        let statuses = patterns.statuses.captures_iter(&text).filter_map(|groups| {
            let digits = groups.iter().skip(1).flatten().next()?;
            Some(Finding { sign: Sign::of_status(digits.as_bytes())?, start: digits.start(), end: digits.end() })
        });
        let mut signs: Vec<Finding> = phrases.chain(statuses).collect();
        signs.sort_by_key(|found| found.start);
        let rejection = signs.iter().find(|found| matches!(found.sign, Sign::ClientError | Sign::InvalidInput));
        Findings {
            text_end: text.iter().rposition(u8::is_ascii_alphanumeric).map_or(0, |last| last + 1),
            present: signs.iter().fold(0, |bits, found| bits | 1 << found.sign as u16),
            rejected_at: rejection.map_or(usize::MAX, |found| found.start),
            signs,
        }
    }

    fn has_any(&self, signs: &[Sign]) -> bool {
        signs.iter().any(|sign| self.present & 1 << *sign as u16 != 0)
    }

    /// A loss outweighs the other classes, because a server may list the errors of several attempts.
    fn class(&self) -> ErrorClass {
        if let Some(loss) = self.signs.iter().find_map(|found| self.loss(found)) {
            ErrorClass::LostReply(loss)
        } else if self.has_any(&[Sign::RateLimit])
            || (self.has_any(&[Sign::Unavailable]) && self.has_any(&[Sign::RetryAfter]))
        {
            ErrorClass::RetryRequested
        } else if self.has_any(&[Sign::ClientError, Sign::NotConnected]) {
            ErrorClass::Rejected
        } else {
            ErrorClass::Other
        }
    }

    /// The loss that a sign shows, unless the rest of the text gives a more exact cause.
    fn loss(&self, found: &Finding) -> Option<Loss> {
        let (loss, overruled_by): (Loss, &[Sign]) = match found.sign {
            Sign::ReadTimeout => (Loss::Timeout, &[]),
            Sign::BrokenConnection => (Loss::Connection, &[]),
            Sign::ServerError => (Loss::ServerError, &[]),
            Sign::Unavailable => (Loss::ServerError, &[Sign::RetryAfter]),
            Sign::Timeout => (Loss::Timeout, &[Sign::NotConnected, Sign::ClientError]),
            Sign::Abort => (Loss::Abort, &[Sign::NotConnected, Sign::ClientError]),
            Sign::FailedFetch => {
                (Loss::Connection, &[Sign::NotConnected, Sign::ClientError, Sign::RateLimit, Sign::Unavailable])
            }
            Sign::NotConnected | Sign::RetryAfter | Sign::RateLimit | Sign::ClientError | Sign::InvalidInput => {
                return None;
            }
        };
        (found.start < self.rejected_at && !self.has_any(overruled_by)).then_some(loss)
    }
}

/// The text, or its two ends if it is long.
fn window(text: &str) -> Vec<u8> {
    let bytes = text.as_bytes();
    if bytes.len() <= 2 * WINDOW_BYTES {
        return bytes.to_vec();
    }
    [&bytes[..WINDOW_BYTES], b" ... ", &bytes[bytes.len() - WINDOW_BYTES..]].concat()
}

struct Patterns {
    urls: Regex,
    mentions: Regex,
    signs: Vec<(Sign, Regex)>,
    statuses: Regex,
    client_errors: Regex,
    transport_errors: Regex,
}

impl Patterns {
    fn compile() -> Patterns {
        Patterns {
            urls: any_of(&[phrases::URL]),
            mentions: any_of(phrases::MENTIONS),
            signs: phrases::SIGNS.iter().map(|(sign, phrases)| (*sign, any_of(phrases))).collect(),
            statuses: any_of(phrases::STATUSES),
            client_errors: any_of(phrases::CLIENT_ERRORS),
            transport_errors: any_of(phrases::TRANSPORT_ERRORS),
        }
    }
}

fn any_of(phrases: &[&str]) -> Regex {
    let alternatives: Vec<String> = phrases.iter().map(|phrase| format!("(?:{phrase})")).collect();
    let pattern =
        phrases::SHORTHANDS.iter().fold(alternatives.join("|"), |pattern, (name, value)| pattern.replace(name, value));
    let mut builder = RegexBuilder::new(&pattern);
    builder.unicode(false).case_insensitive(true).multi_line(true).build().expect("a built-in pattern is valid")
}
