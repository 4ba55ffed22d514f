//! The commands that list things: peers, tools, sessions and calls.

use std::path::PathBuf;

use anstyle::Style;
use anyhow::Result;
use serde_json::json;

use super::follow::with_slow_notice;
use super::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, PLAIN, state_style};
use super::{Context, Exit, clients};
use crate::config::{Origin, RuleOverrides, Target};
use crate::engine::{Call, ContractSource, Flag, Time};
use crate::protocol::mcp::key;
use crate::runtime;
use crate::session::{Filter, Listing, Report, Session, Timeline, format_local_time};
use crate::util::schema;
use crate::util::text::{duration, size};

pub fn peers(context: &Context) -> Result<Exit> {
    let (config, out) = (context.config()?, &context.out);
    let mut rows = Vec::new();
    for peer in &config.peers {
        let transport = if matches!(peer.target, Target::Url { .. }) { "http" } else { "stdio" };
        let transport = peer.entry.as_ref().map_or(transport, |entry| entry.transport);
        let (target, file) = (peer.target.summary(), peer.origin.file().map(|file| file.display().to_string()));
        if out.is_json {
            let scope = if matches!(peer.origin, Origin::Project(_)) { "project" } else { "user" };
            let protocol = peer.protocol;
            let mut row = json!({"name": peer.name, "protocol": protocol, "transport": transport, "target": target, "source": file, "scope": scope});
            peer.entry.iter().for_each(|entry| clients::describe(entry, &mut row));
            out.json(&row);
        }
        let status = peer.entry.as_deref().and_then(clients::status).map(|status| format!(" ({status})"));
        let speaks = format!("{} {transport}{}", peer.protocol.name(), status.unwrap_or_default());
        let (speaks, at) = match peer.is_only_rules() {
            true => (String::new(), ("only rules, for a tap of its name".into(), DIM)),
            false => (speaks, (target, PLAIN)),
        };
        rows.push([(peer.name.clone(), BOLD), (speaks, PLAIN), at, (file.unwrap_or_default(), DIM)]);
    }
    if rows.is_empty() && config.warnings.is_empty() {
        let file = context.desk.source.user_file();
        output::note(&format!(
            "No peer is configured. Add one to {}:\n\n  [peers.files]\n  command = \"npx\"\n  \
             args = [\"-y\", \"@modelcontextprotocol/server-filesystem\", \".\"]\n\n\
             `indoubt peers --discover` lists the servers of your other MCP clients.",
            file.display()
        ));
    } else if !out.is_json && !rows.is_empty() {
        out.table(["PEER", "SPEAKS", "AT", "FROM"], &rows);
    }
    Ok(if matches!(config.project, crate::config::project::Status::Broken { .. }) { Exit::Usage } else { Exit::Done })
}

pub async fn tools(context: &Context, name: &str, command: &[String]) -> Result<Exit> {
    let (peer, out) = (context.config()?.choose(name, command)?, &context.out);
    let no_overrides = RuleOverrides::default();
    let catalog = tokio::select! {
        listed = with_slow_notice(&peer.name, context.desk.tools(peer.clone(), &no_overrides, false)) => listed?,
        () = runtime::wait_for_interrupt() => return Ok(Exit::NotRun),
    };
    let mut rows = Vec::new();
    for tool in &catalog.tools {
        let rules = peer.rules(tool.name(), &no_overrides);
        let (contract, source) = rules.rules.contract(key::claims(tool, rules.key_arg.as_deref()));
        if out.is_json {
            let mut row = tool.definition().clone();
            (row["peer"], row["contract"], row["contract_source"]) = (json!(peer.name), json!(contract), json!(source));
            out.json(&row);
            continue;
        }
        let fields = schema::fields(tool.schema());
        let names = fields.iter().map(|field| format!("{}{}", field.name, if field.is_required { "" } else { "?" }));
        let claimed =
            if matches!(source, ContractSource::Claimed | ContractSource::Trusted) { " (claimed)" } else { "" };
        rows.push([
            (tool.name().to_owned(), BOLD),
            (format!("{}{claimed}", contract.name()), if source == ContractSource::Default { DOUBT } else { PLAIN }),
            (crate::util::text::truncate(&names.collect::<Vec<String>>().join(" "), 32), ACCENT),
            (tool.description().lines().next().unwrap_or_default().to_owned(), DIM),
        ]);
    }
    if !out.is_json {
        out.table(["TOOL", "CONTRACT", "ARGUMENTS", "DESCRIPTION"], &rows);
    }
    Ok(Exit::Done)
}

pub fn sessions(context: &Context) -> Result<Exit> {
    let (listings, out) = (context.desk.store.list(|error| output::warn(&error.to_string()))?, &context.out);
    if out.is_json {
        listings.iter().for_each(|listing| out.json(listing));
    } else if listings.is_empty() {
        output::note("There are no sessions yet. Each `indoubt call`, `send` or `tap` records one.");
    } else {
        let rows = listings.iter().map(|Listing { summary, bytes, .. }| {
            [
                (summary.id.clone(), BOLD),
                (format_local_time(Time(summary.started.as_microsecond()), "%F %T"), PLAIN),
                (summary.peers.join(" "), PLAIN),
                (summary.calls.to_string(), PLAIN),
                (size(*bytes), PLAIN),
                (summary.status(), if summary.attention + summary.duplicates > 0 { DOUBT } else { PLAIN }),
            ]
        });
        out.table(["SESSION", "STARTED", "PEERS", "CALLS", "SIZE", "STATUS"], &rows.collect::<Vec<_>>());
        out.stream("");
        let directory = context.desk.store.home.sessions();
        output::note(&format!("`indoubt open SESSION` opens one. Each is SESSION.jsonl in {}", directory.display()));
    }
    Ok(Exit::Done)
}

pub fn calls(context: &Context, files: &[PathBuf], filter: &Filter, all: bool) -> Result<Exit> {
    let sessions = context.sessions(files)?;
    for session in &sessions {
        let others = session.state.warnings.iter().map(String::as_str).filter(|_| !files.is_empty());
        for warning in session.damage().chain(others) {
            output::warn(&format!("{}: {warning}", session.path().display()));
        }
    }
    let (timeline, out) = (Timeline::new(sessions), &context.out);
    let calls = timeline.order().iter().map(|spot| timeline.get(*spot));
    let calls = calls
        .filter(|(session, call)| !call.is_moved && (all || call.target.is_work()) && filter.matches(session, call));
    if out.is_json {
        for (session, call) in calls.take_while(|_| out.is_open()) {
            out.json(&Report::new(session, call)?);
        }
        return Ok(Exit::Done);
    }
    match calls.map(|(session, call)| row(session, call)).collect::<Vec<_>>() {
        rows if rows.is_empty() => {
            output::note(if filter.is_empty() { "There are no calls." } else { "No call matches." })
        }
        rows => out.table(["TIME", "ID", "PEER", "CALL", "KEY", "STATE", "RUNS", "TRIES", "TOOK", "FLAGS"], &rows),
    }
    Ok(Exit::Done)
}

fn row(session: &Session, call: &Call) -> [(String, Style); 10] {
    let branch = if call.parent.is_some() { "└ " } else { "" };
    let title = format!("{branch}{} {}", call.target.title(), session.argument_summary(call));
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
