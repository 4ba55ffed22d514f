//! Server-sent events: cut into blocks as they arrive, and parsed only once they are recorded.

use std::convert::Infallible;
use std::mem::{replace, take};

use eventsource_stream::Eventsource;
use futures_util::{FutureExt, StreamExt, stream};
use mime::Mime;
use reqwest::header::{CONTENT_TYPE, HeaderMap};

use super::{MAX_FRAME_BYTES, Segment};
use crate::util::text::without_bom;

/// Whether the body that follows these headers is an event stream.
pub fn is_event_stream(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|value| is_event_stream_type(&String::from_utf8_lossy(value.as_bytes())))
}

/// Whether a `Content-Type` is that of an event stream, in any case and with any parameters.
pub fn is_event_stream_type(content_type: &str) -> bool {
    // `mime` refuses a malformed parameter, and a repeated header that a proxy has joined with a comma. Only the
    // media type matters here, so the rest is not parsed.
    let media_type = content_type.trim().split([';', ',', ' ', '\t']).next().unwrap_or_default();
    media_type.parse::<Mime>().is_ok_and(|media_type| media_type == mime::TEXT_EVENT_STREAM)
}

/// Cuts a stream after each blank line. Put back together, the blocks are the stream exactly.
#[derive(Default)]
pub struct Blocks {
    pending: Vec<u8>,
    is_mid_line: bool,
    /// The last byte was a CR, so a LF now would belong to the same line ending.
    is_after_cr: bool,
}

impl Blocks {
    pub fn push(&mut self, mut chunk: &[u8]) -> Vec<Segment> {
        let mut blocks = Vec::new();
        while !chunk.is_empty() {
            let end = memchr::memchr2(b'\r', b'\n', chunk);
            let len = end.map_or(chunk.len(), |end| end + if chunk[end..].starts_with(b"\r\n") { 2 } else { 1 });
            let (line, rest) = chunk.split_at(len);
            self.pending.extend_from_slice(line);
            let ends_crlf = replace(&mut self.is_after_cr, line.ends_with(b"\r")) && line == b"\n";
            let is_blank = !replace(&mut self.is_mid_line, end.is_none()) && end == Some(0) && !ends_crlf;
            if self.pending.len() > MAX_FRAME_BYTES {
                blocks.push(Segment::truncated(take(&mut self.pending)));
                break;
            } else if is_blank {
                blocks.push(Segment::Whole(take(&mut self.pending)));
            }
            chunk = rest;
        }
        blocks
    }

    /// The bytes of an event that has begun and not ended.
    pub fn unterminated(&self) -> Option<&[u8]> {
        (!self.pending.trim_ascii().is_empty()).then_some(&self.pending)
    }
}

/// The data of each event in `text` that has any.
///
/// eventsource-stream takes quadratic time unless it is fed one whole line at a time, panics on
/// a leading byte order mark, and never finishes a line that ends in a lone CR. Hence the guard.
pub fn data(text: &str) -> Vec<String> {
    let text = without_bom(text);
    let lines = text.lines().flat_map(|line| line.split('\r')).map(|line| format!("{line}\n"));
    // The opening comment keeps any other byte order mark away from the panic.
    let guarded = std::iter::once(":\n".to_owned()).chain(lines).chain(["\n".to_owned()]);
    let events = stream::iter(guarded.map(Ok::<String, Infallible>)).eventsource();
    let data = events.take_while(|event| std::future::ready(event.is_ok())).collect::<Vec<_>>().now_or_never();
    data.into_iter().flatten().flatten().map(|event| event.data).filter(|data| !data.trim().is_empty()).collect()
}

/// The last value of one of an event's fields. The parser above reports none from an event without data.
pub fn field<'a>(event: &'a str, name: &str) -> Option<&'a str> {
    let lines = without_bom(event).split(['\r', '\n']);
    let value = lines.rev().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    Some(value.strip_prefix(' ').unwrap_or(value))
}

/// Where to POST, if this is the event that opens a stream of the HTTP+SSE transport.
pub fn endpoint(event: &str) -> Option<&str> {
    if field(event, "event") != Some("endpoint") {
        return None;
    }
    field(event, "data").map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_ending_works_at_every_split() {
        for ending in ["\n", "\r\n", "\r"] {
            let stream = "\u{feff}data: {\"a\":|data: 1}||id: 0|data:||: hi||data: é||".replace('|', ending);
            for size in 1..stream.len() {
                let mut blocks = Blocks::default();
                let segments = stream.as_bytes().chunks(size).flat_map(|chunk| blocks.push(chunk));
                let texts: Vec<String> = segments
                    .map(|segment| match segment {
                        Segment::Whole(bytes) => String::from_utf8(bytes).unwrap(),
                        Segment::Truncated(_) => panic!("nothing here is large"),
                    })
                    .collect();
                assert_eq!(texts.iter().flat_map(|text| data(text)).collect::<Vec<_>>(), ["{\"a\":\n1}", "é"]);
                assert_eq!(blocks.unterminated(), None);
                assert_eq!([texts.concat().as_bytes(), &blocks.pending].concat(), stream.as_bytes());
            }
        }
    }

    #[test]
    fn a_second_byte_order_mark_is_harmless() {
        assert_eq!(data("\u{feff}\u{feff}x\ndata: 1\n\n"), ["1"]);
    }

    #[test]
    fn an_event_stream_is_known_however_its_type_is_written() {
        for written in
            [" Text/Event-Stream ; charset=utf-8", "text/event-stream;", "text/event-stream, text/event-stream"]
        {
            assert!(is_event_stream_type(written), "{written}");
        }
        assert!(!is_event_stream_type("application/json; not=text/event-stream"));
    }
}
