//! What only a probe may do: send a key that has been used, and count effects for more than one call.

use std::rc::Rc;

use serde_json::Value;

use super::verify::page;
use super::{Job, Plan};
use crate::config::{Layer, Lookup, Page, Peer, ToolRules};
use crate::engine::{Approval, CallId, Finding, Hints, Key, Look, Purpose, Rules, Time};
use crate::journal::{self, Event, Looked};
use crate::protocol::mcp::key::Slot;
use crate::protocol::mcp::{self, Catalog};
use crate::runtime::{Connection, Desk, Error, Scope};

/// The tool that a probe calls, and how.
pub struct Bench {
    pub connection: Rc<Connection>,
    pub catalog: Rc<Catalog>,
    pub tool: String,
    pub rules: ToolRules,
    overrides: Layer,
}

/// One run of the verify rule.
#[derive(Clone)]
pub struct Count {
    pub by: CallId,
    pub asked: Time,
    pub page: Page,
}

impl Bench {
    /// Connects, and lists the peer's tools.
    pub async fn reach(desk: &Desk, peer: Peer, tool: String, overrides: Layer) -> Result<Bench, Error> {
        let (rules, catalog) = (peer.rules(&tool, &overrides), desk.tools(peer.clone(), &overrides, false).await?);
        Ok(Bench { connection: desk.own()?.connection(peer)?, catalog, tool, rules, overrides })
    }

    pub fn reads_key_field(&self) -> bool {
        self.connection.ready().is_some_and(|link| link.server.get().is_some_and(|server| server.reads_key_field))
    }

    /// Begins a write with one attempt, and asks no done-marker about its key. The yes that began the
    /// probe approves it. If it `is_repeat`, the peer may rightly answer it from its memory of another.
    pub fn send(
        &self,
        scope: &Scope,
        (arguments, key_at): (Value, Slot),
        key: &Key,
        is_repeat: bool,
    ) -> Result<Rc<Job>, journal::Error> {
        let mut rules = self.rules.clone();
        // The contract is on trial, so no verdict on these calls may rest on it.
        rules.rules =
            Rules { contract: None, hints: Hints::Ignore, attempts: 1, is_key_reused: is_repeat, ..rules.rules };
        if is_repeat {
            // The engine could not tell its effect from its twin's, and a baseline would hold it up.
            (rules.rules.verify, rules.verify) = (None, None);
        }
        let (parent, key, catalog) = (Some(scope.id()), Some(key.clone()), Some(self.catalog.clone()));
        let (overrides, plan) = (self.overrides.clone(), Plan::tool(&self.tool, rules, Approval::Granted));
        Job::begin(&self.connection, Plan { parent, arguments, key, key_at, overrides, catalog, ..plan })
    }

    pub async fn count(&self, scope: &Scope, lookup: &Lookup) -> Result<Count, journal::Error> {
        let recorder = &self.connection.recorder;
        let limits = Layer { timeout: self.overrides.timeout, ..Layer::default() };
        let (rules, asked) = (self.connection.peer.borrow().rules(&lookup.tool, &limits), recorder.now().steady);
        let plan = Plan::read(mcp::CALL_TOOL, &lookup.tool, lookup.args.clone(), rules);
        let read = Job::begin(&self.connection, Plan { parent: Some(scope.id()), ..plan })?;
        let page = page(recorder, read.finished().await?, lookup)?;
        Ok(Count { by: read.id, asked, page })
    }

    /// A write from outside the probe whose effect a lookup may have begun to see at `since` or later.
    pub fn rival(&self, scope: &Scope, sent: &Job, lookup: &Lookup, since: Time) -> Result<Option<CallId>, Error> {
        Ok(sent.rival(&self.rules, lookup, since, Some(scope.id()))?)
    }

    /// Records that a count showed no effect beyond those that other calls account for.
    pub fn acquit(&self, call: CallId, lookup: &Lookup, count: &Count) -> Result<(), journal::Error> {
        let recorder = &self.connection.recorder;
        let (by, took_us) = (Some(count.by), recorder.now().steady.since(count.asked).as_micros() as u64);
        let (lookup, finding) = (lookup.digest(), Finding::Effects(0));
        let look = Look { purpose: Purpose::Check, by, lookup, took_us, finding, rival: None };
        recorder.record(Event::Look(Looked { call, look })).map(drop)
    }
}
