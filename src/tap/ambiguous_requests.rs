//! Finds requests that a server could read differently than the guard does.
//!
//! Parsers disagree. Go matches field names in any case, some keep the first of two equal fields
//! and some the last, Python reads UTF-16 and ends a line at a carriage return, and Express matches
//! paths in any case. So the guard forwards a request that may be a write only if it has one reading.

use std::borrow::Cow;
use std::fmt;

use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap};
use memchr::memmem;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::protocol::a2a::Op;
use crate::protocol::{jsonrpc, mcp};
use crate::util::text::BYTE_ORDER_MARK;

/// The JSON-RPC methods that start work at an A2A peer, in every version.
const SEND_METHODS: [&str; 6] =
    ["SendMessage", "SendStreamingMessage", "message/send", "message/stream", "tasks/send", "tasks/sendSubscribe"];
/// The ends of the paths that do the same, in HTTP+JSON and in gRPC over HTTP/1.1.
const SEND_PATHS: [&str; 4] =
    ["/message:send", "/message:stream", "a2aservice/sendmessage", "a2aservice/sendstreamingmessage"];
/// The charsets in which ASCII text has the same bytes as in UTF-8, in the form that `normalize` gives.
const ASCII_CHARSETS: [&str; 6] = ["utf8", "usascii", "ascii", "iso88591", "latin1", "windows1252"];

pub const AMBIGUOUS: &str = "a member that says what to run is given twice, or in another case";
pub const UNRECOGNIZED_SEND: &str = "it may be an A2A send, in a form that the guard cannot take; \
    use the exact method or path of A2A 1.0 or 0.3, and no MCP headers";

/// Some fields of a JSON object.
pub struct Fields<'a, const N: usize> {
    pub values: [Option<&'a RawValue>; N],
    /// Whether one of them is given twice, or under a name that only a lenient parser would match.
    pub is_ambiguous: bool,
}

impl<'a, const N: usize> Fields<'a, N> {
    /// Reads the fields with these lower-case names. Returns `None` unless the text is exactly one object.
    pub fn read(text: &'a str, names: [&'static str; N]) -> Option<Self> {
        let mut parser = serde_json::Deserializer::from_str(text);
        let fields = parser.deserialize_map(FieldsVisitor(names)).ok()?;
        parser.end().ok()?;
        Some(fields)
    }
}

struct FieldsVisitor<const N: usize>([&'static str; N]);

impl<'a, const N: usize> Visitor<'a> for FieldsVisitor<N> {
    type Value = Fields<'a, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        #[derive(serde::Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut fields = Fields { values: [None; N], is_ambiguous: false };
        while let Some((Name(name), value)) = map.next_entry::<Name<'a>, &'a RawValue>()? {
            if let Some(index) = self.0.iter().position(|wanted| *wanted == name) {
                fields.is_ambiguous |= fields.values[index].replace(value).is_some();
            } else {
                fields.is_ambiguous |= self.0.iter().any(|wanted| is_like(&name, wanted));
            }
        }
        Ok(fields)
    }
}

/// A name as the most lenient parsers compare it: in any case, without separators, and up to a NUL.
fn normalize(name: &str) -> impl Iterator<Item = char> {
    let characters = name.trim().chars().take_while(|character| *character != '\0');
    // Going through upper case folds the long s and the dotless i, as Go and Java do.
    characters
        .filter(|character| !matches!(character, '_' | '-'))
        .flat_map(char::to_uppercase)
        .flat_map(char::to_lowercase)
}

pub fn is_like(name: &str, wanted: &str) -> bool {
    normalize(name).eq(normalize(wanted))
}

pub fn is_like_a_send(method: &str) -> bool {
    SEND_METHODS.iter().any(|send| is_like(method, send))
}

/// Whether a server could route this path to a send.
pub fn is_like_a_send_path(path: &str) -> bool {
    let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let path = path.trim_end_matches('/');
    // Java's servers ignore the parameters that follow a semicolon in a segment.
    let without_parameters = path.rsplit_once(';').map_or(path, |(before, _)| before).trim_end_matches('/');
    SEND_PATHS.iter().any(|send| path.ends_with(send) || without_parameters.ends_with(send))
}

/// Whether a request starts a run in ACP, which a guard cannot take.
pub fn is_acp_run(path: &str, body: &[u8]) -> bool {
    path.trim_end_matches('/').to_lowercase().ends_with("/runs") && mentions(body, ["agent_name"])
}

/// The text of a message without what parsers skip before it.
pub fn trim(text: &str) -> &str {
    text.trim_start_matches(|character: char| character == BYTE_ORDER_MARK || character.is_whitespace())
}

/// Whether any parser could find the method of a tool call or a send in these bytes.
pub fn mentions_a_write(bytes: &[u8]) -> bool {
    mentions(bytes, SEND_METHODS.into_iter().chain([mcp::CALL_TOOL]))
}

/// Searches in any case, through escapes, and through the NULs that UTF-16 and UTF-32 put between characters.
pub fn mentions<'a>(bytes: &[u8], methods: impl IntoIterator<Item = &'a str>) -> bool {
    let narrow: Vec<u8> = bytes.iter().filter(|byte| **byte != 0).map(u8::to_ascii_lowercase).collect();
    let mut plain = Vec::with_capacity(narrow.len());
    let mut rest = &narrow[..];
    while let Some(at) = memchr::memchr(b'\\', rest) {
        plain.extend_from_slice(&rest[..at]);
        rest = &rest[at + 1..];
        let digits = rest.strip_prefix(b"u00").or(rest.strip_prefix(b"x"));
        if let Some((digits, after)) = digits.and_then(|digits| digits.split_at_checked(2))
            && let Some(byte) = str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 16).ok())
        {
            plain.push(byte.to_ascii_lowercase());
            rest = after;
        }
    }
    plain.extend_from_slice(rest);
    methods.into_iter().any(|method| memmem::find(&plain, method.to_lowercase().as_bytes()).is_some())
}

