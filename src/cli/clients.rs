//! The commands on other clients' configs: `peers --discover`, `wrap` and `unwrap`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use super::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, GOOD, Output, PLAIN, paint};
use super::{Context, Exit};
use crate::config::clients::{self, Client, DiscoveredEntry, Entry, Scope, Tap};
use crate::config::wrap::{self, Change, Outcome, Plan, TapOptions};
use crate::secrets::redact::HIDDEN;
use crate::util::text::sanitize;

#[derive(Args)]
pub struct WrapArgs {
    /// Guard the writes, so that a retry does not run one twice. A guard that is there already stays until you unwrap it
    #[arg(long)]
    guard: bool,
    /// Hold these calls for your approval: never, destructive, writes or always
    #[arg(long, value_name = "WHEN", requires = "guard", hide_possible_values = true, value_parser = ["never", "destructive", "writes", "always"])]
    approve: Option<String>,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(Args)]
pub struct EditArgs {
    /// A client's config file, or a client: claude-desktop, claude-code, cursor, vscode, windsurf,
    /// gemini, codex, zed, cline or opencode
    #[arg(value_name = "CLIENT-CONFIG")]
    client: PathBuf,
    /// Change only this server. Repeat it for several
    #[arg(long, value_name = "NAME")]
    only: Vec<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn discover(context: &Context) -> Result<Exit> {
    let (found, out) = (clients::discover(|error| output::warn(&error.to_string())), &context.out);
    let mut rows = Vec::new();
    for DiscoveredEntry { entry, is_overridden } in &found {
        let target = entry.target.summary();
        if out.is_json {
            let mut row = json!({"name": entry.name, "protocol": "mcp", "target": target, "overridden": is_overridden});
            describe(entry, &mut row);
            out.json(&row);
        }
        rows.push([
            (entry.name.clone(), BOLD),
            (format!("{} {}", entry.client.name(), entry.scope.name()), PLAIN),
            (entry.transport.to_owned(), PLAIN),
            if *is_overridden {
                ("overridden".into(), DIM)
            } else {
                (status(entry).unwrap_or_default().into(), ACCENT)
            },
            (crate::util::text::truncate(&target, 40), PLAIN),
            (short(&entry.file), DIM),
        ]);
    }
    if rows.is_empty() {
        output::note(
            "No client's config here has an MCP server. `indoubt peers --config FILE` reads one from elsewhere.",
        );
    } else if !out.is_json {
        out.table(["PEER", "CLIENT", "SPEAKS", "STATUS", "AT", "FROM"], &rows);
        out.flush()?;
        output::note("Use one with `indoubt --config FILE`, or watch a client's calls with `indoubt wrap CLIENT`.");
    }
    Ok(Exit::Done)
}

/// Adds what only a client's entry has to a peer's JSON.
pub fn describe(entry: &Entry, row: &mut Value) {
    locate(entry, row);
    row["transport"] = json!(entry.transport);
    row["tap"] = json!(entry.tap.as_ref().map(|tap| if tap.is_guard() { "guard" } else { "plain" }));
    row["disabled"] = json!(entry.is_disabled);
    row["problem"] = json!(entry.why_unusable());
    row["client_timeout_ms"] = json!(entry.client_timeout().map(|timeout| timeout.as_millis()));
}

fn locate(entry: &Entry, row: &mut Value) {
    row["client"] = json!(entry.client.name());
    row["source"] = json!(entry.file.to_string_lossy());
    row["scope"] = json!(entry.scope.name());
    row["project"] = json!(entry.project.as_deref().map(Path::to_string_lossy));
}

pub fn status(entry: &Entry) -> Option<&'static str> {
    match entry.tap.as_ref().map(Tap::is_guard) {
        _ if entry.is_disabled => Some("disabled"),
        _ if entry.why_unusable().is_some() => Some("unusable"),
        is_guard => is_guard.map(|is_guard| if is_guard { "guarded" } else { "tapped" }),
    }
}

pub fn wrap(context: &Context, args: &WrapArgs) -> Result<Exit> {
    // A config that the taps cannot read would stop every server from starting.
    context.config()?;
    let source = &context.desk.source;
    wrap::xdg_warning(source).inspect(|warning| output::warn(warning));
    edit(context, &args.edit, Some(&TapOptions::new(source, args.guard, args.approve.as_deref())?))
}

