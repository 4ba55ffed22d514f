//! Cuts a byte stream into lines, without caring what encoding they are in.

use std::mem::take;

use super::Segment;

pub struct Lines {
    limit: usize,
    pending: Vec<u8>,
    /// The current line has been cut, and the rest of it is being dropped.
    is_skipping: bool,
}

impl Lines {
    pub fn new(limit: usize) -> Lines {
        Lines { limit, pending: Vec::new(), is_skipping: false }
    }

    /// Returns the lines that `chunk` completes, without their line feeds.
    pub fn push(&mut self, mut chunk: &[u8]) -> Vec<Segment> {
        let mut lines = Vec::new();
        loop {
            let end = memchr::memchr(b'\n', chunk);
            if !self.is_skipping {
                self.pending.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
                if self.pending.len() > self.limit {
                    lines.push(Segment::truncated(take(&mut self.pending)));
                    self.is_skipping = true;
                }
            }
            let Some(end) = end else { return lines };
            if !take(&mut self.is_skipping) {
                lines.push(Segment::Whole(take(&mut self.pending)));
            }
            chunk = &chunk[end + 1..];
        }
    }

    /// The last line, if the stream ended without a line feed.
    pub fn finish(&mut self) -> Option<Segment> {
        (!self.pending.is_empty()).then(|| Segment::Whole(take(&mut self.pending)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_cut_and_the_next_one_arrives_at_any_split() {
        let stream = b"one\r\n0123456789\n\ntwo";
        for size in 1..stream.len() {
            let mut lines = Lines::new(8);
            let mut segments: Vec<Segment> = stream.chunks(size).flat_map(|chunk| lines.push(chunk)).collect();
            segments.extend(lines.finish());
            assert!(matches!(segments.remove(1), Segment::Truncated(start) if start.starts_with(b"012345678")));
            assert_eq!(segments, ["one\r", "", "two"].map(|line| Segment::Whole(line.into())));
        }
    }
}
