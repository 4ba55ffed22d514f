//! A call's request beside one that may have been its retry, for the story in the CLI, the TUI and the Markdown report.

use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::json_diff::Differences;
use crate::engine::retry::Likeness;
use crate::engine::{Call, RecordRef};
use crate::journal::placeholder;
use crate::session::{CallRef, Link, LinkKind, LinkedRequest, Session, Timeline};
use crate::util::json::parse_bounded;
use crate::util::text::{cell, duration, plural, sanitize, truncate};

/// How many of a call's links its story shows.
const MAX_LINKS: usize = 5;
const MAX_DIFFERING_ROWS: usize = 12;
const MAX_EQUAL_ROWS: usize = 6;
/// Arguments in a larger record are not compared.
const MAX_RECORD_BYTES: usize = 1 << 20;
/// How many columns of a value are kept, and how many bytes of two long texts before they diverge.
const MAX_VALUE_COLUMNS: usize = 300;
const LEAD_BYTES: usize = 24;
/// How many lines a value that differs may take. An equal value takes one.
const MAX_VALUE_LINES: usize = 4;
const MIN_COLUMN: usize = 8;
const ABSENT: &str = "(absent)";
pub const SEPARATOR: &str = " │ ";

/// The links of one call's story.
#[derive(Default)]
pub struct LinkedStories {
    pub shown: Vec<LinkedStory>,
    pub left_out: usize,
}

pub struct LinkedStory {
    pub link: Link,
    /// A sentence on what happened. Its text is not escaped.
    pub text: String,
    /// Equal requests have no table, and neither have those whose arguments cannot be read.
    pub table: Option<Table>,
}

/// The earlier request on the left, and the later one on the right.
pub struct Table {
    pub titles: [String; 2],
    /// The rows that differ come first. Their text is safe to draw.
    pub rows: Vec<Row>,
    pub left_out: usize,
}

pub struct Row {
    pub path: String,
    pub values: [String; 2],
    pub differs: bool,
}

/// One line of a table that has been laid out, with its cells padded.
pub struct TableLine {
    pub kind: LineKind,
    pub name: String,
    pub values: [String; 2],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineKind {
    Titles,
    Differs,
    Equal,
}

/// Where a request's arguments are.
#[derive(Clone, Copy)]
struct Side<'a> {
    session: &'a Session,
    call: &'a Call,
    /// The frame of a request that was refused because of the call.
    refused: Option<RecordRef>,
}

impl Side<'_> {
    fn arguments(self, mask: &dyn Fn(&Call, String) -> String) -> Option<Value> {
        if self.session.rows().size_of(self.refused.unwrap_or(self.call.arguments)) > MAX_RECORD_BYTES {
            return None;
        }
        let payloads = self.session.payloads();
        let json = match self.refused {
            Some(frame) => payloads.refused_arguments(self.call, frame).ok()??,
            None => payloads.arguments(self.call).ok()?.0,
        };
        if placeholder::is_withheld(&json) { None } else { parse_bounded(&mask(self.call, json)).ok() }
    }
}

impl LinkedStories {
    /// Reads the arguments of both sides, and compares them as `mask` leaves them.
    pub fn of(timeline: &Timeline, call_ref: CallRef, mask: &dyn Fn(&Call, String) -> String) -> LinkedStories {
        let mut links: Vec<Link> = timeline.links(call_ref).collect();
        // A request that was sent matters more than one that was stopped.
        links.sort_by_key(|link| (matches!(link.other, LinkedRequest::Refused(..)), link.at));
        let left_out = links.len().saturating_sub(MAX_LINKS);
        let shown = links.into_iter().take(MAX_LINKS).map(|link| LinkedStory::new(timeline, call_ref, link, mask));
        LinkedStories { shown: shown.collect(), left_out }
    }

    pub fn remainder(&self) -> Option<String> {
        (self.left_out > 0).then(|| format!("and {} like these", plural(self.left_out, "more request")))
    }
}

