//! `sessions` and `prune`: lists the user's sessions, and removes old ones.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{self, BOLD, DOUBT, PLAIN};
use crate::config::{ConfigLoader, Retention};
use crate::engine::Time;
use crate::session::{Filter, Listing, PruneMode, PruneResult, format_local_time};
use crate::util::text::{parse_duration, parse_size, plural, size};

const DEFAULT_AGE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Args)]
pub struct PruneArgs {
    /// Remove only the sessions that have not changed for this long. With no limit here or in your config, that is 30d
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    older_than: Option<Duration>,
    /// Remove the oldest sessions until the rest take no more than this, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// Apply only the `[retention]` limits of your config, and remove nothing if it has none
    #[arg(long, conflicts_with_all = ["older_than", "max_size"])]
    retention: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl PruneArgs {
    /// The limits on the command line, or else those in the config, or else the default.
    fn limits(&self, loader: &ConfigLoader) -> Result<Retention> {
        let given = Retention { max_age: self.older_than, max_bytes: self.max_size };
        let limits = if given.has_limit() { given } else { loader.retention()? };
        Ok(if limits.has_limit() || self.retention {
            limits
        } else {
            Retention { max_age: Some(DEFAULT_AGE), ..limits }
        })
    }
}

#[derive(Args)]
pub struct SessionsArgs {
    /// List the sessions of Claude Code, Codex, Gemini CLI and opencode on this machine, with their findings
    #[arg(long)]
    agents: bool,
    /// Take only the agents' sessions in which a prompt, a reply or a call matches this filter
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true, requires = "agents")]
    filter: Option<Filter>,
}

pub fn sessions(context: &Context, args: SessionsArgs) -> Result<Exit> {
    if args.agents {
        return super::agent_sessions::list(context, &args.filter.unwrap_or_default());
    }
    let mut exit = Exit::Done;
    let listings = context.runtime.store.list(|error| {
        if error.leaves_out_a_session() {
            exit = Exit::Usage;
        }
        output::warn(&error.to_string());
    })?;
    let out = &context.out;
    if out.is_json {
        for listing in listings.iter() {
            out.json(listing);
        }
    } else if listings.is_empty() {
        output::note(
            "There are no sessions yet. Each `indoubt call`, `send` or `tap` records one. `--agents` lists your agents' own.",
        );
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
        output::note(&format!("{}.", context.runtime.store.disk_usage(&listings)));
        let directory = context.runtime.store.home.sessions();
        output::note(&format!("`indoubt open SESSION` opens one. Each is SESSION.jsonl in {}", directory.display()));
    }
    Ok(exit)
}

pub fn prune(context: &Context, args: &PruneArgs) -> Result<Exit> {
    let out = &context.out;
    let mut all = Vec::new();
    let mut exit = Exit::Done;
    let mode = if args.dry_run { PruneMode::DryRun } else { PruneMode::Remove };
    let limits = args.limits(&context.runtime.loader)?;
    if !limits.has_limit() {
        output::note("Your config has no `[retention]` limit.");
        return Ok(exit);
    }
    let index_bytes = context.runtime.store.prune(limits, mode, |outcome| match outcome {
        Ok(pruned) if out.is_json => out.json(&pruned),
        Ok(pruned) => all.push(pruned),
        Err(error) => {
            output::warn(&error.to_string());
            exit = Exit::Usage;
        }
    })?;
    if out.is_json {
        return Ok(exit);
    }
    if all.is_empty() {
        let latest = if limits.max_bytes.is_some() { " A limit on size never removes the latest." } else { "" };
        output::note(&format!("No session is {}.{latest}", limits.describe()));
        return Ok(exit);
    }
    let verb = if args.dry_run { "would remove" } else { "removed" };
    let row = |pruned: &PruneResult| {
        let kept = pruned.kept_for.map(|reason| (format!("kept: {}", reason.meaning()), DOUBT));
        [(pruned.id.clone(), BOLD), (size(pruned.bytes), PLAIN), kept.unwrap_or((verb.into(), PLAIN))]
    };
    out.table(["SESSION", "SIZE", "FATE"], &all.iter().map(row).collect::<Vec<_>>());
    all.retain(|pruned| pruned.kept_for.is_none());
    let freed =
        size(index_bytes + all.iter().map(|pruned| pruned.bytes.saturating_sub(pruned.marker_bytes)).sum::<u64>());
    let sessions = plural(all.len(), "session");
    let markers = plural(all.iter().map(|pruned| pruned.markers).sum(), "done-marker");
    out.line(if args.dry_run {
        format!("This would remove {sessions}, free {freed} and keep {markers}.")
    } else {
        format!("Removed {sessions}, freed {freed} and kept {markers}.")
    });
    Ok(exit)
}
