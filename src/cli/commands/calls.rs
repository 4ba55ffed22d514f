//! `calls`: lists calls.

use anstyle::Style;
use anyhow::Result;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::inputs::{InputArgs, Inputs};
use crate::cli::output::{self, ACCENT, BAD, DIM, PLAIN, state_style};
use crate::engine::{Call, Flag};
use crate::replay::export::Mask;
use crate::session::{Filter, Report, Session, format_local_time};
use crate::util::progress;
use crate::util::text::duration;

pub fn calls(context: &Context, args: &InputArgs, filter: &Filter, all: bool) -> Result<Exit> {
    let store = &context.runtime.store;
    let mut inputs = Inputs::new(&store.home, args)?;
    let timeline = inputs.timeline(store, args, filter)?;
    for session in timeline.sessions.iter().filter(|session| inputs.is_named(session.path())) {
        for warning in &session.state.warnings {
            output::warn(&format!("{}: {warning}", session.path().display()));
        }
    }
    let out = &context.out;
    // An agent's file has its secrets in clear, unlike a recording, and a list ends up in logs.
    let is_agents_file = |session: &Session| session.state.agent.as_ref().is_some_and(|agent| !agent.is_hook);
    let has_agents_file = timeline.sessions.iter().any(is_agents_file);
    let mask =
        has_agents_file.then(|| context.runtime.loader.load().map(|config| Mask::new(config.mask))).transpose()?;
    let mask_for = |session: &Session| mask.as_ref().filter(|_| is_agents_file(session));
    let calls = progress::track("Listing calls", timeline.order()).map(|call_ref| (*call_ref, timeline.get(*call_ref)));
    let calls = calls.filter(|(call_ref, (_, call))| {
        call.is_present() && (all || call.target.is_work()) && filter.matches_in(&timeline, *call_ref)
    });
    if out.is_json {
        for (call_ref, (session, call)) in calls.take_while(|_| out.is_open()) {
            let report = Report::in_timeline(&timeline, call_ref)?;
            match mask_for(session) {
                Some(mask) => out.line(mask.report(call, &report)?),
                None => out.json(&report),
            }
        }
        return Ok(inputs.exit(Exit::Done));
    }
    let rows: Vec<_> = calls.map(|(_, (session, call))| row(session, call, mask_for(session))).collect();
    if rows.is_empty() {
        output::note(if filter.is_empty() { "There are no calls." } else { "No call matches." });
    } else {
        out.table(["TIME", "ID", "PEER", "CALL", "KEY", "STATE", "RUNS", "TRIES", "TOOK", "FLAGS"], &rows);
    }
    Ok(inputs.exit(Exit::Done))
}

fn row(session: &Session, call: &Call, mask: Option<&Mask>) -> [(String, Style); 10] {
    let branch = if call.parent.is_some() { "└ " } else { "" };
    let arguments = match mask {
        Some(mask) => session.payloads().argument_summary_with(call, |json| mask.arguments(call, json)),
        None => session.payloads().argument_summary(call),
    };
    let title = format!("{branch}{} {arguments}", call.target.title());
    [
        (format_local_time(call.opened.wall, "%b %d %T"), DIM),
        (call.id.to_string(), ACCENT),
        (call.target.peer.to_string(), PLAIN),
        (crate::util::text::truncate(title.trim_end(), 40), PLAIN),
        (call.key.as_ref().map_or("", |key| key.short()).to_owned(), DIM),
        (call.state().label().to_owned(), state_style(call.state())),
        (call.runs().to_string(), PLAIN),
        (call.tries().to_string(), PLAIN),
        (call.elapsed(session.now()).map(duration).unwrap_or_default(), PLAIN),
        (call.flags().map(Flag::name).collect::<Vec<&str>>().join(" "), BAD),
    ]
}
