//! Writes and reads the field that lists where a record's masks are.
//!
//! A record that has `[secret:` in it ends with the field `masks`, which lists the occurrences that are ours. In a
//! frame they are counted in the frame's own bytes, and in any other record in its line.

use memchr::memmem;
use serde::Deserialize;

use super::{Event, Frame, Record};
use crate::secrets::mask::{self, Positions, Reveal};

#[derive(Deserialize)]
struct MaskList {
    masks: Option<Positions>,
}

impl<'a> Event<'a> {
    pub fn frame_mut(&mut self) -> Option<&mut Frame<'a>> {
        match self {
            Event::Send(frame)
            | Event::Recv(frame)
            | Event::Stderr(frame)
            | Event::Ask(frame)
            | Event::Tell(frame)
            | Event::Push(frame) => Some(frame),
            _ => None,
        }
    }
}

impl Record<'_> {
    /// Appends the record's line to `lines`.
    pub fn write_line(&self, lines: &mut Vec<u8>) {
        serde_json::to_writer(&mut *lines, self).expect("every record can be serialised");
        lines.push(b'\n');
    }
}

/// Whether a line may have a mask in it, or something that looks like one.
pub fn may_contain_mask(line: &[u8]) -> bool {
    memmem::find(line, mask::PREFIX.as_bytes()).is_some() || memmem::find(line, br#""base64":""#).is_some()
}

/// Changes the bytes in which masks are counted. `change` is also given the frame, if the line holds one.
pub fn rewrite(line: &[u8], change: impl FnOnce(&[u8], Option<&mut Frame<'_>>) -> Vec<u8>) -> Vec<u8> {
    let mut record = serde_json::from_slice::<Record<'_>>(line).ok();
    let Some(frame) = record.as_mut().and_then(|record| record.event.frame_mut()) else { return change(line, None) };
    let bytes = frame.payload().bytes().into_owned();
    let changed = change(&bytes, Some(frame));
    let Frame { json, text, base64, .. } = Frame::new(frame.link, &changed);
    *frame = Frame { json, text, base64, ..std::mem::take(frame) };
    let mut line = Vec::with_capacity(line.len());
    if let Some(record) = record {
        record.write_line(&mut line);
    }
    line
}

/// Turns a line whose masks are marked into the line to write.
pub fn for_writing(line: Vec<u8>) -> Vec<u8> {
    if !may_contain_mask(&line) {
        return line;
    }
    let mut listed = None;
    let mut line = rewrite(&line, |bytes, _| {
        let (plain, positions) = mask::unmark(bytes);
        listed = memmem::find(&plain, mask::PREFIX.as_bytes()).map(|_| positions);
        plain
    });
    if let Some(positions) = listed
        && line.ends_with(b"}\n")
    {
        line.truncate(line.len() - 2);
        line.extend_from_slice(format!(",\"masks\":{}}}\n", serde_json::json!(positions)).as_bytes());
    }
    line
}

/// Replaces the masks in a recorded line as `reveal` says.
pub(super) fn reveal_recorded(line: Vec<u8>, reveal: Reveal) -> Vec<u8> {
    if reveal == Reveal::Nothing || !may_contain_mask(&line) {
        return line;
    }
    let positions = serde_json::from_slice::<MaskList>(&line).ok().and_then(|listed| listed.masks);
    if positions.is_none() && reveal == Reveal::Content {
        return line;
    }
    rewrite(&line, |bytes, _| mask::reveal(&mask::mark(bytes, positions.as_deref()), reveal))
}

/// Like [`reveal_recorded`], for a line in memory, whose masks are marked.
pub(super) fn reveal_marked(line: Vec<u8>, reveal: Reveal) -> Vec<u8> {
    if may_contain_mask(&line) { rewrite(&line, |bytes, _| mask::reveal(bytes, reveal)) } else { line }
}
