//! Runs a verify rule once: reads with another tool, and counts the effects that it shows.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::driver::McpDriver;
use super::rivals::RivalSearch;
use crate::config::{Content, Lookup, Page, Pages, RuleOverrides};
use crate::engine::{CallId, CallIndex, Digest, EffectCount, State, VerifyPurpose, VerifyRun};
use crate::journal::{self, CallOnly, Event, VerifyResultRecord, placeholder};
use crate::protocol::jsonrpc::parse_or_null;
use crate::protocol::mcp::{self, Tool, ToolResult};
use crate::runtime::arguments::{LookupError, fill_lookup};
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::recording::recorder::Recorder;
use crate::secrets::mask::{self, Reveal};
use crate::session::recorded_tools;

/// The user did not ask for a pack's baseline, so that holds a write up for no longer than this.
const PACK_BASELINE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run_rule(mcp: &McpDriver, purpose: VerifyPurpose, budget: Option<Duration>) -> Result<(), journal::Error> {
    let driver = &*mcp.driver;
    let rules = driver.verify_rules();
    let started = driver.recorder.now().steady;
    let is_from_pack = rules.rules.pack.as_ref().is_some_and(|pack| pack.gives_verify);
    let pack_limit = (is_from_pack && purpose == VerifyPurpose::Baseline).then_some(PACK_BASELINE_TIMEOUT);
    let budget = budget.into_iter().chain(pack_limit).min();
    let mut filled = fill(driver)?;
    if let Ok((lookup, _)) = &filled
        && is_from_pack
    {
        let is_read = tokio::time::timeout(budget.unwrap_or(Duration::MAX), mcp.claims_read_only(&lookup.tool));
        if is_read.await != Ok(true) {
            filled = Err(LookupError::NotReadOnly(lookup.tool.clone()));
        }
    }
    let (by, digest, mut finding) = match &filled {
        Ok((lookup, arguments)) => {
            let digest = driver.recorder.lookup_digest(&driver.call(), lookup)?;
            let (by, pages) = read_pages(driver, lookup, arguments.clone(), budget).await?;
            let finding = if purpose == VerifyPurpose::Check {
                against_baseline(driver, pages, lookup, digest)?
            } else {
                pages.into_sum().finding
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
        && let Ok((lookup, _)) = &filled
        && let Some(since) = baseline
    {
        let search = RivalSearch { driver, rules, lookup };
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

/// The call's lookup, and the arguments of its read.
fn fill(driver: &CallDriver) -> Result<Result<(Lookup, Value), LookupError>, journal::Error> {
    let Some(verify) = &driver.verify_rules().verify else { return Ok(Err(LookupError::NoRule)) };
    let arguments = driver.arguments()?.0;
    let call = driver.call();
    Ok(fill_lookup(verify, &arguments, call.sent_key())
        .and_then(|lookup| Ok((lookup, verify.read_arguments(&arguments, call.sent_key(), call.opened.wall)?))))
}

/// The finding of a check, given that its baseline may have been one page of a longer list. Such a baseline may have
/// missed older effects, so it gives no exact count, and a further match is this call's only if it is surely new.
fn against_baseline(
    driver: &CallDriver,
    pages: Pages<'_>,
    lookup: &Lookup,
    digest: Digest,
) -> Result<EffectCount, journal::Error> {
    let baseline = driver.call().baseline(digest).map(|baseline| baseline.run.clone());
    let is_one_page = !pages.are_several();
    let page = pages.into_sum();
    let is_unique = driver.verify_rules().rules.verify.as_ref().is_some_and(|verify| verify.unique);
    if is_unique {
        return Ok(page.finding);
    }
    let (Some(baseline), Some(matches @ 1..)) = (baseline, page.finding.matches()) else {
        return Ok(page.finding);
    };
    let is_partial = matches!(baseline.finding, EffectCount::Partial { .. });
    // Only a baseline's first page can be read again, which says nothing against one that went on to the last.
    if lookup.follows_pages() && !is_partial {
        return Ok(page.finding);
    }
    let read = baseline.by.and_then(|by| driver.recorder.session().state.call_index(by));
    let earlier = read.map(|read| read_page(&driver.recorder, read, lookup)).transpose()?;
    let earlier = earlier.filter(|earlier| earlier.sign().is_some());
    if earlier.is_none() && !is_partial {
        return Ok(page.finding);
    }
    let is_new = is_one_page && earlier.is_some_and(|earlier| page.extends(&earlier));
    if Some(matches) > baseline.finding.matches() && !is_new {
        let problem = "its baseline was one page of a longer list, so what it found may be older than this call";
        return Ok(EffectCount::Failed(problem.into()));
    }
    Ok(if page.sign().is_some() { page.finding } else { EffectCount::Signs(matches) })
}

/// Reads as many pages as the rule asks for, within one budget. Returns the read of the first too.
async fn read_pages<'a>(
    driver: &CallDriver,
    lookup: &'a Lookup,
    mut arguments: Value,
    budget: Option<Duration>,
) -> Result<(CallId, Pages<'a>), journal::Error> {
    let started = Instant::now();
    let mut pages = Pages::new(lookup);
    let (first, mut page) = read(driver, lookup, &arguments, budget).await?;
    while let Some((name, value)) = pages.add(page) {
        arguments[name] = value;
        let left = budget.map(|budget| budget.saturating_sub(started.elapsed()));
        page = read(driver, lookup, &arguments, left).await?.1;
    }
    Ok((first, pages))
}

/// Makes the read as a child call with one attempt. The engine decides whether to look again.
async fn read(
    driver: &CallDriver,
    lookup: &Lookup,
    arguments: &Value,
    budget: Option<Duration>,
) -> Result<(CallId, Page), journal::Error> {
    let mut rules = driver
        .connection
        .peer
        .borrow()
        .rules(&lookup.tool, &RuleOverrides { attempts: Some(1), ..RuleOverrides::default() });
    rules.rules.budget = rules.rules.budget.into_iter().chain(budget).min();
    let spec =
        CallSpec { parent: Some(driver.id), ..CallSpec::read(mcp::CALL_TOOL, &lookup.tool, arguments.clone(), rules) };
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
    if call.state() == State::Failed && answer.as_ref().is_some_and(|answer| lookup.is_empty_error(answer.json())) {
        return Ok(Page::from(EffectCount::Signs(0)));
    }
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
    let catalog = recorded_tools(&session, call.target.identity)?;
    let schema = catalog.as_ref().and_then(|catalog| catalog.find(&lookup.tool)).map(Tool::schema);
    let content =
        Content { structured: result.structured.as_ref(), texts: &result.texts(), envelope: &envelope.into() };
    Ok(lookup.read(&content, schema.unwrap_or(&Value::Null)))
}