impl LinkedStory {
    fn new(timeline: &Timeline, call_ref: CallRef, link: Link, mask: &dyn Fn(&Call, String) -> String) -> LinkedStory {
        let (session, call) = timeline.get(call_ref);
        let own = Side { session, call, refused: None };
        let (other, other_title) = match link.other {
            LinkedRequest::Call(other) => {
                let (session, call) = timeline.get(other);
                (Side { session, call, refused: None }, format!("call {}", call.id))
            }
            LinkedRequest::Refused(index, request) => {
                let session = &timeline.sessions[index as usize];
                (Side { session, call, refused: Some(request.frame) }, "not sent".to_owned())
            }
        };
        let mut text = describe_link(timeline, call_ref, &link);
        let mut sides = [(own, "this call".to_owned()), (other, other_title)];
        if link.kind == LinkKind::Follows {
            sides.reverse();
        }
        let [(earlier, earlier_title), (later, later_title)] = sides;
        let mut table = None;
        if link.likeness != Likeness::Equal {
            match earlier.arguments(mask).zip(later.arguments(mask)) {
                Some((earlier, later)) => table = Some(Table::new([earlier_title, later_title], &earlier, &later)),
                None => text += " The arguments were not kept, or are too large to compare.",
            }
        }
        LinkedStory { link, text, table }
    }

    pub fn label(&self) -> &'static str {
        match self.link.kind {
            LinkKind::Follows => "follows",
            LinkKind::FollowedBy => "resent",
            LinkKind::Challenged => "challenged",
            LinkKind::Blocked => "blocked",
        }
    }
}

/// A sentence on what happened, for the story of the call that has the link.
pub fn describe_link(timeline: &Timeline, call_ref: CallRef, link: &Link) -> String {
    let alike = match link.likeness {
        Likeness::Equal => "the same arguments",
        Likeness::SameIdentity => "the same identity",
        Likeness::Similar => "similar arguments",
    };
    let opened = timeline.get(call_ref).1.opened.wall;
    let gap = duration(link.at.since(opened).max(opened.since(link.at)));
    let place = match link.other.session() {
        own if own == call_ref.session => String::new(),
        other => format!(" in session {}", timeline.sessions[other as usize].id()),
    };
    let is_certain = |later: CallRef| timeline.get(later).1.follows_miss();
    match link.other {
        LinkedRequest::Call(other) if link.kind == LinkKind::Follows => {
            let id = timeline.get(other).1.id;
            let missed = if is_certain(call_ref) { "missed" } else { "may have missed" };
            format!("Call {id}{place} had {alike} {gap} earlier, and the agent {missed} its outcome.")
        }
        LinkedRequest::Call(other) => {
            let id = timeline.get(other).1.id;
            let missed =
                if is_certain(other) { "after the agent had missed" } else { "when the agent may have missed" };
            format!("Call {id}{place} was sent with {alike} {gap} later, {missed} this outcome.")
        }
        LinkedRequest::Refused(_, request) => {
            let whose = if request.refusal.unknown_caller { " It may have had another caller." } else { "" };
            format!("A request with {alike} came {gap} later{place}, and the guard did not send it.{whose}")
        }
    }
}

impl Table {
    fn new(titles: [String; 2], earlier: &Value, later: &Value) -> Table {
        let mut differences = Differences::default();
        differences.compare(earlier, later, &[]);
        let mut rows: Vec<Row> = differences
            .kept
            .iter()
            .take(MAX_DIFFERING_ROWS)
            .map(|difference| Row {
                path: sanitize(difference.path.trim_start_matches('$').trim_start_matches('.')).into_owned(),
                values: excerpts(difference.before.as_ref(), difference.after.as_ref()),
                differs: true,
            })
            .collect::<Vec<_>>();
        let differing = differences.kept.len() + differences.more;

        let fields = earlier.as_object().into_iter().flatten();
        let equal: Vec<(&String, &Value)> = fields.filter(|(name, value)| later.get(name) == Some(value)).collect();
        rows.extend(equal.iter().take(MAX_EQUAL_ROWS).map(|(name, value)| Row {
            path: sanitize(name).into_owned(),
            values: excerpts(Some(value), Some(value)),
            differs: false,
        }));
        Table { titles, left_out: differing + equal.len() - rows.len(), rows }
    }

