//! Removes old sessions, and keeps their done-markers.
//!
//! The file of markers is on disk before the session is removed, and wherever both exist the session counts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::markers::write_markers;
use crate::config::Retention;
use crate::engine::{Call, Flag, Time, VerifyPurpose};
use crate::platform;
use crate::session::{Error, Index, Listing, Session, Store};
use crate::util::progress;

/// How long a tapped client is expected to retry a write whose outcome it never saw.
const RETRY_WINDOW: Duration = Duration::from_secs(86_400);
/// The prefix of a file of markers that is still being written.
const TEMPORARY_PREFIX: &str = ".draft";
/// A temporary file of this age was left by a crash.
const STALE_TEMPORARY_AGE: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PruneMode {
    DryRun,
    Remove,
}

/// Which limit a session is beyond.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    Age,
    Size,
}

/// Why a session stays although it is beyond a limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeepReason {
    Live,
    Unsettled,
    OpenTask,
    Orphan,
    Unseen,
    Rival,
    Damaged,
}

impl KeepReason {
    pub fn meaning(self) -> &'static str {
        match self {
            KeepReason::Live => "it is in use",
            KeepReason::Unsettled => "it has an unsettled write",
            KeepReason::OpenTask => "it has an open task",
            KeepReason::Orphan => "it has an orphan",
            KeepReason::Unseen => "an agent may still retry one of its writes",
            KeepReason::Rival => "verifying another session's write depends on it",
            KeepReason::Damaged => "a damaged line may hold a key",
        }
    }
}

/// What became of a session that was beyond a limit, or in a dry run what would.
#[derive(Clone, Debug, Serialize)]
pub struct PruneResult {
    pub id: String,
    pub path: PathBuf,
    pub bytes: u64,
    pub removed: bool,
    pub kept_for: Option<KeepReason>,
    /// How many done-markers outlive it, and the room that they take.
    pub markers: usize,
    pub marker_bytes: u64,
}

impl Store {
    /// Prunes the sessions that are beyond the `limits`, oldest first, and then shrinks the index. `report` is told what
    /// became of each, or what kept it from being read. Returns the bytes by which the index shrank.
    pub fn prune(
        &self,
        limits: Retention,
        mode: PruneMode,
        mut report: impl FnMut(Result<PruneResult, Error>),
    ) -> Result<u64, Error> {
        let before = limits.max_age.map(|age| now() - age);
        let mut is_partial = false;
        let listings = self.list(|error| {
            is_partial |= error.leaves_out_a_session();
            report(Err(error.into()));
        })?;
        let baselines = Baselines { by_peer: earliest_baselines(&listings)?, is_partial };
        if mode == PruneMode::Remove {
            self.remove_stale_temporaries();
        }
        let mut total_bytes: u64 = listings.iter().map(|listing| listing.bytes).sum();
        for (position, listing) in progress::track("Pruning sessions", &listings).enumerate() {
            let is_latest = position + 1 == listings.len();
            let cause = if before.is_some_and(|before| listing.modified.as_microsecond() <= before.0) {
                Cause::Age
            } else if limits.max_bytes.is_some_and(|max_bytes| total_bytes > max_bytes) && !is_latest {
                Cause::Size
            } else {
                continue;
            };
            let outcome = self.prune_one(listing, cause, &baselines, mode);
            // Another process has pruned it meanwhile.
            let is_gone = outcome.is_err() && !listing.path.exists();
            if is_gone || outcome.as_ref().is_ok_and(|pruned| pruned.kept_for.is_none()) {
                total_bytes -= listing.bytes;
            }
            if !is_gone {
                report(outcome);
            }
        }
        if mode == PruneMode::Remove { self.shrink_index() } else { Ok(0) }
    }

    fn prune_one(
        &self,
        listing: &Listing,
        cause: Cause,
        baselines: &Baselines,
        mode: PruneMode,
    ) -> Result<PruneResult, Error> {
        let Listing { summary, path, bytes, .. } = listing;
        let id = summary.id.clone();
        let bytes = *bytes;
        let mut pruned =
            PruneResult { id, path: path.clone(), bytes, removed: false, kept_for: None, markers: 0, marker_bytes: 0 };
        let failed = |cause| Error::Prune { path: path.clone(), cause };
        let file = File::open(path).map_err(failed)?;
        let session = Session::load(path)?;
        if session.is_imported() {
            return Err(failed(io::Error::other("it is not a recording that indoubt made")));
        }
        pruned.kept_for = keep_reason(&session, cause, baselines);
        if pruned.kept_for.is_some() {
            return Ok(pruned);
        }
        if mode == PruneMode::DryRun {
            (pruned.markers, pruned.marker_bytes) = write_markers(&session, io::sink()).map_err(failed)?;
            return Ok(pruned);
        }
        let directory = self.home.markers();
        let temporary = platform::create_private_directory(&directory)
            .and_then(|()| NamedTempFile::with_prefix_in(TEMPORARY_PREFIX, &directory));
        let temporary = temporary.map_err(failed)?;
        let (markers, marker_bytes) = write_markers(&session, temporary.as_file()).map_err(failed)?;
        // The file is synced before the index is locked, and renamed only after that.
        if markers > 0 {
            temporary.as_file().sync_all().map_err(failed)?;
        }

        // Nobody looks up a key while the index is held, and nobody adopts the session while it is locked.
        let index = Index::lock(self)?;
        let is_unchanged = |metadata: fs::Metadata| {
            platform::is_linked(&metadata) && metadata.len() == bytes && bytes == session.extent().total
        };
        if file.try_lock_shared().is_err() || !file.metadata().is_ok_and(is_unchanged) {
            path.metadata().map_err(failed)?;
            return Ok(PruneResult { kept_for: Some(KeepReason::Live), ..pruned });
        }
        if markers > 0 {
            temporary.persist(self.marker_of(path)).map_err(|error| failed(error.error))?;
            platform::sync_directory(&directory).map_err(failed)?;
            platform::sync_directory(self.home.data()).map_err(failed)?;
        }
        index.reset_scan(path);
        fs::remove_file(path).map_err(failed)?;
        Ok(PruneResult { removed: true, markers, marker_bytes, ..pruned })
    }

