//! Removes old sessions, and keeps their done-markers.
//!
//! A session's keyed calls are copied to a file of the same name in `markers/`, which is a recording
//! too. That file is on disk before the session goes, and wherever both exist the session counts.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::engine::{Call, Flag, State, Time, VerifyPurpose};
use crate::journal::{self, Arguments, CallOnly, Event, FORMAT, Header, Record, masks};
use crate::platform;
use crate::secrets::mask::Reveal;
use crate::session::{Answer, CallLocator, Error, Index, Listing, Session, Store, transcript};
use crate::util::json::raw;

/// How long a tapped client is expected to retry a write whose outcome it never saw.
const RETRY_WINDOW: Duration = Duration::from_secs(86_400);
/// How the name of a marker file begins until it is whole, and the age at which a crash has left it.
const DRAFT: &str = ".draft";
const STALE_DRAFT: Duration = Duration::from_secs(3_600);

/// Why a session stays although it is old enough to go.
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

/// What became of a session that was old enough, or in a dry run what would.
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
    /// Prunes the sessions that have not changed for `age`, oldest first. `report` is told what became
    /// of each, or what kept it from being read.
    pub fn prune(
        &self,
        age: Duration,
        is_dry: bool,
        mut report: impl FnMut(Result<PruneResult, Error>),
    ) -> Result<(), Error> {
        let before = Time(Timestamp::now().as_microsecond()) - age;
        let listings = self.list(|error| report(Err(error.into())))?;
        let baselines = baselines(&listings)?;
        if !is_dry {
            self.remove_stale_drafts();
        }
        for listing in listings.iter().filter(|listing| listing.modified.as_microsecond() <= before.0) {
            match self.prune_one(listing, &baselines, is_dry) {
                // Another process has pruned it meanwhile.
                Err(_) if !listing.path.exists() => {}
                outcome => report(outcome),
            }
        }
        Ok(())
    }

    fn prune_one(&self, listing: &Listing, baselines: &Baselines, is_dry: bool) -> Result<PruneResult, Error> {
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
        pruned.kept_for = keep_reason(&session, baselines);
        if pruned.kept_for.is_some() {
            return Ok(pruned);
        }
        if is_dry {
            (pruned.markers, pruned.marker_bytes) = write_markers(&session, io::sink()).map_err(failed)?;
            return Ok(pruned);
        }
        let directory = self.home.markers();
        let draft = platform::create_private_directory(&directory)
            .and_then(|()| NamedTempFile::with_prefix_in(DRAFT, &directory));
        let draft = draft.map_err(failed)?;
        let (markers, marker_bytes) = write_markers(&session, draft.as_file()).map_err(failed)?;
        // The draft is synced before the index is locked, and renamed only after that.
        if markers > 0 {
            draft.as_file().sync_all().map_err(failed)?;
        }

        // Nobody looks up a key while the index is held, and nobody adopts the session while it is locked.
        let index = Index::lock(self)?;
        let is_unchanged = |metadata: fs::Metadata| {
            platform::is_linked(&metadata) && metadata.len() == bytes && bytes == session.extent().1
        };
        if file.try_lock_shared().is_err() || !file.metadata().is_ok_and(is_unchanged) {
            path.metadata().map_err(failed)?;
            return Ok(PruneResult { kept_for: Some(KeepReason::Live), ..pruned });
        }
        if markers > 0 {
            draft.persist(self.marker_of(path)).map_err(|error| failed(error.error))?;
            platform::sync_directory(&directory).map_err(failed)?;
            platform::sync_directory(self.home.data()).map_err(failed)?;
        }
        index.reset_scan(path);
        fs::remove_file(path).map_err(failed)?;
        Ok(PruneResult { removed: true, markers, marker_bytes, ..pruned })
    }

    /// Where a call is now, since its session may have been pruned after it was looked up.
    pub fn relocate(&self, locator: CallLocator) -> CallLocator {
        CallLocator { path: self.locate(&locator.path.file_name().unwrap_or_default().to_string_lossy()), ..locator }
    }

    pub(in crate::session) fn marker_of(&self, session: &Path) -> PathBuf {
        self.home.markers().join(session.file_name().unwrap_or_default())
    }

    /// Makes a session again of a marker whose call may be sent, since that has to be recorded. The
    /// index must be held.
    pub(in crate::session) fn restore_from_marker(
        &self,
        index: &Index,
        locator: CallLocator,
    ) -> Result<CallLocator, Error> {
        let marker = self.marker_of(&locator.path);
        if locator.path != marker {
            // A crash may have left this one, and it would go stale.
            _ = fs::remove_file(marker);
            return Ok(locator);
        }
        let may_be_sent = |call: &Call| call.is_present() && matches!(call.state(), State::NotRun | State::InDoubt);
        if !Session::load(&marker)?.call(locator.call).is_some_and(may_be_sent) {
            return Ok(locator);
        }
        self.restore_marker(index, locator)
    }

    /// Makes a session again of a pruned call's marker, so that something can be recorded about the call.
    pub fn unprune(&self, locator: CallLocator) -> Result<CallLocator, Error> {
        let index = Index::lock(self)?;
        let locator = self.relocate(locator);
        if locator.path == self.marker_of(&locator.path) { self.restore_marker(&index, locator) } else { Ok(locator) }
    }

    fn restore_marker(&self, index: &Index, locator: CallLocator) -> Result<CallLocator, Error> {
        let marker = self.marker_of(&locator.path);
        let directory = self.home.sessions();
        let name = marker.file_name().unwrap_or_default();
        let path = directory.join(name);
        index.reset_scan(&path);
        let moved = platform::create_private_directory(&directory).and_then(|()| fs::rename(&marker, &path));
        moved.map_err(journal::Error::writing(&path))?;
        Ok(CallLocator { path, ..locator })
    }

    fn remove_stale_drafts(&self) {
        for entry in fs::read_dir(self.home.markers()).into_iter().flatten().flatten() {
            let age = entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|at| at.elapsed().ok());
            if entry.file_name().to_string_lossy().starts_with(DRAFT) && age > Some(STALE_DRAFT) {
                _ = fs::remove_file(entry.path());
            }
        }
    }
}

