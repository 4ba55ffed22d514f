//! The operations that only a probe may use: sending a used key, and counting effects for more than one call.

use std::rc::Rc;

use serde_json::Value;

use super::group::CallGroup;
use crate::config::{Lookup, Page, Peer, RuleOverrides, ToolRules};
use crate::engine::{Approval, CallId, EffectCount, HintPolicy, Key, Rules, Time, VerifyPurpose, VerifyRun};
use crate::journal::{self, Event, VerifyResultRecord};
use crate::protocol::mcp::key::KeyPath;
use crate::protocol::mcp::{self, Catalog};
use crate::runtime::api::{CacheUse, Runtime};
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::error::Error;
use crate::runtime::mcp::client::McpClient;
use crate::runtime::mcp::driver::McpDriver;
use crate::runtime::mcp::rivals::RivalSearch;
use crate::runtime::mcp::verify::read_page;
use crate::runtime::peer::connection::Connection;

/// The tool that a probe calls, and how.
pub struct ProbeTarget {
    pub connection: Rc<Connection>,
    pub catalog: Rc<Catalog>,
    pub tool: String,
    pub rules: ToolRules,
    overrides: RuleOverrides,
}

/// One run of the verify rule.
#[derive(Clone)]
pub struct ProbeCount {
    pub by: CallId,
    pub asked_at: Time,
    pub page: Page,
}

impl ProbeTarget {
    /// Connects, and lists the peer's tools.
    pub async fn connect(
        runtime: &Runtime,
        peer: Peer,
        tool: String,
        arguments: &Value,
        overrides: RuleOverrides,
    ) -> Result<ProbeTarget, Error> {
        let mut rules = peer.rules(&tool, &overrides);
        let catalog = runtime.tools(peer.clone(), &overrides, CacheUse::Allow).await?;
        peer.refine(&mut rules, &tool, &overrides, &*catalog, Some(arguments));
        Ok(ProbeTarget { connection: runtime.own_session()?.connection(peer)?, catalog, tool, rules, overrides })
    }

    pub fn reads_key_field(&self) -> bool {
        McpClient::of(&self.connection)
            .ready_link()
            .is_some_and(|link| link.server.get().is_some_and(|server| server.reads_key_field))
    }

    /// Begins a write with one attempt, without checking the done-markers for its key. The confirmation that began the
    /// probe approves the write. If `is_repeat`, the peer may rightly answer with an earlier call's stored result.
    pub fn send(
        &self,
        group: &CallGroup,
        (arguments, key_at): (Value, KeyPath),
        key: &Key,
        is_repeat: bool,
    ) -> Result<Rc<CallDriver>, journal::Error> {
        let mut rules = self.rules.clone();
        // The contract is under test, so no verdict on these calls may rest on it.
        rules.rules =
            Rules { contract: None, hints: HintPolicy::Ignore, attempts: 1, is_key_reused: is_repeat, ..rules.rules };
        if is_repeat {
            // The engine could not tell a repeat's effect from the first call's, and taking a baseline would delay the
            // repeat.
            rules.rules.verify = None;
            rules.verify = None;
        }
        let parent = Some(group.id());
        let key = Some(key.clone());
        let catalog = Some(self.catalog.clone());
        let overrides = self.overrides.clone();
        let spec = CallSpec::tool(&self.tool, rules, Approval::Granted);
        McpDriver::begin(&self.connection, CallSpec { parent, arguments, key, key_at, overrides, catalog, ..spec })
    }

    pub async fn count(&self, group: &CallGroup, lookup: &Lookup) -> Result<ProbeCount, journal::Error> {
        let recorder = &self.connection.recorder;
        let limits = RuleOverrides { timeout: self.overrides.timeout, ..RuleOverrides::default() };
        let rules = self.connection.peer.borrow().rules(&lookup.tool, &limits);
        let asked = recorder.now().steady;
        let spec = CallSpec::read(mcp::CALL_TOOL, &lookup.tool, lookup.args.clone(), rules);
        let read = McpDriver::begin(&self.connection, CallSpec { parent: Some(group.id()), ..spec })?;
        let page = read_page(recorder, read.finished().await?, lookup)?;
        Ok(ProbeCount { by: read.id, asked_at: asked, page })
    }

    /// A write from outside the probe whose effect a lookup may have begun to see at `since` or later.
    pub fn find_rival(
        &self,
        group: &CallGroup,
        sent: &CallDriver,
        lookup: &Lookup,
        since: Time,
    ) -> Result<Option<CallId>, Error> {
        Ok(RivalSearch { driver: sent, rules: &self.rules, lookup }.find(since, Some(group.id()))?)
    }

    /// Records that a count showed no effect beyond those that other calls account for.
    pub fn record_no_effect(&self, call: CallId, lookup: &Lookup, count: &ProbeCount) -> Result<(), journal::Error> {
        let recorder = &self.connection.recorder;
        let by = Some(count.by);
        let took_us = recorder.now().steady.since(count.asked_at).as_micros() as u64;
        let lookup = lookup.digest();
        let finding = EffectCount::Effects(0);
        let look = VerifyRun { purpose: VerifyPurpose::Check, by, lookup, took_us, finding, rival: None };
        recorder.record(Event::Look(VerifyResultRecord { call, look })).map(drop)
    }
}
