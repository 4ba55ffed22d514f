//! `verify`: looks for a call's effect with its rule, or else with a read that the operator chooses.

use anyhow::{Result, bail};
use clap::Args;
use serde::Serialize;
use serde_json::Value;

use super::retry;
use super::show::find_in_agent_sessions;
use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::{CallTargetArgs, LimitArgs};
use crate::cli::follow::with_slow_notice;
use crate::cli::input::read_arguments;
use crate::cli::lookup::{LookupReport, Printer, RuleReport};
use crate::cli::outcome::approval_by_asking;
use crate::cli::output;
use crate::engine::Goal;
use crate::lookup::{LookupResult, Lookups, Proposal, Read};
use crate::runtime::{self, ArgumentInput};
use crate::session::{self, CallLocator, Report, check_peer_is_readable};
use crate::util::json::Object;

pub const EXAMPLES: &str = "\
Examples:
  indoubt verify k3f9                           # with its rule, or else lists the reads
  indoubt verify k3f9 --with lookup order=A-17  # shows the result, with numbered places
  indoubt verify k3f9 --effect 2 --save         # it ran; saves a rule for the next call";

#[derive(Args)]
pub struct VerifyArgs {
    #[command(flatten)]
    target: CallTargetArgs,
    /// The read's arguments: pairs of name=value and name:=JSON, which add to those taken from the call, or a JSON object, @file or -, which replaces them
    #[arg(requires = "with")]
    args: Vec<String>,
    /// Make this read of the call's peer, and show its result
    #[arg(long, value_name = "TOOL")]
    with: Option<String>,
    /// Derive a verify rule from this place in the latest read's result, and try it: a number or a JSONPath
    #[arg(long, value_name = "PLACE")]
    effect: Option<String>,
    /// Save that rule in your config, and mark the call as having run
    #[arg(long, requires = "effect")]
    save: bool,
    #[command(flatten)]
    limits: LimitArgs,
}

/// What `--json` adds to the call.
#[derive(Default, Serialize)]
struct Additions<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    reads: Option<&'a [Read]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lookup: Option<LookupReport<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rule: Option<RuleReport<'a>>,
}

pub async fn verify(context: &Context, args: VerifyArgs) -> Result<Exit> {
    let call = find(context, &args.target)?;
    let against = args.target.against.clone();
    let lookups = Lookups { runtime: &context.runtime, call, against, limits: args.limits.into() };
    if args.with.is_some() || args.effect.is_some() {
        return until_interrupted(context, &lookups, look(context, &lookups, &args)).await;
    }
    let interruption = std::pin::pin!(runtime::wait_for_interrupt());
    let (call, against) = (lookups.call.clone(), args.target.against);
    let run = retry::start(context, call, against, Goal::Verify, approval_by_asking(), args.limits).await?;
    if run.reply.rule_advice.is_none() {
        return run.finish(context, interruption).await;
    }
    output::note(&run.reply.to_string());
    until_interrupted(context, &lookups, list_reads(context, &lookups)).await
}

fn find(context: &Context, target: &CallTargetArgs) -> Result<CallLocator> {
    let store = &context.runtime.store;
    let locator = match store.find(&target.call) {
        Err(missing @ session::Error::NoSuchCall(_)) => {
            if let Some((session, id)) = find_in_agent_sessions(&target.call)
                && let Some(Err(reason)) = session.call(id).map(|call| check_peer_is_readable(&session, call))
            {
                bail!("call {id} {reason}");
            }
            return Err(missing.into());
        }
        found => found?,
    };
    // The operator's statement that the account is the same has to be recorded, even for a pruned call.
    Ok(if target.against.is_some() { store.unprune(locator)? } else { locator })
}

async fn until_interrupted(
    context: &Context,
    lookups: &Lookups<'_>,
    work: impl Future<Output = Result<Exit>>,
) -> Result<Exit> {
    tokio::select! {
        exit = work => exit,
        () = runtime::wait_for_interrupt() => report(context, lookups, Additions::default()),
    }
}

async fn list_reads(context: &Context, lookups: &Lookups<'_>) -> Result<Exit> {
    // The exit code is the call's, whether or not its peer can be reached.
    let offer =
        with_slow_notice("the peer", lookups.offer()).await.inspect_err(|error| output::warn(&error.to_string())).ok();
    if !context.out.is_json {
        Printer::new(context, lookups)?.offer(offer.as_ref());
    }
    report(context, lookups, Additions { reads: offer.as_ref().map(|offer| &offer.reads[..]), ..Additions::default() })
}

