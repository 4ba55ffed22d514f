//! Cuts JSON into records one at a time, however it is laid out, and recovers after damage.
//!
//! Serde cannot do this part: it stops at the first syntax error.

use std::io::{self, BufRead};

use super::warning::Damage;

/// The size limit of a record. A longer record is skipped as damaged.
const MAX_RECORD_BYTES: usize = 128 << 20;
/// How deeply the JSON around the records may nest.
const MAX_DEPTH: usize = 256;

/// Where a format keeps its records.
#[derive(Clone, Copy)]
pub enum Layout {
    /// The records follow each other, or are the items of one array.
    Sequence,
    /// Each document begins with one of the `roots`. Its records are the objects, or lists of objects, under `names`.
    Nested { roots: &'static [&'static str], names: &'static [&'static str] },
}

pub struct RawRecord {
    /// The line on which the record begins.
    pub line: u64,
    /// The field that holds the record, in a nested layout.
    pub name: &'static str,
    /// Counts the objects directly under a root, so that records of one of them can be told from another's.
    pub group: u32,
    /// The record's text without white space.
    pub json: Result<String, Damage>,
}

pub struct Scanner<R> {
    source: R,
    layout: Layout,
    pub line: u64,
    /// For each open bracket, the name that the objects directly in it are under.
    open: Vec<&'static str>,
    /// The latest field's name, if it is one of the layout's.
    name: &'static str,
    group: u32,
    /// The line of the latest token.
    last_line: u64,
}

impl<R: BufRead> Scanner<R> {
    pub fn new(source: R, layout: Layout) -> Scanner<R> {
        Scanner { source, layout, line: 1, open: Vec::new(), name: "", group: 0, last_line: 1 }
    }

    pub fn next(&mut self) -> io::Result<Option<RawRecord>> {
        while let Some(byte) = self.peek()? {
            let line = self.line;
            let is_outside = self.open.is_empty();
            let damage = match (byte, self.layout) {
                (b'\n' | b'\r', _) => {
                    self.end_line()?;
                    if is_outside || !self.is_at_document()? {
                        continue;
                    }
                    self.open.clear();
                    return Ok(Some(self.raw_record(self.last_line, "", Err(Damage::Truncated))));
                }
                // The last three bytes are a byte order mark, which concatenating files leaves in the middle.
                (b' ' | b'\t' | 0x1a | 0x1e | 0xef | 0xbb | 0xbf, _) => {
                    self.source.consume(1);
                    continue;
                }
                (b'#' | b'/', _) => {
                    self.skip_line()?;
                    None
                }
                (b'{', Layout::Sequence) => return self.read_record("").map(Some),
                (b'[' | b']' | b',', _) if is_outside => self.step(None),
                (b'{', Layout::Nested { roots, names }) => {
                    let under = self.open.last().copied().filter(|name| !name.is_empty()).unwrap_or(self.name);
                    self.name = "";
                    if names.contains(&under) {
                        return self.read_record(under).map(Some);
                    }
                    self.group = self.group.saturating_add(roots.contains(&under).into());
                    self.enter("")?
                }
                _ if is_outside => {
                    self.skip_line()?;
                    Some(Damage::NotAnObject)
                }
                (b'[', _) => {
                    let name = std::mem::take(&mut self.name);
                    self.enter(name)?
                }
                (b'}' | b']', _) => {
                    self.open.pop();
                    self.step(None)
                }
                (b'"', Layout::Nested { roots, names }) => {
                    let mut text = Vec::new();
                    let is_whole = self.copy_string(&mut text)?;
                    let known =
                        roots.iter().chain(names).find(|name| text.get(1..text.len() - 1) == Some(name.as_bytes()));
                    self.name = known.copied().unwrap_or_default();
                    // A root within a list of records is the next document, after one that was truncated.
                    if roots.contains(&self.name) && self.open.iter().any(|name| !name.is_empty()) {
                        self.open = vec![""];
                        return Ok(Some(self.raw_record(line.saturating_sub(1).max(1), "", Err(Damage::Truncated))));
                    }
                    (!is_whole).then_some(Damage::Truncated)
                }
                _ => self.step(None),
            };
            self.last_line = line;
            if let Some(damage) = damage {
                self.recover()?;
                return Ok(Some(self.raw_record(line, "", Err(damage))));
            }
        }
        let is_truncated = !std::mem::take(&mut self.open).is_empty();
        Ok(is_truncated.then(|| self.raw_record(self.last_line, "", Err(Damage::Truncated))))
    }

    fn raw_record(&self, line: u64, name: &'static str, json: Result<String, Damage>) -> RawRecord {
        RawRecord { line, name, group: self.group, json }
    }

