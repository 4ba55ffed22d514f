//! The findings in each of the agents' own sessions, cached so that a list need not read them again.
//!
//! The cache is a file of JSON lines, of which the last for each path counts. It holds counts, and nothing that was said.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Store;
use crate::engine::{Call, Digest, Flag, State};
use crate::import::agents::FoundSession;
use crate::platform;
use crate::session::Timeline;
use crate::shell;
use crate::util::json::digest_of;
use crate::util::text::plural;

/// The file is begun again once it has this many more lines than sessions.
const MAX_OUTDATED_LINES: usize = 10_000;

/// The counts of findings are of remote writes. `sessions --agents --json` prints these fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSummary {
    pub calls: usize,
    pub in_doubt: usize,
    pub duplicates: usize,
    pub maybe_duplicates: usize,
}

impl AgentSummary {
    pub fn of(timeline: &Timeline) -> AgentSummary {
        let calls =
            || timeline.order().iter().map(|call_ref| timeline.get(*call_ref).1).filter(|call| call.is_listed());
        let count = |test: fn(&Call) -> bool| calls().filter(|call| call.is_remote_write() && test(call)).count();
        AgentSummary {
            calls: calls().count(),
            in_doubt: count(|call| call.state() == State::InDoubt),
            duplicates: count(|call| call.has(Flag::Duplicate)),
            maybe_duplicates: count(|call| call.has(Flag::MaybeDuplicate)),
        }
    }

    pub fn has_findings(&self) -> bool {
        self.in_doubt + self.duplicates + self.maybe_duplicates > 0
    }

    /// The findings, in a few words.
    pub fn status(&self) -> String {
        let counts = [
            (self.duplicates, plural(self.duplicates, "duplicate")),
            (self.maybe_duplicates, plural(self.maybe_duplicates, "possible duplicate")),
            (self.in_doubt, format!("{} in doubt", self.in_doubt)),
        ];
        Vec::from_iter(counts.into_iter().filter(|(count, _)| *count > 0).map(|(_, words)| words)).join(", ")
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    path: PathBuf,
    modified: Timestamp,
    bytes: u64,
    /// Stands for the release and the user's table of commands.
    rules: Digest,
    /// When the user's own sessions last changed. A tap or the operator may have settled a finding since.
    home_changed: Option<SystemTime>,
    summary: AgentSummary,
}

pub struct SummaryCache {
    store: Store,
    entries: HashMap<PathBuf, Entry>,
    rules: Digest,
    home_changed: Option<SystemTime>,
}

impl SummaryCache {
    pub fn load(store: &Store) -> SummaryCache {
        let rules = digest_of(&(env!("CARGO_PKG_VERSION"), shell::user_commands()));
        let mut cache = SummaryCache { store: store.clone(), entries: HashMap::new(), rules, home_changed: None };
        let lines = std::fs::File::open(cache.path())
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
        let mut count = 0;
        for entry in lines.inspect(|_| count += 1).filter_map(|line| serde_json::from_str::<Entry>(&line).ok()) {
            cache.entries.insert(entry.path.clone(), entry);
        }
        if count > cache.entries.len() + MAX_OUTDATED_LINES && std::fs::remove_file(cache.path()).is_ok() {
            cache.append(cache.entries.values());
        }
        cache
    }

    pub fn look_at_home(&mut self) {
        let modified = |path: PathBuf| path.metadata().and_then(|file| file.modified()).ok();
        self.home_changed = modified(self.store.home.sessions()).max(modified(super::adoptions::log_path(&self.store)));
    }

    pub fn get(&self, session: &FoundSession) -> Option<AgentSummary> {
        let entry = self.entries.get(&session.path)?;
        let is_current = (entry.modified, entry.bytes, entry.rules) == (session.modified, session.bytes, self.rules)
            && (entry.home_changed == self.home_changed || !entry.summary.has_findings());
        is_current.then_some(entry.summary)
    }

    pub fn extend(&mut self, session: &FoundSession, summary: Option<AgentSummary>) {
        let Some(summary) = summary else { return };
        let FoundSession { modified, bytes, .. } = *session;
        let entry = Entry {
            path: session.path.clone(),
            modified,
            bytes,
            rules: self.rules,
            home_changed: self.home_changed,
            summary,
        };
        self.append([&entry]);
        self.entries.insert(entry.path.clone(), entry);
    }

    fn path(&self) -> PathBuf {
        self.store.home.data().join("agent-summaries.jsonl")
    }

    /// A home that cannot be written to only costs time.
    fn append<'a>(&self, entries: impl IntoIterator<Item = &'a Entry>) {
        let lines: String =
            entries.into_iter().filter_map(|entry| Some(serde_json::to_string(entry).ok()? + "\n")).collect();
        _ = platform::create_private_directory(self.store.home.data())
            .and_then(|()| platform::private_file().create(true).append(true).open(self.path()))
            .and_then(|mut file| file.write_all(lines.as_bytes()));
    }
}
