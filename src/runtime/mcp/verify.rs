//! Runs a verify rule once, and looks for calls that could be mistaken for this one.

use std::time::Duration;

use serde_json::Value;

use crate::config::{Content, Lookup, Page, RuleOverrides, ToolRules, Verify};
use crate::engine::{Call, CallId, Digest, EffectCount, Key, State, Time, VerifyPurpose, VerifyRun};
use crate::journal::{self, CallOnly, Event, VerifyResultRecord, placeholder};
use crate::protocol::mcp::{self, Tool, ToolResult};
use crate::runtime::driver::arguments::recorded;
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::recording::hashing::HashKey;
use crate::runtime::recording::recorder::Recorder;
use crate::secrets::mask::{self, Reveal};
use crate::session::{self, Session, timestamp};
use crate::util::json::{check_token_limit, parse_object};

/// File times are coarse, and a session's last effect may show a while after its last record.
const FILE_TIME_SLACK: Duration = Duration::from_secs(2);

impl CallDriver {
    pub async fn run_verify_rule(
        &self,
        purpose: VerifyPurpose,
        budget: Option<Duration>,
    ) -> Result<(), journal::Error> {
        let asked = self.recorder.now().steady;
        let key = self.recorder.call(self.index).sent_key().cloned();
        let lookup = match &self.rules.verify {
            Some(verify) => fill_lookup(verify, &self.arguments()?.0, key.as_ref()),
            None => Err("there is no verify rule".into()),
        };
        let (by, digest, mut finding) = match &lookup {
            Ok(lookup) => {
                let digest = self.recorder.lookup_digest(&self.recorder.call(self.index), lookup)?;
                let (by, page) = self.read(lookup, budget).await?;
                let finding = if purpose == VerifyPurpose::Check {
                    self.against_baseline(page, lookup, digest)?
                } else {
                    page.finding
                };
                (Some(by), digest, finding)
            }
            Err(problem) => (None, Digest::default(), EffectCount::Failed(problem.clone())),
        };

        if let Some(problem) = self.subject_mismatch()? {
            finding = EffectCount::Failed(problem);
        }

        // Rivals are sought after the read, so that any whose effect it saw is on record by now.
        let baseline = self.recorder.call(self.index).baseline(digest).map(|baseline| baseline.started);
        let has_seen_any = matches!(
            finding,
            EffectCount::Effects(1..) | EffectCount::Signs(1..) | EffectCount::Partial { matches: 1.., .. }
        );
        let mut rival = None;
        if let (Ok(lookup), Some(since), VerifyPurpose::Check, true) = (&lookup, baseline, purpose, has_seen_any) {
            match self.find_rival(&self.rules, lookup, since, None) {
                Ok(found) => rival = found,
                Err(error) => {
                    finding = EffectCount::Failed(format!("other sessions could not be searched for rivals: {error}"))
                }
            }
        }
        let took_us = self.recorder.now().steady.since(asked).as_micros() as u64;
        let look = VerifyRun { purpose, by, lookup: digest, took_us, finding, rival };
        self.recorder.record(Event::Look(VerifyResultRecord { call: self.id, look })).map(drop)
    }

    /// What a check shows, given that its baseline may have been one page of a longer list. Such a baseline may have
    /// missed older effects, so it gives no exact count, and a further match is this call's only if it is surely new.
    fn against_baseline(&self, page: Page, lookup: &Lookup, digest: Digest) -> Result<EffectCount, journal::Error> {
        let baseline = self.recorder.call(self.index).baseline(digest).map(|baseline| baseline.run.clone());
        let is_unique = self.rules.rules.verify.as_ref().is_some_and(|proof| proof.unique);
        let (Some(baseline), Some(matches @ 1..), false) = (baseline, page.finding.matches(), is_unique) else {
            return Ok(page.finding);
        };
        let read = baseline.by.and_then(|by| self.recorder.session().state.call_index(by));
        let earlier = read.map(|read| self::read_page(&self.recorder, read, lookup)).transpose()?;
        let earlier = earlier.filter(|earlier| earlier.sign().is_some());
        if earlier.is_none() && !matches!(baseline.finding, EffectCount::Partial { .. }) {
            return Ok(page.finding);
        }
        if Some(matches) > baseline.finding.matches() && !earlier.is_some_and(|earlier| page.extends(&earlier)) {
            let problem = "its baseline was one page of a longer list, so what it found may be older than this call";
            return Ok(EffectCount::Failed(problem.into()));
        }
        Ok(if page.sign().is_some() { page.finding } else { EffectCount::Signs(matches) })
    }