    fn peek(&mut self) -> io::Result<Option<u8>> {
        Ok(self.source.fill_buf()?.first().copied())
    }

    fn step<T>(&mut self, result: T) -> T {
        self.source.consume(1);
        result
    }

    fn enter(&mut self, name: &'static str) -> io::Result<Option<Damage>> {
        if self.open.len() == MAX_DEPTH {
            self.open.clear();
            self.skip_line()?;
            return Ok(Some(Damage::TooDeep));
        }
        self.open.push(name);
        Ok(self.step(None))
    }

    /// Whether a new document is next, and not one more record of a list.
    fn is_at_document(&mut self) -> io::Result<bool> {
        let Layout::Nested { roots, .. } = self.layout else { return Ok(false) };
        let name = self.source.fill_buf()?.strip_prefix(b"{\"").unwrap_or_default();
        Ok(roots.iter().any(|root| name.strip_prefix(root.as_bytes()).is_some_and(|rest| rest.starts_with(b"\""))))
    }

    /// Closes a damaged document if nothing of it is left, so that the damage is reported only once.
    fn recover(&mut self) -> io::Result<()> {
        while matches!(self.peek()?, Some(b'\n' | b'\r')) {
            self.end_line()?;
        }
        if self.peek()?.is_none() || self.is_at_document()? {
            self.open.clear();
        }
        Ok(())
    }

    /// Steps over a LF, a CR or both.
    fn end_line(&mut self) -> io::Result<()> {
        for ending in [b'\r', b'\n'] {
            if self.peek()? == Some(ending) {
                self.source.consume(1);
            }
        }
        self.line += 1;
        Ok(())
    }

    fn skip_line(&mut self) -> io::Result<()> {
        loop {
            let bytes = self.source.fill_buf()?;
            match memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len()) {
                0 => return Ok(()),
                len => self.source.consume(len),
            }
        }
    }

    /// Copies a string with its quotes, and says whether it ended before its line did.
    fn copy_string(&mut self, to: &mut Vec<u8>) -> io::Result<bool> {
        to.push(self.step(b'"'));
        let mut is_escaped = false;
        loop {
            let bytes = self.source.fill_buf()?;
            let len = match bytes.first() {
                None | Some(b'\n' | b'\r') => return Ok(false),
                Some(_) if is_escaped => 1,
                Some(b'"') => {
                    to.push(self.step(b'"'));
                    return Ok(true);
                }
                Some(b'\\') => 1,
                Some(_) => memchr::memchr3(b'"', b'\\', b'\n', bytes).unwrap_or(bytes.len()),
            };
            is_escaped = !is_escaped && bytes[0] == b'\\';
            if to.len() <= MAX_RECORD_BYTES {
                to.extend_from_slice(&bytes[..len]);
            }
            self.source.consume(len);
        }
    }

    fn read_record(&mut self, name: &'static str) -> io::Result<RawRecord> {
        let line = self.line;
        let mut json = Vec::with_capacity(512);
        let mut depth = 0_usize;
        let mut is_spread = false;
        let damage = loop {
            match self.peek()? {
                None => break Some(Damage::Truncated),
                Some(b'"') if self.copy_string(&mut json)? => {}
                Some(b'"') if !is_spread => break Some(Damage::Truncated),
                Some(b'"') => {}
                Some(b'\n' | b'\r') => {
                    self.end_line()?;
                    is_spread |= json.len() == 1;
                    // An object at the margin is the next record, unless this record is pretty-printed and expects a value.
                    let is_expected = is_spread && matches!(json.last(), Some(b'[' | b','));
                    if self.peek()? == Some(b'{') && !is_expected {
                        break Some(Damage::Truncated);
                    }
                }
                Some(b' ' | b'\t') => self.source.consume(1),
                Some(byte) => {
                    // An editor leaves a comma behind when the last field is deleted.
                    json.pop_if(|last| *last == b',' && matches!(byte, b'}' | b']'));
                    if json.len() <= MAX_RECORD_BYTES {
                        json.push(byte);
                    }
                    self.source.consume(1);
                    depth = depth + usize::from(matches!(byte, b'{' | b'[')) - usize::from(matches!(byte, b'}' | b']'));
                    if depth == 0 {
                        break (json.len() > MAX_RECORD_BYTES).then_some(Damage::TooLarge);
                    }
                }
            }
        };
        self.last_line = self.line;
        if let Some(damage) = damage {
            self.recover()?;
            return Ok(self.raw_record(line, name, Err(damage)));
        }
        let text =
            String::from_utf8(json).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned());
        Ok(self.raw_record(line, name, Ok(crate::protocol::jsonrpc::replace_non_finite(&text).unwrap_or(text))))
    }
}
