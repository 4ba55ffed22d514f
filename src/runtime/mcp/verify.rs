//! Runs a verify rule once: reads with another tool, and counts the effects that it shows.

use std::time::Duration;

use serde_json::Value;

use super::driver::McpDriver;
use super::rivals::RivalSearch;
use crate::config::{Content, Lookup, Page, RuleOverrides};
use crate::engine::{CallId, CallIndex, Digest, EffectCount, State, VerifyPurpose, VerifyRun};
use crate::journal::{self, CallOnly, Event, VerifyResultRecord, placeholder};
use crate::protocol::jsonrpc::parse_or_null;
use crate::protocol::mcp::{self, Tool, ToolResult};
use crate::runtime::arguments::{LookupError, fill_lookup};
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::recording::recorder::Recorder;
use crate::secrets::mask::{self, Reveal};
use crate::session::latest_catalog;

pub async fn run_rule(
    driver: &CallDriver,
    purpose: VerifyPurpose,
    budget: Option<Duration>,
) -> Result<(), journal::Error> {
    let started = driver.recorder.now().steady;
    let key = driver.call().sent_key().cloned();
    let lookup = match &driver.rules.verify {
        Some(verify) => fill_lookup(verify, &driver.arguments()?.0, key.as_ref()),
        None => Err(LookupError::NoRule),
    };
    let (by, digest, mut finding) = match &lookup {
        Ok(lookup) => {
            let digest = driver.recorder.lookup_digest(&driver.call(), lookup)?;
            let (by, page) = read(driver, lookup, budget).await?;
            let finding = if purpose == VerifyPurpose::Check {
                against_baseline(driver, page, lookup, digest)?
            } else {
                page.finding
            };
            (Some(by), digest, finding)
        }
        Err(problem) => (None, Digest::default(), EffectCount::Failed(problem.to_string())),
    };

    if let Some(problem) = driver.subject_mismatch()? {
        finding = EffectCount::Failed(problem);
    }

    // Rivals are sought after the read, so that any whose effect it saw is on record by now.
    let baseline = driver.call().baseline(digest).map(|baseline| baseline.started);
    let has_seen_any = matches!(
        finding,
        EffectCount::Effects(1..) | EffectCount::Signs(1..) | EffectCount::Partial { matches: 1.., .. }
    );
    let mut rival = None;
    if purpose == VerifyPurpose::Check
        && has_seen_any
        && let Ok(lookup) = &lookup
        && let Some(since) = baseline
    {
        let search = RivalSearch { driver, rules: &driver.rules, lookup };
        match search.find(since, None) {
            Ok(found) => rival = found,
            Err(error) => {
                finding = EffectCount::Failed(format!("other sessions could not be searched for rivals: {error}"));
            }
        }
    }
    let took_us = driver.recorder.now().steady.since(started).as_micros() as u64;
    let look = VerifyRun { purpose, by, lookup: digest, took_us, finding, rival };
    driver.recorder.record(Event::Look(VerifyResultRecord { call: driver.id, look })).map(drop)
}

/// The finding of a check, given that its baseline may have been one page of a longer list. Such a baseline may have
/// missed older effects, so it gives no exact count, and a further match is this call's only if it is surely new.
fn against_baseline(
    driver: &CallDriver,
    page: Page,
    lookup: &Lookup,
    digest: Digest,
) -> Result<EffectCount, journal::Error> {
    let baseline = driver.call().baseline(digest).map(|baseline| baseline.run.clone());
    let is_unique = driver.rules.rules.verify.as_ref().is_some_and(|verify| verify.unique);
    if is_unique {
        return Ok(page.finding);
    }
    let (Some(baseline), Some(matches @ 1..)) = (baseline, page.finding.matches()) else {
        return Ok(page.finding);
    };
    let read = baseline.by.and_then(|by| driver.recorder.session().state.call_index(by));
    let earlier = read.map(|read| read_page(&driver.recorder, read, lookup)).transpose()?;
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
async fn read(
    driver: &CallDriver,
    lookup: &Lookup,
    budget: Option<Duration>,
) -> Result<(CallId, Page), journal::Error> {
    let mut rules = driver
        .connection
        .peer
        .borrow()
        .rules(&lookup.tool, &RuleOverrides { attempts: Some(1), ..RuleOverrides::default() });
    rules.rules.budget = rules.rules.budget.into_iter().chain(budget).min();
    let spec = CallSpec {
        parent: Some(driver.id),
        ..CallSpec::read(mcp::CALL_TOOL, &lookup.tool, lookup.args.clone(), rules)
    };
    let child = McpDriver::begin(&driver.connection, spec)?;
    tokio::select! {
        _ = child.finished() => {}
        _ = driver.halted() => drop(driver.recorder.record(Event::Cancel(CallOnly { call: child.id }))?),
    }
    Ok((child.id, read_page(&driver.recorder, child.finished().await?, lookup)?))
}

/// Counts the effects in the answer to a lookup's read.
pub fn read_page(recorder: &Recorder, read: CallIndex, lookup: &Lookup) -> Result<Page, journal::Error> {
    let session = recorder.session();
    let call = &session.calls()[read];
    let failed = |problem: String| Ok(Page::from(EffectCount::Failed(problem)));
    let answer = session.with_reveal(Reveal::Everything, || session.payloads().answer(call))?;
    let result = if call.state() == State::Done { answer.map(|answer| answer.json().to_owned()) } else { None };
    let Some(json) = result else {
        return failed(call.attempts.last().map_or("it was never sent".into(), |attempt| attempt.describe_outcome()));
    };
    let envelope = match parse_or_null(&json) {
        Ok(envelope) => envelope,
        Err(problem) => return failed(format!("its result cannot be read: {problem}")),
    };
    if placeholder::is_withheld(&json) || mask::holds_ours(&json) {
        return failed("its result was not kept".into());
    }
    let (Some(result), Value::Object(mut envelope)) = (ToolResult::parse(&json), envelope) else {
        return failed("its result is malformed".into());
    };
    envelope.retain(|name, _| name != "content" && name != "structuredContent");
    let catalog =
        session.state.peer(call.target.identity).map(|peer| latest_catalog(&session, peer)).transpose()?.flatten();
    let schema = catalog.as_ref().and_then(|(catalog, _)| catalog.find(&lookup.tool)).map(Tool::schema);
    let content =
        Content { structured: result.structured.as_ref(), texts: &result.texts(), envelope: &envelope.into() };
    Ok(lookup.read(&content, schema.unwrap_or(&Value::Null)))
}