async fn look(context: &Context, lookups: &Lookups<'_>, args: &VerifyArgs) -> Result<Exit> {
    let earlier = if args.effect.is_some() { lookups.latest()? } else { None };
    let (result, earlier) = match (&args.with, earlier) {
        (Some(tool), earlier) => (with_slow_notice("the peer", read(lookups, tool, &args.args)).await?, earlier),
        (None, Some(earlier)) => (earlier, None),
        (None, None) => bail!("no read has been made for call {}; make one with `--with TOOL`", lookups.call.call),
    };
    let lookup = Some(LookupReport::new(&result));
    let Some(effect) = &args.effect else {
        if !context.out.is_json {
            Printer::new(context, lookups)?.result(&result);
        }
        return report(context, lookups, Additions { lookup, ..Additions::default() });
    };

    let place = find_place(&result, effect, earlier.as_ref())?;
    let proposal = Proposal::new(lookups, &result, place)?;
    if !context.out.is_json {
        Printer::new(context, lookups)?.proposal(&result, place, &proposal);
        context.out.flush()?;
    }
    if args.save {
        if let Some(warning) = proposal.accept(lookups).await?.warning {
            output::warn(&warning);
        }
    } else if let Err(problem) = &proposal.file {
        output::warn(&format!("it cannot be saved: {problem}"));
    }
    if !context.out.is_json {
        let printer = Printer::new(context, lookups)?;
        if args.save { printer.saved(&proposal) } else { printer.how_to_save(place, &proposal) }
    }
    let rule = Some(RuleReport::new(&proposal, place, args.save));
    report(context, lookups, Additions { lookup, rule, ..Additions::default() })
}

async fn read(lookups: &Lookups<'_>, tool: &str, given: &[String]) -> Result<LookupResult> {
    let input = read_arguments(given)?;
    let offered = lookups.offer().await?.reads.into_iter().find(|read| read.tool == tool);
    let (mut arguments, schema, missing) =
        offered.map(|read| (read.arguments, read.schema, read.missing)).unwrap_or_default();
    if matches!(input, ArgumentInput::Json(_)) {
        arguments = Object::new();
    }
    if let Value::Object(given) = input.to_value(&schema)? {
        arguments.extend(given);
    }
    if let Some(name) = missing.iter().find(|name| !arguments.contains_key(*name)) {
        bail!("`{tool}` needs `{name}`, which the call does not give; add {name}=VALUE");
    }
    Ok(lookups.read(tool, arguments).await?)
}

/// `earlier` is the result that the operator saw before this one was read.
fn find_place(result: &LookupResult, effect: &str, earlier: Option<&LookupResult>) -> Result<usize> {
    if let Some(problem) = &result.problem {
        bail!("the read `{}` shows no effect: {problem}", result.tool);
    }
    let place = result.places.find(effect)?;
    // A new item in a list moves the others, and the number would then mark the call by another call's effect.
    let has_moved = |earlier: &LookupResult| {
        let is_same_read = earlier.tool == result.tool && earlier.arguments == result.arguments;
        is_same_read
            && earlier.places.find(effect).is_ok_and(|then| !result.places.holds_same(place, &earlier.places, then))
    };
    if earlier.is_some_and(has_moved) {
        bail!("`{effect}` is no longer what it was in the last result; run this without --effect, and look again");
    }
    Ok(place)
}

/// Prints the call if the output is JSON, and returns the exit code for its state.
fn report(context: &Context, lookups: &Lookups<'_>, additions: Additions<'_>) -> Result<Exit> {
    #[derive(Serialize)]
    struct Extended<'a> {
        #[serde(flatten)]
        call: Report<'a>,
        #[serde(flatten)]
        additions: Additions<'a>,
    }
    context.runtime.read_call(&lookups.call, |session, call| {
        if context.out.is_json {
            let report = Report::new(session, call)?;
            // A script would take a mask for the value.
            let is_masked = session.withheld().lost_secret_in_answer(call)?.is_some();
            context.out.json(&Extended { call: if is_masked { report.without_result() } else { report }, additions });
        }
        Ok(Exit::of(call))
    })?
}
