//! What `diff` and a replay of a recording find, as data and as lines for the CLI and the TUI.

use serde::Serialize;

use super::json_diff::Differences;
use crate::engine::{Call, CallId};
use crate::session::{Session, Severity};
use crate::util::text::{sanitize, truncate};

const TITLE_COLUMNS: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Call,
    Tool,
    Card,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Same,
    Changed,
    Added,
    Missing,
    /// The call was sent, and the recording has no answer to compare the new one with.
    Sent,
    Skipped,
}

impl Change {
    const ALL: [Change; 6] =
        [Change::Same, Change::Changed, Change::Added, Change::Missing, Change::Sent, Change::Skipped];

    fn presentation(self) -> (&'static str, &'static str, Severity) {
        match self {
            Change::Same => ("=", "same", Severity::Good),
            Change::Changed => ("~", "changed", Severity::Doubt),
            Change::Added => ("+", "added", Severity::Doubt),
            Change::Missing => ("-", "missing", Severity::Bad),
            Change::Sent => ("→", "sent", Severity::Plain),
            Change::Skipped => ("○", "skipped", Severity::Plain),
        }
    }
}

/// One call, tool or card. `--json` prints these fields.
#[derive(Debug, Serialize)]
pub struct Entry {
    pub kind: Kind,
    pub change: Change,
    pub peer: String,
    pub name: String,
    /// A call's arguments in a few words.
    pub brief: String,
    /// The ids of the earlier and the later call.
    pub before: Option<CallId>,
    pub after: Option<CallId>,
    pub reason: Option<String>,
    #[serde(flatten)]
    pub differences: Differences,
}

/// A line that is safe to draw.
#[derive(Clone, Debug)]
pub struct Line {
    pub tone: Severity,
    pub text: String,
}

impl Entry {
    pub(super) fn new(kind: Kind, change: Change, peer: &str, name: &str) -> Entry {
        Entry {
            kind,
            change,
            peer: peer.into(),
            name: name.into(),
            brief: String::new(),
            before: None,
            after: None,
            reason: None,
            differences: Differences::default(),
        }
    }

    pub(super) fn of_call(change: Change, session: &Session, call: &Call) -> Entry {
        let entry = Entry::new(Kind::Call, change, &call.target.peer, call.target.title());
        let (before, after) = if change == Change::Added { (None, Some(call.id)) } else { (Some(call.id), None) };
        Entry { brief: truncate(&session.payloads().argument_summary(call), TITLE_COLUMNS), before, after, ..entry }
    }

    pub fn lines(&self) -> Vec<Line> {
        let (sign, word, tone) = self.change.presentation();
        let title = match self.kind {
            Kind::Call => format!("{} {} {}", self.peer, self.name, self.brief),
            Kind::Tool => format!("{} tool {}", self.peer, self.name),
            Kind::Card => format!("{} card", self.peer),
        };
        let ids: Vec<&str> = self.before.iter().chain(&self.after).map(CallId::as_str).collect();
        let ids = if ids.is_empty() { String::new() } else { format!(" (call {})", ids.join(" → ")) };
        let head = Line { tone, text: format!("{sign} {word}: {}{ids}", truncate(title.trim_end(), TITLE_COLUMNS)) };
        let Differences { kept, more } = &self.differences;
        let detail = |text: &str| Line { tone: Severity::Plain, text: format!("    {text}") };
        let mut lines = vec![head];
        if let Some(reason) = &self.reason {
            lines.push(detail(&sanitize(reason)));
        }
        lines.extend(kept.iter().map(|difference| detail(&difference.describe())));
        if *more > 0 {
            lines.push(detail(&format!("and {more} more")));
        }
        lines
    }
}

/// How many entries there were of each change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally([usize; Change::ALL.len()]);

impl Tally {
    pub(super) fn add(&mut self, change: Change) {
        self.0[change as usize] += 1;
    }

    pub fn count(&self, change: Change) -> usize {
        self.0[change as usize]
    }

    pub fn differs(&self) -> bool {
        [Change::Changed, Change::Added, Change::Missing].into_iter().any(|change| self.count(change) > 0)
    }

    pub fn line(&self) -> Line {
        let counts = Change::ALL.into_iter().filter(|change| self.count(*change) > 0);
        let counts: Vec<String> =
            counts.map(|change| format!("{} {}", self.count(change), change.presentation().1)).collect();
        let (tone, verdict) = match (self.differs(), self.count(Change::Same)) {
            (true, _) => (Severity::Bad, "✗ different"),
            (false, 0) => (Severity::Doubt, "○ nothing was compared"),
            (false, _) => (Severity::Good, "✓ no difference"),
        };
        Line {
            tone,
            text: if counts.is_empty() { verdict.into() } else { format!("{verdict}: {}", counts.join(", ")) },
        }
    }
}