    fn remove_stale_temporaries(&self) {
        for entry in fs::read_dir(self.home.markers()).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|at| at.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX) && age > Some(STALE_TEMPORARY_AGE) {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// The times from which unsettled writes count effects. A write since then may explain what a verification finds, so
/// the recording of it has to stay.
struct Baselines {
    /// The earliest for each peer's name.
    by_peer: HashMap<Box<str>, Time>,
    /// A session could not be read, and may hold any baseline.
    is_partial: bool,
}

impl Baselines {
    fn may_count(&self, call: &Call, ended: Time) -> bool {
        self.is_partial || self.by_peer.get(&call.target.peer).is_some_and(|since| *since <= ended)
    }
}

fn earliest_baselines(listings: &[Listing]) -> Result<HashMap<Box<str>, Time>, Error> {
    let mut baselines = HashMap::<Box<str>, Time>::new();
    for listing in listings.iter().filter(|listing| listing.summary.unsettled > 0 || listing.summary.live) {
        let session = Session::load(&listing.path)?;
        for call in session
            .calls()
            .iter()
            .filter(|call| has_baseline(call))
            .filter(|call| is_unsettled(call) || call.is_active())
        {
            let since = call.opened.wall - call.rules.settle.unwrap_or_default();
            baselines
                .entry(call.target.peer.clone())
                .and_modify(|earliest| *earliest = since.min(*earliest))
                .or_insert(since);
        }
    }
    Ok(baselines)
}

fn is_unsettled(call: &Call) -> bool {
    call.is_listed() && call.is_write() && (call.is_unsettled() || call.needs_attention())
}

fn has_baseline(call: &Call) -> bool {
    call.verifications().iter().any(|verification| verification.run.purpose == VerifyPurpose::Baseline)
}

/// Whether a write is unsettled only because it got an error, which does not show that it had no effect.
///
/// A write with a baseline can still be verified, and that needs the sessions of its rivals. [`Baselines`] keeps those
/// only while the write's own session is there.
fn is_ordinary_failure(call: &Call) -> bool {
    call.is_failed_write() && !call.needs_attention() && !has_baseline(call)
}

fn now() -> Time {
    Time(Timestamp::now().as_microsecond())
}

fn keep_reason(session: &Session, cause: Cause, baselines: &Baselines) -> Option<KeepReason> {
    let any = |test: &dyn Fn(&Call) -> bool| session.calls().iter().any(|call| call.is_listed() && test(call));
    let last = session.state.last_moment();
    let is_recent = now() < last.wall + RETRY_WINDOW;
    let is_hook = session.state.agent.as_ref().is_some_and(|agent| agent.is_hook);
    let may_be_retried = (session.state.is_tap || is_hook) && is_recent;
    // A failure is old once the user's own age limit says so, unless a client may still retry it.
    let are_failures_old = !is_recent || (cause == Cause::Age && !session.state.is_tap && !is_hook);
    // No process owns a hook's recording between two of the agent's calls.
    let is_agent_at_work = is_hook && is_recent && cause == Cause::Size;
    let reasons = [
        (session.is_live || is_agent_at_work, KeepReason::Live),
        (any(&|call| call.tasks().iter().any(|task| task.phase.is_open())), KeepReason::OpenTask),
        (any(&|call| is_unsettled(call) && !(are_failures_old && is_ordinary_failure(call))), KeepReason::Unsettled),
        (any(&|call| call.has(Flag::Orphan)), KeepReason::Orphan),
        (session.damage().next().is_some(), KeepReason::Damaged),
        (
            may_be_retried && any(&|call| call.is_write() && call.missed_result(last.steady).is_some()),
            KeepReason::Unseen,
        ),
        (
            any(&|call| call.is_write() && call.runs().max > 0 && baselines.may_count(call, last.wall)),
            KeepReason::Rival,
        ),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}