    /// Lays the table out in about `width` columns. A mark shows each row that differs, so no colour is needed.
    pub fn lines(&self, width: usize) -> Vec<TableLine> {
        let name_width = self.rows.iter().map(|row| row.path.width()).max().unwrap_or(0).min(width / 4) + 2;
        let room = width.saturating_sub(name_width + 2 * SEPARATOR.width()).max(2 * MIN_COLUMN);
        let [left, right] = [0, 1].map(|side| {
            let values = self.rows.iter().map(|row| row.values[side].width());
            values.max().unwrap_or(0).max(self.titles[side].width())
        });
        // A side that needs less than half of the room leaves the rest to the other.
        let left = left.min((room / 2).max(room.saturating_sub(right)));
        let widths = [left, right.min(room - left)];
        let line = |kind: LineKind, name: &str, values: [&str; 2]| TableLine {
            kind,
            name: cell(name, name_width),
            values: [cell(values[0], widths[0]), truncate(values[1], widths[1])],
        };

        let mut lines = vec![line(LineKind::Titles, "", [&self.titles[0], &self.titles[1]])];
        for Row { path, values, differs } in &self.rows {
            if !differs {
                lines.push(line(LineKind::Equal, &format!("  {path}"), [&values[0], &values[1]]));
                continue;
            }
            let wrapped = [0, 1].map(|side| wrap(&values[side], widths[side]));
            for index in 0..wrapped[0].len().max(wrapped[1].len()) {
                let name = if index == 0 { format!("≠ {path}") } else { String::new() };
                let values = [0, 1].map(|side| wrapped[side].get(index).map_or("", String::as_str));
                lines.push(line(LineKind::Differs, &name, values));
            }
        }
        lines
    }

    pub fn remainder(&self) -> Option<String> {
        (self.left_out > 0).then(|| format!("and {}", plural(self.left_out, "more argument")))
    }
}

/// Two values as JSON. Long texts begin shortly before they diverge.
fn excerpts(earlier: Option<&Value>, later: Option<&Value>) -> [String; 2] {
    let [earlier, later] = [earlier, later].map(|value| value.map_or(ABSENT.to_owned(), Value::to_string));
    let common = earlier.bytes().zip(later.bytes()).take_while(|(one, other)| one == other).count();
    let skips = earlier != later && common > 2 * LEAD_BYTES;
    let from = if skips { earlier.floor_char_boundary(common - LEAD_BYTES) } else { 0 };
    let lead = if skips { "…" } else { "" };
    [earlier, later].map(|text| format!("{lead}{}", truncate(&text[from..], MAX_VALUE_COLUMNS)))
}

fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = textwrap::wrap(text, width.max(1)).into_iter().map(Into::into).collect();
    if lines.len() > MAX_VALUE_LINES {
        // The rest goes on the last line, where it is cut with an ellipsis.
        let rest = lines.split_off(MAX_VALUE_LINES - 1).join(" ");
        lines.push(rest);
    }
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn drawn(earlier: Value, later: Value, width: usize) -> Vec<String> {
        let table = Table::new(["this call".into(), "not sent".into()], &earlier, &later);
        let join = |line: TableLine| [line.name, line.values.join(SEPARATOR)].join(SEPARATOR).trim_end().to_owned();
        table.lines(width).into_iter().map(join).collect()
    }

    #[test]
    fn what_differs_is_marked_and_comes_first() {
        assert_eq!(
            drawn(json!({"id": 7, "n": 2}), json!({"id": 7, "n": "2", "tag": "a"}), 80),
            [
                "      │ this call │ not sent",
                "≠ n   │ 2         │ \"2\"",
                "≠ tag │ (absent)  │ \"a\"",
                "  id  │ 7         │ 7",
            ]
        );
    }

    #[test]
    fn long_texts_fit_the_width_and_show_where_they_diverge() {
        let text = |end: &str| json!({"body\u{1b}": "é ".repeat(400) + end + &" 語".repeat(400)});
        for width in [40, 64, 200] {
            let lines = drawn(text("today"), text("now\u{9b}"), width);
            assert!(lines.iter().all(|line| line.width() <= width && !line.contains(char::is_control)), "{lines:#?}");
            assert!(lines.concat().contains("today") && lines.concat().contains("now"), "{lines:#?}");
        }
    }
}
