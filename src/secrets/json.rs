//! Walks JSON token by token, and says how each string and number is to be searched.
//!
//! Verdicts are derived from the masked recording. So the words and ids of a protocol are never masked for being equal
//! to somebody's password, or a peer could hide a call by choosing `tools/call` as one.

use std::borrow::Cow;
use std::ops::Range;

use super::names::{Name, Sensitivity};
use super::{Level, Scope};
use crate::util::json;

/// Deeper than this, a value has the context of its ancestor at this depth.
const MAX_DEPTH: usize = 128;
/// The fields of a message that hold what a user or a tool wrote.
const CONTENT: [&str; 9] =
    ["arguments", "args", "structuredContent", "data", "metadata", "input", "responses", "inputResponses", "json"];
/// The fields of a record that hold content, and those that hold part of a message.
const RECORD_CONTENT: [&str; 4] = ["json", "args", "responses", "content"];
const RECORD_MESSAGE: [&str; 7] = ["result", "error", "meta", "headers", "command", "breakpoints", "told"];
/// The fields of a record that hold a sentence or an address, which may quote a peer.
const RECORD_TEXT: [&str; 8] = ["text", "reason", "problem", "failed", "says", "detail", "url", "subject"];
/// The fields of a schema whose own fields are named for the fields that they describe.
const SCHEMA: [&str; 5] = ["properties", "patternProperties", "$defs", "definitions", "securitySchemes"];
/// The last words of the fields that hold a protocol's own vocabulary.
const VOCABULARY: [&str; 11] =
    ["jsonrpc", "method", "state", "status", "role", "kind", "type", "action", "mode", "version", "support"];
/// The fields of a `delta` that hold a piece of what an LLM streams.
const PIECES: [&str; 7] =
    ["text", "content", "arguments", "partial_json", "thinking", "reasoning", "reasoning_content"];
const MAX_VOCABULARY_BYTES: usize = 40;
/// The fields that say what a secret beside them is.
const LABELS: [&str; 7] = ["name", "id", "type", "at", "url", "status", "description"];

/// How a string or a number is searched.
pub enum Treatment<'a> {
    Keep,
    /// An id or a cursor. Only a credential that a peer was reached with is masked in it.
    Opaque,
    Text,
    /// A few characters of the text or the arguments that an LLM streams.
    Piece,
    /// The value has a secret's name.
    Named(Cow<'a, str>, Sensitivity),
}

