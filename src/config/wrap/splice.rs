//! The byte ranges to change, to put a tap in front of one entry's command or take it away.
//!
//! The parsers say where things are, but their own editing is not used: it reflows JSON, and
//! rewrites TOML's line ends and the order of dotted keys. Each insertion here has a removal that
//! undoes it exactly, and that still works once the file has been reformatted.

use std::ops::Range;

use crate::config::clients::Entry;
use crate::config::clients::tree::{Format, Kind, Member, Node};

#[derive(Clone)]
pub struct Splice(Range<usize>, String);

impl Splice {
    pub fn new(range: Range<usize>, text: String) -> Splice {
        Splice(range, text)
    }

    /// The range from the first byte that these splices change to the last.
    pub fn extent(splices: &[Splice]) -> Option<Range<usize>> {
        let ranges = splices.iter().map(|Splice(range, _)| range.clone());
        ranges.reduce(|all, range| all.start.min(range.start)..all.end.max(range.end))
    }
}

#[derive(Clone, Copy)]
pub struct Text<'a> {
    pub text: &'a str,
    pub format: Format,
}

impl<'a> Text<'a> {
    pub fn apply(self, mut splices: Vec<Splice>) -> String {
        splices.sort_by_key(|Splice(range, _)| (range.start, range.end));
        let mut edited = String::new();
        let mut done = 0;
        for Splice(range, new) in splices {
            edited += &self.text[done..range.start.max(done)];
            edited += &new;
            done = done.max(range.end);
        }
        edited + &self.text[done..]
    }

    /// Puts the words of `tap` in front. The old program keeps its own quotes and escapes.
    pub fn wrap(self, entry: &Entry, tap: &[String]) -> Option<Vec<Splice>> {
        let (table, key) = entry.command_table();
        let program = table.member(key)?;
        let mut words: Vec<String> = tap.iter().map(|word| self.quote(word)).collect();
        if program.value.items().is_some() {
            return Some(vec![self.prepend(&program.value, &words)?]);
        }
        // A whole command line becomes several words, of which the first is the program.
        let mut split = Vec::new();
        if entry.is_command_line() {
            let arguments = table.get("args").and_then(Node::items).map_or(0, <[Node]>::len);
            let line = entry.raw_command.get(..entry.raw_command.len().checked_sub(arguments)?)?;
            words.push(self.quote(line.first()?));
            split.extend(line[1..].iter().map(|word| self.quote(word)));
        } else {
            words.push(self.written(&program.value)?.to_owned());
        }
        let replaced = Splice(program.value.span.clone(), words.remove(0));
        let mut splices = vec![replaced];
        match table.member("args").map(|args| &args.value) {
            // The tap gets a line of its own, as it would if the arguments had been in the list all along.
            Some(args) if !split.is_empty() && !args.items()?.is_empty() => {
                splices.extend([self.prepend(args, &words)?, self.prepend(args, &split)?]);
            }
            Some(args) => splices.push(self.prepend(args, &[words, split].concat())?),
            None => {
                let args = ("args".into(), self.list(&[words, split].concat()));
                splices.push(self.insert_after(table, program, &[args]));
            }
        }
        Some(splices)
    }

    /// Takes away the first `count` words, and `args` itself if `is_args_ours` and it is left empty.
    pub fn unwrap(self, entry: &Entry, count: usize, is_args_ours: bool) -> Option<Vec<Splice>> {
        let (table, key) = entry.command_table();
        let program = table.get(key)?;
        if program.items().is_some() {
            return self.remove_first(program, count);
        }
        let args = table.member("args")?;
        let items = args.value.items()?;
        let original = self.text.get(items.get(count - 1)?.span.clone())?;
        let mut splices = if is_args_ours && items.len() == count {
            self.remove_member(table, args)
        } else {
            self.remove_first(&args.value, count)?
        };
        splices.push(Splice(program.span.clone(), original.to_owned()));
        Some(splices)
    }

    pub fn quote(self, word: &str) -> String {
        match self.format {
            Format::Json => serde_json::Value::from(word).to_string(),
            Format::Toml => toml_edit::Value::from(word).to_string(),
        }
    }