/// Whether a server that ends lines at carriage returns could find a write of its own within this line.
pub fn hides_a_write_after_a_return(line: &[u8]) -> bool {
    let line = line.trim_ascii();
    if memchr::memchr(b'\r', line).is_none() || line.contains(&b'\n') {
        return false;
    }
    let mut pieces = line.split(|byte| *byte == b'\r').skip(1).map(<[u8]>::trim_ascii_start);
    pieces.any(|piece| matches!(piece.first(), Some(b'{' | b'[')) && mentions_a_write(piece))
}

/// Why the body of a request with these headers cannot be read as it stands, if it cannot.
pub fn check_encoding(headers: &HeaderMap) -> Result<(), &'static str> {
    if headers.get_all(CONTENT_ENCODING).iter().any(|value| !value.as_bytes().eq_ignore_ascii_case(b"identity")) {
        return Err("its body is compressed");
    }
    for value in headers.get_all(CONTENT_TYPE) {
        let value = String::from_utf8_lossy(value.as_bytes());
        for (name, charset) in value.split(';').filter_map(|parameter| parameter.split_once('=')) {
            let charset = charset.trim().trim_matches('"');
            if is_like(name, "charset") && !ASCII_CHARSETS.iter().any(|known| is_like(charset, known)) {
                return Err("its charset is not UTF-8");
            }
        }
    }
    Ok(())
}

/// Checks that a request which was recognized as one of A2A's cannot be read as another.
pub fn check_a2a(path: &str, body: &[u8], op: Op) -> Result<(), &'static str> {
    let is_send = op.is_send();
    if !is_send && is_like_a_send_path(path) {
        return Err(UNRECOGNIZED_SEND);
    }
    let text = str::from_utf8(body).unwrap_or_default();
    let Some(envelope) = Fields::read(trim(text), ["id", "method", "params", "message", "request"]) else {
        // The guard itself refuses a send that it cannot read.
        return if !is_send && mentions_a_write(body) { Err("it is not valid JSON-RPC") } else { Ok(()) };
    };
    let [_, method, params, ..] = envelope.values;
    let params = params.and_then(|params| Fields::read(params.get(), ["message", "request"]));
    let has_odd_method = method.is_some() && jsonrpc::text(method).is_none();
    let is_ambiguous = envelope.is_ambiguous || has_odd_method || params.is_some_and(|params| params.is_ambiguous);
    if is_ambiguous && (is_send || mentions_a_write(body)) { Err(AMBIGUOUS) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_method_is_found_in_any_spelling() {
        let wide: Vec<u8> = r#""tools\u002Fcall""#.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for spelling in [&br"tools\/call"[..], br"\u0074ools\u002fcall", br"tools\x2fcall", b"sendMESSAGE", &wide] {
            assert!(mentions_a_write(spelling), "{}", String::from_utf8_lossy(spelling));
        }
        assert!(!mentions_a_write(br"tools/list \u00 \u0"));
    }

    #[test]
    fn a_send_is_found_at_any_spelling_of_its_path() {
        for path in ["/v1/Message:Send", "/message%3Astream/", "/message:send;a=1", "/lf.a2a.v1.A2AService/SendMessage"]
        {
            assert!(is_like_a_send_path(path), "{path}");
        }
        assert!(!is_like_a_send_path("/tasks/message:cancel"));
    }
}