/// One object or list that is open.
#[derive(Clone)]
struct Context<'a> {
    scope: Scope,
    /// The field that it is the value of. An item of a list has the list's.
    name: Cow<'a, str>,
    /// The field whose value comes next.
    member: Option<Cow<'a, str>>,
    /// The name that makes everything in it a secret.
    secret: Option<(Cow<'a, str>, Sensitivity)>,
    /// The secret's name that an earlier sibling gave, as in `{"name": "Cookie", "value": …}` and `["--password", …]`.
    label: Option<(Cow<'a, str>, Sensitivity)>,
    /// The position of its field `value`, which a later label may make a secret.
    value: Option<Range<usize>>,
    is_delta: bool,
}

/// Calls `each` with the position, the text and the treatment of each string and number in valid JSON.
/// A string's position includes its quotes.
pub fn walk<'a>(text: &'a str, scope: Scope, level: &Level, mut each: impl FnMut(Range<usize>, &str, Treatment<'a>)) {
    let mut context =
        Context { scope, name: "".into(), member: None, secret: None, label: None, value: None, is_delta: false };
    let mut outer = Vec::new();
    let mut depth = 0_usize;
    let mut tokens = json::tokens(text).map(|range| range.start as usize..range.end as usize).peekable();
    while let Some(range) = tokens.next() {
        let token = &text[range.clone()];
        match token {
            "{" | "[" => {
                depth += 1;
                if depth <= MAX_DEPTH {
                    let inner = context.enter(token == "[", level);
                    outer.push(std::mem::replace(&mut context, inner));
                }
            }
            "}" | "]" => {
                if depth <= MAX_DEPTH
                    && let Some(parent) = outer.pop()
                {
                    context = parent;
                }
                depth = depth.saturating_sub(1);
            }
            "," | ":" | "true" | "false" | "null" => {}
            _ => {
                let value = unescape(token);
                if tokens.peek().is_some_and(|next| &text[next.clone()] == ":") {
                    each(range, &value, context.treat_member_name(&value));
                    context.member = Some(value);
                } else {
                    each(range.clone(), &value, context.treat_value(&value, level));
                    context.note_label(value, level);
                    if context.member.as_ref().is_some_and(|member| member.eq_ignore_ascii_case("value")) {
                        context.value = context.label.is_none().then_some(range);
                    } else if let Some((name, sensitivity)) = context.label.clone()
                        && let Some(earlier) = context.value.take()
                    {
                        each(earlier.clone(), &unescape(&text[earlier]), Treatment::Named(name, sensitivity));
                    }
                }
            }
        }
    }
}

impl<'a> Context<'a> {
    fn member(&self) -> &Cow<'a, str> {
        self.member.as_ref().unwrap_or(&self.name)
    }

    fn enter(&self, is_list: bool, level: &Level) -> Context<'a> {
        let name = self.member().clone();
        let scope = match self.scope {
            Scope::Record if RECORD_CONTENT.contains(&&*name) => Scope::Content,
            Scope::Record if RECORD_MESSAGE.contains(&&*name) => Scope::Message,
            Scope::Message if CONTENT.contains(&&*name) => Scope::Content,
            same => same,
        };
        let is_delta = self.is_delta || (self.scope == Scope::Message && name == "delta");
        let is_field_of_schema = SCHEMA.contains(&&*self.name) && matches!(level, Level::Recording);
        let covers_all = matches!(level, Level::Export(_)) || is_list || Name::new(&name).holds_secrets();
        let own = if self.scope == Scope::Content && covers_all && !is_field_of_schema {
            level.sensitivity(&name).map(|sensitivity| (name.clone(), sensitivity))
        } else {
            None
        };
        Context { scope, name, member: None, secret: self.secret.clone().or(own), label: None, value: None, is_delta }
    }

    fn treat_member_name(&self, name: &str) -> Treatment<'a> {
        match self.scope {
            Scope::Content => Treatment::Text,
            Scope::Message if name.contains(|c: char| c.is_ascii_digit()) => Treatment::Opaque,
            Scope::Message | Scope::Record => Treatment::Keep,
        }
    }

    fn treat_value(&self, value: &str, level: &Level) -> Treatment<'a> {
        let member = self.member();
        if self.scope == Scope::Record {
            return treat_in_record(member, value);
        }
        if self.is_delta && PIECES.contains(&&**member) {
            return Treatment::Piece;
        }
        if member == "value"
            && let Some(sensitivity) = level.sensitivity(&self.name)
        {
            return Treatment::Named(self.name.clone(), sensitivity);
        }
        let name = Name::new(member);
        if name.is_execution_key() {
            return Treatment::Keep;
        }
        if let Some(sensitivity) = self.member.as_ref().and_then(|member| level.sensitivity(member)) {
            let is_page_token = member == "token" && Name::new(&self.name).is_paging();
            return if is_page_token { Treatment::Opaque } else { Treatment::Named(member.clone(), sensitivity) };
        }
        if name.is_cursor() {
            return Treatment::Opaque;
        }
        let is_labelled =
            self.member.as_ref().map_or(!value.starts_with("--"), |member| member.eq_ignore_ascii_case("value"));
        let is_label = self.member.is_some() && matches!(level, Level::Recording) && name.last_word_is(&LABELS);
        let inherited = self.secret.as_ref().filter(|_| !is_label);
        if let Some((name, sensitivity)) = self.label.as_ref().filter(|_| is_labelled).or(inherited) {
            return Treatment::Named(name.clone(), *sensitivity);
        }
        if self.scope == Scope::Content {
            return Treatment::Text;
        }
        let is_tool_name =
            member == "name" && ["params", "tools"].contains(&&*self.name) && !value.contains([':', ' ']);
        if name.last_word_is(&["id"]) || member == "requestState" {
            Treatment::Opaque
        } else if is_tool_name || (name.last_word_is(&VOCABULARY) && is_vocabulary(value)) {
            Treatment::Keep
        } else {
            Treatment::Text
        }
    }

    fn note_label(&mut self, value: Cow<'a, str>, level: &Level) {
        let is_label = match &self.member {
            Some(member) if member.eq_ignore_ascii_case("name") || member.eq_ignore_ascii_case("key") => true,
            Some(_) => return,
            None if value.starts_with("--") => !value.contains(['=', ' ']),
            // Headers are often a list of pairs.
            None => ["authorization", "cookie", "x-api-key"].iter().any(|header| value.eq_ignore_ascii_case(header)),
        };
        let sensitivity = level.sensitivity(&value).filter(|_| is_label && self.scope != Scope::Record);
        self.label = sensitivity.map(|sensitivity| (value, sensitivity));
    }
}