    /// Makes the read as a child call with one attempt. The engine decides whether to look again.
    async fn read(&self, lookup: &Lookup, budget: Option<Duration>) -> Result<(CallId, Page), journal::Error> {
        let mut rules = self
            .connection
            .peer
            .borrow()
            .rules(&lookup.tool, &RuleOverrides { attempts: Some(1), ..RuleOverrides::default() });
        rules.rules.budget = rules.rules.budget.into_iter().chain(budget).min();
        let plan = CallSpec {
            parent: Some(self.id),
            ..CallSpec::read(mcp::CALL_TOOL, &lookup.tool, lookup.args.clone(), rules)
        };
        let child = CallDriver::begin(&self.connection, plan)?;
        tokio::select! {
            _ = child.finished() => {}
            _ = self.halted() => drop(self.recorder.record(Event::Cancel(CallOnly { call: child.id }))?),
        }
        Ok((child.id, read_page(&self.recorder, child.finished().await?, lookup)?))
    }

    /// A write in any session whose effect this lookup may have begun to see at `since` or later.
    /// The calls of a `probe` are no rivals to each other.
    pub fn find_rival(
        &self,
        rules: &ToolRules,
        lookup: &Lookup,
        since: Time,
        probe: Option<CallId>,
    ) -> Result<Option<CallId>, session::Error> {
        let own = self.recorder.session();
        if let Some(rival) = self.find_rival_in(&own, rules, lookup, since, probe)? {
            return Ok(Some(rival));
        }
        // Each session has a steady clock of its own, so they are compared by the wall clock.
        let since = since - clock_drift(&own);
        let quiet_before = timestamp(since - rules.rules.settle.unwrap_or_default() - FILE_TIME_SLACK);
        for listing in self.recorder.store.list(drop)? {
            let is_quiet = listing.modified < quiet_before && listing.summary.unsettled == 0;
            if is_quiet || listing.path == own.path() {
                continue;
            }
            let other = Session::load(&listing.path)?;
            if let Some(rival) = self.find_rival_in(&other, rules, lookup, since - clock_drift(&other), None)? {
                return Ok(Some(rival));
            }
        }
        Ok(None)
    }

    /// Another write is on the same lookup if its own rule says so, or if ours does with its
    /// arguments. Only a rule of its own that looks with another tool puts it elsewhere.
    fn find_rival_in(
        &self,
        session: &Session,
        rules: &ToolRules,
        lookup: &Lookup,
        since: Time,
        probe: Option<CallId>,
    ) -> Result<Option<CallId>, journal::Error> {
        // Peers are matched by name: one server started from two directories may keep one ledger.
        let subject = self.recorder.call(self.index).target.clone();
        let is_candidate = |call: &&Call| {
            call.id != self.id
                && (probe.is_none() || call.parent != probe)
                && call.target.peer == subject.peer
                && call.is_write()
                && !call.is_moved
                && call.may_show_after(since)
                && call.rules.verify.as_ref().is_none_or(|proof| proof.tool == lookup.tool)
        };
        let sealed = HashKey::load(&self.recorder.store.home)?.map(|seal| seal.digest(&lookup.digest().0));
        let keyed = self.recorder.sink.with_masker(|masker| masker.keyed_if_used(lookup.digest()))?;
        let is_ours = |digest: Digest| [Some(lookup.digest()), sealed, keyed].contains(&Some(digest));
        for call in session.calls().iter().filter(is_candidate) {
            let arguments: Value = recorded(session, call, Reveal::Everything)?.0;
            let ours = rules.verify.as_ref().and_then(|verify| fill_lookup(verify, &arguments, call.key.as_ref()).ok());
            let mut looks = call.verifications().iter().map(|it| it.run.lookup).filter(|it| *it != Digest::default());
            // Without its arguments, only a lookup that it made by the same rule shows that it is elsewhere.
            let is_elsewhere = call.target.name == subject.name && looks.clone().next().is_some();
            let is_unknown = ours.is_none()
                && !is_elsewhere
                && (session.lacks_arguments(call)? || session.lost_secret_in_arguments(call)?.is_some());
            if ours.as_ref() == Some(lookup) || is_unknown || looks.any(is_ours) {
                return Ok(Some(call.id));
            }
        }
        Ok(None)
    }
}

