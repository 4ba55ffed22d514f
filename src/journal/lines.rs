//! Parses lines of a recording, on two threads where there are many, and passes them on in order.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;

use super::{Entry, LineSpan, Record};

/// How much is parsed at a time, and how many such batches may wait to be passed on.
const BATCH_BYTES: usize = 32 << 10;
const WAITING_BATCHES: usize = 8;

/// Work on a record that needs no other record, and so can be done on whichever thread parses it.
pub trait Preparse: Sync {
    type Output<'a>: Send;

    fn preparse<'a>(&self, record: &Record<'a>) -> Option<Self::Output<'a>>;
}

impl Preparse for () {
    type Output<'a> = ();

    fn preparse<'a>(&self, _: &Record<'a>) -> Option<()> {
        None
    }
}

/// Some whole lines, with their offset in the file and the number of the lines before them.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub bytes: &'a [u8],
    pub offset: u64,
    pub before: u64,
}

impl<'a> Lines<'a> {
    /// Returns the number of the last line that ended.
    pub fn parse<F: Preparse>(self, preparser: &F, each: &mut impl FnMut(Entry<'a>, Option<&F::Output<'a>>)) -> u64 {
        let (batches, last) = self.split_batches();
        let next = AtomicUsize::new(0);
        let claim = || {
            let index = next.fetch_add(1, Relaxed);
            let batch = batches.get(index)?;
            let count = (batches.get(index + 1).map_or(last, |next| next.before) - batch.before) as usize + 1;
            let mut entries = Vec::with_capacity(count);
            entries.extend(batch.entries());
            let preparse = |entry: &Entry<'a>| {
                if let Entry::Record(_, record) = entry { preparser.preparse(record) } else { None }
            };
            let outputs: Vec<Option<F::Output<'a>>> = entries.iter().map(preparse).collect();
            Some((index, (entries, outputs)))
        };
        let (parsed, arrivals) = sync_channel(WAITING_BATCHES);
        std::thread::scope(|scope| {
            let help = move || std::iter::from_fn(claim).try_for_each(|batch| parsed.send(batch)).is_ok();
            // Without a helper thread, the calling thread claims every batch.
            let _helper = if batches.len() > 2 {
                std::thread::Builder::new().spawn_scoped(scope, help).ok()
            } else {
                drop(help);
                None
            };
            // The receiver is dropped before the scope joins the helper, so a blocked helper ends too.
            let arrivals = arrivals;
            let mut ready = BTreeMap::new();
            for index in 0..batches.len() {
                // Rather than wait for the helper, this thread parses a later batch, but not many.
                while !ready.contains_key(&index) {
                    let own = || if ready.len() < WAITING_BATCHES { claim() } else { None };
                    let Some(batch) = arrivals.try_recv().ok().or_else(own).or_else(|| arrivals.recv().ok()) else {
                        return;
                    };
                    let (parsed_index, parsed_batch) = batch;
                    ready.insert(parsed_index, parsed_batch);
                }
                let (entries, outputs) = ready.remove(&index).unwrap_or_default();
                for (entry, output) in entries.into_iter().zip(&outputs) {
                    each(entry, output.as_ref());
                }
            }
        });
        last
    }

    fn split_batches(mut self) -> (Vec<Lines<'a>>, u64) {
        let mut batches = Vec::new();
        while !self.bytes.is_empty() {
            let least = BATCH_BYTES.min(self.bytes.len());
            let len = memchr::memchr(b'\n', &self.bytes[least..]).map_or(self.bytes.len(), |end| least + end + 1);
            let (bytes, rest) = self.bytes.split_at(len);
            batches.push(Lines { bytes, ..self });
            let before = self.before + memchr::memchr_iter(b'\n', bytes).count() as u64;
            self = Lines { bytes: rest, offset: self.offset + len as u64, before };
        }
        (batches, self.before)
    }

    fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        let ends = memchr::memchr_iter(b'\n', self.bytes).map(|end| end + 1).chain([self.bytes.len()]);
        let lines = ends.scan(0, |from, to| Some(std::mem::replace(from, to)..to)).zip(self.before + 1..);
        // Text that is known to be UTF-8 is not checked again for each string in it.
        let all = str::from_utf8(self.bytes).ok();
        lines.filter(move |(range, _)| !is_blank(&self.bytes[range.clone()])).map(move |(range, line)| {
            let span = LineSpan { offset: self.offset + range.start as u64, len: range.len() as u32 };
            let text = &self.bytes[range.clone()];
            match all.map_or_else(|| serde_json::from_slice(text), |all| serde_json::from_str(&all[range])) {
                Ok(record) => Entry::Record(span, record),
                Err(_) if !text.ends_with(b"\n") || is_torn(text) => Entry::Torn { line },
                Err(error) => Entry::Damaged { line, cause: error.to_string() },
            }
        })
    }
}

pub(super) fn is_blank(line: &[u8]) -> bool {
    let line = line.trim_ascii_start();
    line.is_empty() || line.starts_with(b"#") || line.starts_with(b"//")
}

/// Whether a line is only the start of a record, which a later owner closed off with a line break.
fn is_torn(line: &[u8]) -> bool {
    let is_unfinished =
        |text: &[u8]| serde_json::from_slice::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof());
    // Serde calls a number that ends at its sign or its point invalid, and one more digit fixes that.
    is_unfinished(line.trim_ascii_end()) || is_unfinished(&[line.trim_ascii_end(), b"0"].concat())
}
