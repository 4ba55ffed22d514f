//! The values that a session's calls can be searched by without reading its recording.

use std::borrow::Cow;
use std::collections::HashSet;

use crate::engine::{Call, Digest, Outcome};
use crate::session::Session;

/// Neither of these bytes occurs in UTF-8.
const FIELD_END: u8 = 0xfe;
const VALUE_END: u8 = 0xff;

/// A [`Field::Note`] of a session with a line that could not be read.
pub const DAMAGED: &str = "damaged";
/// A [`Field::Note`] of a send that was answered with a message, and not with a task.
pub const BARE_REPLY: &str = "bare_reply";

/// The order is that of the encoding, with the short fields first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Note,
    Session,
    State,
    /// Only the flags that show without any other call.
    Flag,
    Peer,
    Name,
    Method,
    Contract,
    Trace,
    /// A call's id, and that of any call that it compensates or that a refusal is about.
    Id,
    Key,
    /// See [`request_term`].
    Request,
}

const FIELDS: [Field; 12] = [
    Field::Note,
    Field::Session,
    Field::State,
    Field::Flag,
    Field::Peer,
    Field::Name,
    Field::Method,
    Field::Contract,
    Field::Trace,
    Field::Id,
    Field::Key,
    Field::Request,
];

impl Field {
    /// Whether one of a call's values of this field passes a test.
    pub fn any(self, session: &Session, call: &Call, test: impl Fn(&str) -> bool) -> bool {
        let mut has_passed = false;
        self.for_each_value(session, call, |value| has_passed |= test(&value));
        has_passed
    }

    /// Visits a call's values of this field.
    pub fn for_each_value<'a>(self, session: &'a Session, call: &'a Call, mut visit: impl FnMut(Cow<'a, str>)) {
        match self {
            Field::Note if is_bare_reply(call) => visit(BARE_REPLY.into()),
            Field::Note => {}
            Field::Session => visit(session.id().into()),
            Field::State => visit(call.state().name().into()),
            Field::Flag => {
                for flag in call.flags() {
                    visit(flag.name().into());
                }
            }
            Field::Peer => visit((&*call.target.peer).into()),
            Field::Name => visit(call.target.title().into()),
            Field::Method => visit((&*call.target.method).into()),
            Field::Contract => visit(call.contract().0.name().into()),
            Field::Trace => {
                if let Some(trace) = call.trace {
                    visit(trace.to_string().into());
                }
            }
            Field::Id => {
                visit(call.id.as_str().into());
                if let Some(undone) = call.compensates() {
                    visit(undone.to_string().into());
                }
            }
            Field::Key => visit(call.key.as_ref().map_or("", |key| key.as_str()).into()),
            Field::Request => visit(request_term(call.request).into()),
        }
    }
}

/// Enough of a fingerprint to tell it from nearly every other.
pub fn request_term(request: Digest) -> String {
    let [a, b, c, d, ..] = request.0;
    format!("{:08x}", u32::from_be_bytes([a, b, c, d]))
}

pub fn is_bare_reply(call: &Call) -> bool {
    call.is_send() && call.attempts.iter().any(|attempt| attempt.result() == Some(&Outcome::Success))
}

/// The values of each [`Field`] among some calls.
#[derive(Clone, Copy)]
pub struct Terms<'a>(pub &'a [u8]);

impl Terms<'_> {
    /// The bytes of a session's terms.
    pub fn encode(session: &Session) -> Vec<u8> {
        let mut bytes = Vec::new();
        for field in FIELDS {
            let mut values: HashSet<Cow<'_, str>> = HashSet::new();
            for call in session.calls().iter() {
                field.for_each_value(session, call, |value| _ = values.insert(value));
            }
            if field == Field::Note && session.damage().next().is_some() {
                values.insert(DAMAGED.into());
            }
            if field == Field::Id {
                let refused = session.state.refused_requests().iter();
                values.extend(refused.map(|request| request.refusal.about.as_str().into()));
            }
            for value in values {
                bytes.extend(value.as_bytes());
                bytes.push(VALUE_END);
            }
            bytes.push(FIELD_END);
        }
        bytes
    }

    /// Whether a field has a value that passes a test.
    pub fn any(self, field: Field, test: impl Fn(&str) -> bool) -> bool {
        let values = pieces(self.0, FIELD_END).nth(field as usize).unwrap_or_default();
        pieces(values, VALUE_END).any(|value| str::from_utf8(value).is_ok_and(&test))
    }

    pub fn has(self, field: Field, value: &str) -> bool {
        self.any(field, |other| other == value)
    }
}

/// The parts of `bytes` that each end with `end`.
fn pieces(mut bytes: &[u8], end: u8) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (piece, rest) = bytes.split_at(memchr::memchr(end, bytes)?);
        bytes = &rest[1..];
        Some(piece)
    })
}