/// For each peer's name, the earliest time from which an unsettled write counts effects. A write
/// since then may explain what a verification finds, so the recording of it has to stay.
type Baselines = HashMap<Box<str>, Time>;

fn baselines(listings: &[Listing]) -> Result<Baselines, Error> {
    let mut baselines = Baselines::new();
    for listing in listings.iter().filter(|listing| listing.summary.unsettled > 0 || listing.summary.live) {
        let session = Session::load(&listing.path)?;
        let has_baseline = |call: &&Call| {
            call.verifications().iter().any(|verification| verification.run.purpose == VerifyPurpose::Baseline)
        };
        for call in session.calls().iter().filter(has_baseline).filter(|call| is_unsettled(call) || call.is_active()) {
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

fn keep_reason(session: &Session, baselines: &Baselines) -> Option<KeepReason> {
    let any = |test: &dyn Fn(&Call) -> bool| session.calls().iter().any(|call| call.is_listed() && test(call));
    let last = session.state.last_moment();
    let may_be_retried = session.state.is_tap && Time(Timestamp::now().as_microsecond()) < last.wall + RETRY_WINDOW;
    let may_explain_effect = |call: &Call| baselines.get(&call.target.peer).is_some_and(|since| *since <= last.wall);
    let reasons = [
        (session.is_live, KeepReason::Live),
        (any(&|call| call.tasks().iter().any(|task| task.phase.is_open())), KeepReason::OpenTask),
        (any(&is_unsettled), KeepReason::Unsettled),
        (any(&|call| call.has(Flag::Orphan)), KeepReason::Orphan),
        (session.damage().next().is_some(), KeepReason::Damaged),
        (
            may_be_retried && any(&|call| call.is_write() && call.missed_result(last.steady).is_some()),
            KeepReason::Unseen,
        ),
        (any(&|call| call.is_write() && call.runs().max > 0 && may_explain_effect(call)), KeepReason::Rival),
    ];
    reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

/// Returns how many markers it wrote, in how many bytes.
fn write_markers(session: &Session, output: impl Write) -> io::Result<(usize, u64)> {
    let mut output = BufWriter::new(output);
    let mut count = 0;
    let mut bytes = 0;
    let mut line = |json: serde_json::Result<String>| {
        let line = masks::for_writing((json? + "\n").into_bytes());
        bytes += line.len() as u64;
        output.write_all(&line)
    };
    let started = session.started();
    let version = env!("CARGO_PKG_VERSION").into();
    line(serde_json::to_string(&Header { format: FORMAT, session: session.id().into(), started, version }))?;
    for peer in &session.state.peers {
        line(serde_json::to_string(&Record { t: 0, event: Event::Peer(peer.record.clone()) }))?;
    }
    let mut t = 0;
    for (index, call) in session.calls().iter_indexed() {
        if !super::copy::is_marker(session, index).map_err(io::Error::other)? {
            continue;
        }
        let (arguments, answer) = session
            .with_reveal(Reveal::MarkedMasks, || (session.payloads().arguments(call), session.payloads().answer(call)));
        let (arguments, key_at) = arguments.map_err(io::Error::other)?;
        let answer = answer.map_err(io::Error::other)?;
        let arguments = raw(&arguments);
        let body = answer.as_ref().map(|answer| raw(answer.json()));
        let mut copy = transcript(session, call, Arguments { json: &arguments, key_at }, str::to_owned);
        match answer {
            Some(Answer::Error(_)) => copy.inherit.error = body.as_deref(),
            _ => copy.inherit.result = body.as_deref(),
        }
        copy.restore.marks = call.key.clone().map(|key| (call.target.identity, key));
        t = t.max(call.opened.wall.since(Time(started.as_microsecond())).as_micros() as u64);
        let moved = (!call.is_present()).then_some(Event::Move(CallOnly { call: call.id }));
        for event in copy.into_events().into_iter().chain(moved) {
            line(serde_json::to_string(&Record { t, event }))?;
        }
        count += 1;
    }
    output.flush().map(|()| (count, if count > 0 { bytes } else { 0 }))
}