    fn prepend(self, list: &Node, words: &[String]) -> Option<Splice> {
        let inside = list.span.start + 1;
        let words = words.join(", ");
        if list.items()?.is_empty() {
            return Some(Splice(inside..inside, words));
        }
        let at = self.after_space(inside);
        Some(Splice(at..at, format!("{words},{}", self.break_before(at).unwrap_or(" "))))
    }

    fn remove_first(self, list: &Node, count: usize) -> Option<Vec<Splice>> {
        let items = list.items()?;
        let mut splices = Vec::new();
        for item in items.get(..count)? {
            splices.push(cut(item.span.clone()));
            if let Some(comma) = self.comma_after(item.span.end) {
                splices.push(cut(comma..self.after_space(comma + 1)));
            }
        }
        // An empty list was filled right after its bracket, so this one has been reformatted.
        let inside = list.span.start + 1..list.span.end - 1;
        if items.len() == count && items[0].span.start > inside.start && !self.has_comment(list) {
            return Some(vec![cut(inside)]);
        }
        Some(splices)
    }

    fn remove_member(self, table: &Node, member: &Member) -> Vec<Splice> {
        let start = member.start;
        let end = member.value.span.end;
        if matches!(table.kind, Kind::Table { is_inline: false, .. }) {
            let line = self.line_start(start);
            let above = self.text[..line].strip_suffix('\n').map(|above| above.strip_suffix('\r').unwrap_or(above));
            let from = if self.line_end(end) == end { above.map_or(line, str::len) } else { line };
            return vec![cut(from..end)];
        }
        let previous = table.members().iter().rfind(|other| other.start < start);
        self.remove_item(previous.map(|previous| previous.value.span.end), start..end)
    }

    /// Removes one of several values that commas separate. `previous_end` is where the value before it ends.
    pub fn remove_item(self, previous_end: Option<usize>, Range { start, end }: Range<usize>) -> Vec<Splice> {
        match previous_end.and_then(|previous_end| self.comma_after(previous_end)) {
            Some(comma) if self.after_space(comma + 1) == start => vec![cut(comma..end)],
            before => match self.comma_after(end) {
                Some(after) => vec![cut(start..end), cut(after..self.after_space(after + 1))],
                None => before.map(|comma| cut(comma..comma + 1)).into_iter().chain([cut(start..end)]).collect(),
            },
        }
    }

    fn has_comment(self, list: &Node) -> bool {
        let items = list.items().unwrap_or_default();
        let starts = std::iter::once(list.span.start).chain(items.iter().map(|item| item.span.end));
        let ends = items.iter().map(|item| item.span.start).chain([list.span.end]);
        starts.zip(ends).any(|(start, end)| self.text[start..end].contains(['/', '#']))
    }

    /// The comma that follows a value, past any comments.
    pub fn comma_after(self, mut at: usize) -> Option<usize> {
        loop {
            at = self.after_space(at);
            at = match &self.text.as_bytes()[at..] {
                [b',', ..] => return Some(at),
                [b'/', b'*', ..] => at + 4 + self.text[at + 2..].find("*/")?,
                [b'/' | b'#', ..] => self.line_end(at),
                _ => return None,
            };
        }
    }

    pub fn after_space(self, at: usize) -> usize {
        self.text.len() - self.text[at..].trim_start().len()
    }

    /// The line break and the indent before `at`, if it is the first thing on its line.
    pub fn break_before(self, at: usize) -> Option<&'a str> {
        let above = self.text[..at].trim_end_matches([' ', '\t']).strip_suffix('\n')?;
        Some(&self.text[above.strip_suffix('\r').unwrap_or(above).len()..at])
    }

    pub fn line_start(self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |newline| newline + 1)
    }

    pub fn line_end(self, at: usize) -> usize {
        self.text[at..].find(['\r', '\n']).map_or(self.text.len(), |length| at + length)
    }
}

pub fn cut(range: Range<usize>) -> Splice {
    Splice(range, String::new())
}
