//! A pruned session's done-markers.
//!
//! The session's keyed calls are copied to a file of the same name in `markers/`, which is a recording too. That file
//! becomes a session again when something has to be recorded about one of its calls.

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use crate::engine::{Call, State, Time};
use crate::journal::{self, Arguments, CallOnly, Event, FORMAT, Header, Record, masks};
use crate::platform;
use crate::secrets::mask::Reveal;
use crate::session::{Answer, CallLocator, Error, Index, Session, Store, transcript};
use crate::util::json::raw;

impl Store {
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
}

/// Writes a session's done-markers as a recording. Returns their number and their size in bytes.
pub(super) fn write_markers(session: &Session, output: impl Write) -> io::Result<(usize, u64)> {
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
    output.flush()?;
    Ok((count, if count > 0 { bytes } else { 0 }))
}