/// Wraps, or without `taps` unwraps.
pub fn edit(context: &Context, args: &EditArgs, taps: Option<&TapOptions>) -> Result<Exit> {
    let out = &context.out;
    for plan in wrap::plan(&args.client, taps, &args.only)? {
        let backup = (plan.is_change() && !args.dry_run).then(|| plan.save(&context.desk.source.home)).transpose()?;
        if out.is_json {
            plan.changes.iter().for_each(|change| out.json(&report(change, backup.as_deref(), args.dry_run)));
        } else {
            print(out, &plan, backup.as_deref(), taps.is_some());
        }
        if plan.changes.iter().any(|it| it.outcome == Outcome::Wrapped && it.entry.scope == Scope::Project) {
            _ = out.flush();
            let file = short(&plan.path);
            output::warn(&format!(
                "{file} is a project's file, and a tap's path is this machine's; unwrap it before you commit"
            ));
        }
    }
    Ok(Exit::Done)
}

fn verb(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Wrapped => "wrapped",
        Outcome::Rewrapped => "rewrapped",
        Outcome::Unwrapped => "unwrapped",
        Outcome::Unchanged => "unchanged",
        Outcome::Skipped(_) | Outcome::Remote { .. } => "skipped",
    }
}

fn report(Change { entry, outcome, commands }: &Change, backup: Option<&Path>, is_dry_run: bool) -> Value {
    let (reason, instead) = match outcome {
        Outcome::Skipped(reason) => (Some(reason.as_str()), None),
        Outcome::Remote { command, .. } => (Some("is remote, so its client starts no command"), Some(command)),
        _ => (None, None),
    };
    let mut row = json!({
        "name": entry.name,
        "action": verb(outcome),
        "before": commands.as_ref().map(|[before, _]| before),
        "after": commands.as_ref().map(|[_, after]| after),
        "reason": reason,
        "instead": instead,
        "backup": backup.filter(|_| commands.is_some()).map(Path::to_string_lossy),
        "dry_run": is_dry_run,
    });
    locate(entry, &mut row);
    row
}

fn print(out: &Output, plan: &Plan, backup: Option<&Path>, is_wrapping: bool) {
    out.line(paint(BOLD, sanitize(&short(&plan.path))));
    for Change { entry, outcome, commands } in &plan.changes {
        let project = entry.project.as_deref().filter(|_| entry.scope == Scope::Local);
        let name = format!("{}{}", entry.name, project.map(|it| format!(" (in {})", short(it))).unwrap_or_default());
        let (style, remark) = match outcome {
            Outcome::Skipped(reason) => (DOUBT, format!("skipped: it {reason}")),
            Outcome::Remote { url, .. } => {
                (DOUBT, format!("skipped: it is remote. Keep this running, and change its URL to {url}"))
            }
            Outcome::Unchanged => (DIM, if is_wrapping { "already wrapped" } else { "not wrapped" }.into()),
            _ if backup.is_none() => (PLAIN, format!("would be {}", verb(outcome))),
            _ => (PLAIN, verb(outcome).into()),
        };
        out.line(format!("  {}  {}", paint(ACCENT, sanitize(&name)), paint(style, sanitize(&remark))));
        if let Some([before, after]) = commands {
            out.line(paint(BAD, format!("    - {}", line(before))));
            out.line(paint(GOOD, format!("    + {}", line(after))));
        }
        if let Outcome::Remote { command, .. } = outcome {
            out.line(format!("    {}", line(command)));
            if command.last().is_some_and(|url| url.contains(HIDDEN) || url.contains(['$', '{'])) {
                out.line(paint(
                    DIM,
                    "    Write its real URL after --to: credentials and variables are not filled in here.",
                ));
            }
        }
    }
    let client = plan.changes.first().map(|change| change.entry.client).filter(|client| *client != Client::Unknown);
    out.line(sanitize(&match backup {
        Some(backup) => format!(
            "Restart {} to apply this{}. The old file is {}",
            client.map_or("its client", Client::name),
            if is_wrapping { ", and run `indoubt` to watch its calls" } else { "" },
            short(backup)
        ),
        None if plan.is_change() => "Nothing was written, as this is a dry run.".into(),
        None if plan.changes.is_empty() => "It has no server to change.".into(),
        None => "Nothing was changed.".into(),
    }));
}

/// A command as it would be typed in a shell.
fn line(command: &[String]) -> String {
    crate::util::commands::join(command.iter().map(String::as_str))
}

/// A path with `~` for the home directory.
fn short(path: &Path) -> String {
    let inside = std::env::home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    inside.as_deref().unwrap_or(path).display().to_string()
}