/// Apart from its sentences and its content, a record holds only our own ids, fingerprints and words.
fn treat_in_record<'a>(member: &str, value: &str) -> Treatment<'a> {
    if RECORD_TEXT.contains(&member) || value.contains(' ') || (member == "name" && value.contains(':')) {
        Treatment::Text
    } else if ["task", "id", "source_id", "parent"].contains(&member) {
        Treatment::Opaque
    } else {
        Treatment::Keep
    }
}

/// Whether a value is a word such as `tools/call` or `TASK_STATE_WORKING`, or a version.
fn is_vocabulary(value: &str) -> bool {
    let is_word = value.bytes().all(|byte| byte.is_ascii_alphabetic() || b"_-/".contains(&byte));
    let is_version = value.bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
    value.len() <= MAX_VOCABULARY_BYTES && (is_word || is_version)
}

/// The text of a number, or of a string with its escapes decoded.
fn unescape(token: &str) -> Cow<'_, str> {
    let Some(mut rest) = token.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) else { return token.into() };
    if !rest.contains('\\') {
        return rest.into();
    }
    let mut text = String::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest.as_bytes()) {
        let (decoded, length) = escape(&rest[at..]);
        text.push_str(&rest[..at]);
        text.push(decoded);
        rest = &rest[at + length..];
    }
    (text + rest).into()
}

/// The character that the escape at the start of valid JSON text stands for, and the length of that escape.
/// Serde cannot be used here, because it refuses half a surrogate pair and does not say where a character came from.
fn escape(text: &str) -> (char, usize) {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    if let Some(first) = unit(0) {
        return match char::decode_utf16([first].into_iter().chain(unit(6))).next() {
            Some(Ok(decoded)) => (decoded, 6 * decoded.len_utf16()),
            _ => (char::REPLACEMENT_CHARACTER, 6),
        };
    }
    let decoded = match text.as_bytes().get(1) {
        Some(b'b') => '\u{8}',
        Some(b'f') => '\u{c}',
        Some(b'n') => '\n',
        Some(b'r') => '\r',
        Some(b't') => '\t',
        Some(byte @ (b'"' | b'\\' | b'/')) => char::from(*byte),
        _ => return ('\\', 1),
    };
    (decoded, 2)
}

/// Translates offsets in a string's decoded text to offsets in its token. They have to be given in order.
pub struct Offsets<'a> {
    token: &'a str,
    in_token: usize,
    in_text: usize,
}

impl<'a> Offsets<'a> {
    pub fn new(token: &'a str) -> Offsets<'a> {
        Offsets { token, in_token: 1, in_text: 0 }
    }

    pub fn in_token(&mut self, offset: usize) -> usize {
        while self.in_text < offset {
            let ahead = &self.token.as_bytes()[self.in_token..self.in_token + offset - self.in_text];
            let (in_token, in_text) = match memchr::memchr(b'\\', ahead) {
                Some(0) => {
                    let (decoded, length) = escape(&self.token[self.in_token..]);
                    (length, decoded.len_utf8())
                }
                plain => (plain.unwrap_or(ahead.len()), plain.unwrap_or(ahead.len())),
            };
            self.in_token += in_token;
            self.in_text += in_text;
        }
        self.in_token
    }
}