/// A rule's lookup for some arguments, unless it needs any that were withheld, or a secret that is gone.
pub fn fill_lookup(verify: &Verify, arguments: &Value, key: Option<&Key>) -> Result<Lookup, String> {
    let lookup = verify.lookup(arguments, key);
    let json = arguments.to_string();
    if let Some(mask) = mask::first_ours(&json) {
        // A lookup that uses no mask is the same whatever is in their place.
        let other = serde_json::from_str(&mask::unmarked(&json)).unwrap_or_default();
        if verify.lookup(&other, key) != lookup {
            return Err(format!("the rule needs a secret that was recorded as {mask}, and its value is not at hand"));
        }
    }
    if !arguments[placeholder::FIELD].as_str().is_some_and(placeholder::is_placeholder) {
        return lookup;
    }
    let known = verify.lookup(&mcp::key::without(arguments.clone(), &[placeholder::FIELD.into()]), key);
    known.ok().filter(|known| lookup.as_ref() == Ok(known)).ok_or("the rule needs arguments that were not kept".into())
}

/// What the answer to a lookup's read shows.
pub fn read_page(recorder: &Recorder, read: usize, lookup: &Lookup) -> Result<Page, journal::Error> {
    let session = recorder.session();
    let call = &session.calls()[read];
    let failed = |problem: String| Ok(Page::from(EffectCount::Failed(problem)));
    let answer = session.with_reveal(Reveal::Everything, || session.answer(call))?;
    let result = answer.filter(|_| call.state() == State::Done).map(|answer| answer.json().to_owned());
    if let Some(Err(problem)) = result.as_deref().map(check_token_limit) {
        return failed(format!("its result cannot be read: {problem}"));
    }
    let Some(json) = result else {
        return failed(call.attempts.last().map_or("it was never sent".into(), |attempt| attempt.describe_outcome()));
    };
    if placeholder::is_withheld(&json) || mask::holds_ours(&json) {
        return failed("its result was not kept".into());
    }
    let (Some(result), Ok(mut envelope)) = (ToolResult::parse(&json), parse_object(&json)) else {
        return failed("its result is malformed".into());
    };
    envelope.retain(|name, _| name != "content" && name != "structuredContent");
    let catalog = session.state.peer(call.target.identity).map(|peer| session.catalog(peer)).transpose()?.flatten();
    let schema = catalog.as_ref().and_then(|(catalog, _)| catalog.find(&lookup.tool)).map(Tool::schema);
    let content =
        Content { structured: result.structured.as_ref(), texts: &result.texts(), envelope: &envelope.into() };
    Ok(lookup.read(&content, schema.unwrap_or(&Value::Null)))
}

/// How far a session's steady clock has moved apart from the wall clock, in either direction.
fn clock_drift(session: &Session) -> Duration {
    let last = session.state.last_moment();
    last.wall.since(last.steady).max(last.steady.since(last.wall))
}
