//! A JSON-RPC message in the bytes that a peer sent, of which single values can be replaced.

use std::ops::Range;

use crate::net::sse;
use crate::util::json::tokens;

const DATA_FIELD: &[u8] = b"data:";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// A line without its newline, or a body.
    Bare,
    /// One block of an event stream, with its field names and its closing blank line.
    Event,
}

/// The bytes need not be valid JSON or UTF-8, since a client may read what indoubt cannot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WireMessage {
    pub bytes: Vec<u8>,
    pub framing: Framing,
}

impl WireMessage {
    pub fn bare(bytes: impl Into<Vec<u8>>) -> WireMessage {
        WireMessage { bytes: bytes.into(), framing: Framing::Bare }
    }

    pub fn event(bytes: impl Into<Vec<u8>>) -> WireMessage {
        WireMessage { bytes: bytes.into(), framing: Framing::Event }
    }

    /// The message's JSON, with `null` for each `NaN` and a replacement character for each invalid byte.
    pub fn json(&self) -> String {
        let text = String::from_utf8_lossy(&self.bytes);
        let json = match self.framing {
            Framing::Bare => text.into_owned(),
            Framing::Event => sse::data(&text).concat(),
        };
        super::jsonrpc::replace_non_finite(&json).unwrap_or(json)
    }

    pub fn into_bare(self) -> Vec<u8> {
        match self.framing {
            Framing::Bare => self.bytes,
            Framing::Event => self.json().into_bytes(),
        }
    }

    pub fn into_event(self) -> Vec<u8> {
        if self.framing == Framing::Event {
            return self.bytes;
        }
        let mut event = b"event: message\n".to_vec();
        for line in self.bytes.split(is_line_end).filter(|line| !line.is_empty()) {
            event.extend([b"data: ", line, b"\n"].concat());
        }
        event.push(b'\n');
        event
    }

    /// Puts `json` in place of each string or number at `path` that `selects` accepts. All other bytes stay.
    pub fn replace(mut self, path: &[&str], json: &str, selects: impl Fn(&str) -> bool) -> WireMessage {
        let text = self.as_ascii_json();
        for span in spans_at(&text, path).into_iter().rev().filter(|span| selects(&text[span.clone()])) {
            self.bytes.splice(span, json.bytes());
        }
        self
    }

    /// The JSON at the same offsets, with a space for each byte that is not ASCII or not an event's data.
    fn as_ascii_json(&self) -> String {
        let mut text = String::with_capacity(self.bytes.len());
        for line in self.bytes.split_inclusive(is_line_end) {
            let start = match (self.framing, line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line)) {
                (Framing::Bare, _) => 0,
                (Framing::Event, field) => line.len() - field.strip_prefix(DATA_FIELD).map_or(0, <[u8]>::len),
            };
            text.extend(std::iter::repeat_n(' ', start));
            text.extend(line[start..].iter().map(|byte| if byte.is_ascii() { char::from(*byte) } else { ' ' }));
        }
        text
    }
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// Where the scalar values at a path of member names are. Arrays are looked through, so a batch works too.
fn spans_at(json: &str, path: &[&str]) -> Vec<Range<usize>> {
    let mut spans = Vec::new();
    // The name of the current member of each open object, as it is written.
    let mut names: Vec<&str> = Vec::new();
    let mut previous = "";
    for token in tokens(json) {
        let span = token.start as usize..token.end as usize;
        let token = &json[span.clone()];
        match token {
            "{" => names.push(""),
            "}" => _ = names.pop(),
            ":" => {
                if let Some(name) = names.last_mut() {
                    *name = previous;
                }
            }
            "[" | "]" | "," => {}
            _ if previous == ":" && is_path(&names, path) => spans.push(span),
            _ => {}
        }
        previous = token;
    }
    spans
}

fn is_path(written: &[&str], path: &[&str]) -> bool {
    let is_name =
        |(written, name): (&&str, &&str)| serde_json::from_str::<String>(written).is_ok_and(|decoded| decoded == *name);
    written.len() == path.len() && written.iter().zip(path).all(is_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_id(message: WireMessage) -> Vec<u8> {
        message.replace(&["id"], "\"x\"", |id| id == "12").bytes
    }

    #[test]
    fn only_the_selected_value_at_the_path_changes() {
        let message = b"{ \"result\": {\"id\": 12, \"n\": NaN, \"s\": \"\xff\\\"id\\\":12\"}, \"\\u0069d\" : 12 }\r";
        let changed = b"{ \"result\": {\"id\": 12, \"n\": NaN, \"s\": \"\xff\\\"id\\\":12\"}, \"\\u0069d\" : \"x\" }\r";
        assert_eq!(with_id(WireMessage::bare(message)), changed);
        assert_eq!(with_id(WireMessage::bare(r#"[{"id":1},{"id":12}]"#)), br#"[{"id":1},{"id":"x"}]"#);
        assert_eq!(with_id(WireMessage::bare(r#"}}:{"id":"#)), br#"}}:{"id":"#);
    }

    #[test]
    fn an_event_keeps_its_other_fields() {
        let event = "\u{feff}data: {\"id\":\r\nid: {\"id\":12\r\n: \"\r\ndata:12}\r\n\r\n";
        assert_eq!(with_id(WireMessage::event(event)), event.replace("data:12", "data:\"x\"").as_bytes());
    }

    #[test]
    fn a_body_of_several_lines_becomes_one_event() {
        let event = WireMessage::bare("{\r\n\r\n \"id\": 1}\n").into_event();
        assert_eq!(WireMessage::event(event).into_bare(), b"{\n \"id\": 1}");
    }
}
