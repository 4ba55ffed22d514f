//! `wrap` and `unwrap`: puts taps into a client's config, and takes them out.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, GOOD, Output, PLAIN, paint};
use crate::config::clients::{Client, Entry, Scope};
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

pub fn locate(entry: &Entry, row: &mut Value) {
    row["client"] = json!(entry.client.name());
    row["source"] = json!(entry.file.to_string_lossy());
    row["scope"] = json!(entry.scope.name());
    row["project"] = json!(entry.project.as_deref().map(Path::to_string_lossy));
}

pub fn wrap(context: &Context, args: &WrapArgs) -> Result<Exit> {
    // A config that the taps cannot read would stop every server from starting.
    context.config()?;
    let loader = &context.runtime.loader;
    if let Some(warning) = wrap::xdg_warning(loader) {
        output::warn(&warning);
    }
    edit(context, &args.edit, Some(&TapOptions::new(loader, args.guard, args.approve.as_deref())?))
}

pub fn unwrap(context: &Context, args: &EditArgs) -> Result<Exit> {
    edit(context, args, None)
}

/// Wraps, or without `taps` unwraps.
fn edit(context: &Context, args: &EditArgs, taps: Option<&TapOptions>) -> Result<Exit> {
    let out = &context.out;
    for plan in wrap::plan(&args.client, taps, &args.only)? {
        let backup =
            if plan.is_change() && !args.dry_run { Some(plan.save(&context.runtime.loader.home)?) } else { None };
        if out.is_json {
            for change in plan.changes.iter() {
                out.json(&report(change, backup.as_deref(), args.dry_run));
            }
        } else {
            print(out, &plan, backup.as_deref(), taps.is_some());
        }
        if plan.changes.iter().any(|change| change.outcome == Outcome::Wrapped && change.entry.scope == Scope::Project)
        {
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
    let backup = if commands.is_some() { backup } else { None };
    let mut row = json!({
        "name": entry.name,
        "action": verb(outcome),
        "before": commands.as_ref().map(|[before, _]| before),
        "after": commands.as_ref().map(|[_, after]| after),
        "reason": reason,
        "instead": instead,
        "backup": backup.map(Path::to_string_lossy),
        "dry_run": is_dry_run,
    });
    locate(entry, &mut row);
    row
}

fn print(out: &Output, plan: &Plan, backup: Option<&Path>, is_wrapping: bool) {
    out.line(paint(BOLD, sanitize(&short(&plan.path))));
    for Change { entry, outcome, commands } in &plan.changes {
        let project = if entry.scope == Scope::Local { entry.project.as_deref() } else { None };
        let name =
            format!("{}{}", entry.name, project.map(|project| format!(" (in {})", short(project))).unwrap_or_default());
        let (style, remark) = match outcome {
            Outcome::Skipped(reason) => (DOUBT, format!("skipped: it {reason}")),
            Outcome::Remote { url, .. } => {
                (DOUBT, format!("skipped: it is remote. Keep this running, and change its URL to {url}"))
            }
            Outcome::Unchanged => (DIM, if is_wrapping { "already wrapped" } else { "not wrapped" }.into()),
            Outcome::Wrapped | Outcome::Rewrapped | Outcome::Unwrapped => {
                let tense = if backup.is_none() { "would be " } else { "" };
                (PLAIN, format!("{tense}{}", verb(outcome)))
            }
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
pub fn short(path: &Path) -> String {
    let inside = std::env::home_dir().and_then(|home| Some(Path::new("~").join(path.strip_prefix(home).ok()?)));
    inside.as_deref().unwrap_or(path).display().to_string()
}
