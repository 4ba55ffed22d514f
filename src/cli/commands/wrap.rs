//! `wrap` and `unwrap`: puts taps and hooks into a client's config, and takes them out.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{self, ACCENT, BAD, BOLD, DIM, DOUBT, GOOD, Output, PLAIN, paint};
use crate::config::clients::{Client, Entry, HookCommand, Scope};
use crate::config::wrap::{
    self, Change, Coverage, FileAction, HookChange, Hooks, Listener, Outcome, Plan, Protection, TapOptions,
};
use crate::secrets::redact::HIDDEN;
use crate::util::text::sanitize;

#[derive(Args)]
pub struct WrapArgs {
    /// Guard the writes, so that a retry does not run one twice. For a coding agent, also install its hook. Exit with 1 if a server stays unguarded. A guard that is there already stays until you unwrap it
    #[arg(long)]
    guard: bool,
    /// Hold these calls for your approval: never, destructive, writes or always
    #[arg(long, value_name = "WHEN", requires = "guard", hide_possible_values = true, value_parser = ["never", "destructive", "writes", "always"])]
    approve: Option<String>,
    /// Do not install the hook that guards a coding agent's shell and the servers that have no tap
    #[arg(long)]
    no_hooks: bool,
    #[command(flatten)]
    edit: EditArgs,
}

#[derive(Args)]
pub struct EditArgs {
    /// A client's config file, or a client: claude-desktop, claude-code, cursor, vscode, windsurf,
    /// gemini, codex, zed, cline or opencode
    #[arg(value_name = "CLIENT-CONFIG")]
    client: PathBuf,
    /// Change only this server, and no hook. Repeat it for several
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
    let taps = TapOptions::new(loader, args.guard, args.approve.as_deref())?;
    let hooks = if args.no_hooks { Hooks::LeaveAlone } else { Hooks::Change };
    let EditArgs { client, only, dry_run } = &args.edit;
    let plans = wrap::plan(client, Some(&taps), only, hooks, &loader.home)?;
    let coverage = Coverage::after(&plans, wrap::named_client(client), |error| output::warn(&error.to_string()));
    apply(context, &plans, Some(&coverage), *dry_run)?;
    for coverage in &coverage {
        print_coverage(&context.out, coverage, *dry_run);
    }
    print_logins(&context.out, &plans);
    Ok(if args.guard && coverage.iter().any(Coverage::has_unguarded_server) { Exit::Failed } else { Exit::Done })
}

pub fn unwrap(context: &Context, args: &EditArgs) -> Result<Exit> {
    let plans = wrap::plan(&args.client, None, &args.only, Hooks::Change, &context.runtime.loader.home)?;
    apply(context, &plans, None, args.dry_run)?;
    Ok(Exit::Done)
}

/// Saves and reports each plan. Only `wrap` has a `coverage`.
fn apply(context: &Context, plans: &[Plan], coverage: Option<&[Coverage]>, is_dry_run: bool) -> Result<()> {
    let out = &context.out;
    for plan in plans {
        let backup = if plan.is_change() && !is_dry_run { plan.save(&context.runtime.loader.home)? } else { None };
        if out.is_json {
            let coverage = coverage.unwrap_or_default();
            for change in &plan.changes {
                out.json(&report(change, coverage, backup.as_deref(), is_dry_run));
            }
            if let Some(hook) = &plan.hook {
                out.json(&report_hook(hook, &plan.path, coverage, backup.as_deref(), is_dry_run));
            }
        } else {
            print(out, plan, backup.as_deref(), coverage.is_some(), is_dry_run);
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
    Ok(())
}

fn verb(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Wrapped => "wrapped",
        Outcome::Rewrapped => "rewrapped",
        Outcome::Unwrapped => "unwrapped",
        Outcome::Unchanged => "unchanged",
        Outcome::Skipped(_) => "skipped",
    }
}

fn report(
    Change { entry, outcome, commands, listener, login }: &Change,
    coverage: &[Coverage],
    backup: Option<&Path>,
    is_dry_run: bool,
) -> Value {
    let reason = if let Outcome::Skipped(reason) = outcome { Some(reason) } else { None };
    let backup = if commands.is_some() { backup } else { None };
    let guarded_by = match coverage.iter().find_map(|coverage| coverage.protection_of(entry)) {
        Some(Protection::Tap) => Some("tap"),
        Some(Protection::Hook) => Some("hook"),
        Some(Protection::Unguarded(_)) | None => None,
    };
    let mut row = json!({
        "name": entry.name,
        "action": verb(outcome),
        "before": commands.as_ref().map(|[before, _]| before),
        "after": commands.as_ref().map(|[_, after]| after),
        "reason": reason,
        "instead": listener.as_ref().map(|listener| &listener.command),
        "backup": backup.map(Path::to_string_lossy),
        "dry_run": is_dry_run,
        "kind": "server",
        "guarded_by": guarded_by,
        "login": login,
    });
    locate(entry, &mut row);
    row
}

/// A row with the same fields as a server's.
fn report_hook(
    hook: &HookChange,
    file: &Path,
    coverage: &[Coverage],
    backup: Option<&Path>,
    is_dry_run: bool,
) -> Value {
    let status = coverage.iter().find(|coverage| coverage.client == hook.client).map(|coverage| &coverage.hook);
    let reason = match (&hook.outcome, status) {
        (Outcome::Skipped(reason), _) => Some(reason.clone()),
        (_, Some(Err(problem))) => Some(problem.to_string()),
        _ => None,
    };
    let is_changed = !matches!(hook.outcome, Outcome::Unchanged | Outcome::Skipped(_));
    let words = |command: &Option<HookCommand>| command.clone().filter(|_| is_changed).map(|command| command.words);
    json!({
        "name": "hook",
        "action": verb(&hook.outcome),
        "before": words(&hook.before),
        "after": words(&hook.after),
        "reason": reason,
        "instead": null,
        "backup": backup.filter(|_| is_changed).map(Path::to_string_lossy),
        "dry_run": is_dry_run,
        "kind": "hook",
        "guarded_by": status.is_some_and(Result::is_ok).then_some("hook"),
        "login": null,
        "client": hook.client.name(),
        "source": file.to_string_lossy(),
        "scope": Scope::User.name(),
        "project": null,
    })
}

fn print(out: &Output, plan: &Plan, backup: Option<&Path>, is_wrapping: bool, is_dry_run: bool) {
    out.line(paint(BOLD, sanitize(&short(&plan.path))));
    for Change { entry, outcome, commands, listener, .. } in &plan.changes {
        let project = if entry.scope == Scope::Local { entry.project.as_deref() } else { None };
        let name =
            format!("{}{}", entry.name, project.map(|project| format!(" (in {})", short(project))).unwrap_or_default());
        let (style, remark) = match outcome {
            Outcome::Skipped(reason) => (DOUBT, format!("skipped: it {reason}")),
            Outcome::Unchanged => (DIM, if is_wrapping { "already wrapped" } else { "not wrapped" }.into()),
            Outcome::Wrapped | Outcome::Rewrapped | Outcome::Unwrapped => {
                let tense = if is_dry_run { "would be " } else { "" };
                (PLAIN, format!("{tense}{}", verb(outcome)))
            }
        };
        out.line(format!("  {}  {}", paint(ACCENT, sanitize(&name)), paint(style, sanitize(&remark))));
        if let Some([before, after]) = commands {
            out.line(paint(BAD, format!("    - {}", line(before))));
            out.line(paint(GOOD, format!("    + {}", line(after))));
        }
        if let Some(Listener { command, url }) = listener {
            out.line(format!("    To tap it, keep this running, and change its URL to {url}"));
            out.line(format!("    {}", line(command)));
            if command.last().is_some_and(|url| url.contains(HIDDEN) || url.contains(['$', '{'])) {
                out.line(paint(
                    DIM,
                    "    Write its real URL after --to: credentials and variables are not filled in here.",
                ));
            }
        }
    }
    if let Some(hook) = &plan.hook {
        print_hook(out, hook, is_dry_run);
    }
    out.line(sanitize(&conclusion(plan, backup, is_wrapping, is_dry_run)));
}

fn print_hook(out: &Output, hook: &HookChange, is_dry_run: bool) {
    let heading =
        |style, remark: &str| out.line(format!("  {}  {}", paint(ACCENT, "hook"), paint(style, sanitize(remark))));
    let done = match &hook.outcome {
        Outcome::Skipped(reason) => return heading(DOUBT, &format!("skipped: {reason}")),
        Outcome::Unchanged => return heading(DIM, "already installed"),
        Outcome::Wrapped => "installed",
        Outcome::Rewrapped => "replaced",
        Outcome::Unwrapped => "removed",
    };
    heading(PLAIN, &format!("{}{done}", if is_dry_run { "would be " } else { "" }));
    if let Some(before) = &hook.before {
        out.line(paint(BAD, format!("    - {}", line(&before.words))));
    }
    if let Some(after) = &hook.after {
        out.line(paint(GOOD, format!("    + {}", line(&after.words))));
    }
}

/// Says what became of a file, and what the user does next.
fn conclusion(plan: &Plan, backup: Option<&Path>, is_wrapping: bool, is_dry_run: bool) -> String {
    if !plan.is_change() {
        let is_empty = plan.changes.is_empty() && plan.hook.is_none();
        return if is_empty { "It has no server to change." } else { "Nothing was changed." }.into();
    }
    if is_dry_run {
        return "Nothing was written, as this is a dry run.".into();
    }
    let client = plan.hook.as_ref().map(|hook| hook.client).or(plan.changes.first().map(|change| change.entry.client));
    let client = client.filter(|client| *client != Client::Unknown).map_or("its client", Client::name);
    let watch = if is_wrapping { ", and run `indoubt` to watch its calls" } else { "" };
    let file = match backup.map(short) {
        Some(backup) if plan.action == FileAction::Remove => {
            format!("The file held nothing else, and was moved to {backup}")
        }
        Some(backup) => format!("The old file is {backup}"),
        None => "The file is new.".into(),
    };
    format!("Restart {client} to apply this{watch}. {file}")
}

/// With `--json`, what stays unguarded goes to stderr.
fn print_coverage(out: &Output, coverage: &Coverage, is_dry_run: bool) {
    let client = if coverage.client == Client::Unknown { "its client" } else { coverage.client.name() };
    if out.is_json {
        _ = out.flush();
        for unguarded in coverage.unguarded() {
            output::warn(&format!("in {client}, {unguarded}"));
        }
        return;
    }
    out.line("");
    out.line(paint(BOLD, format!("In {client}{}", if is_dry_run { ", after this change" } else { "" })));
    if let Some(guarded) = coverage.guarded() {
        out.line(format!("  {} {}", paint(GOOD, "✓"), sanitize(&guarded)));
    }
    for unguarded in coverage.unguarded() {
        out.line(format!("  {} {}", paint(DOUBT, "!"), sanitize(&unguarded)));
    }
}

/// Names the servers that may need a login, since a tap cannot use its client's. With `--json`, their rows say so.
fn print_logins(out: &Output, plans: &[Plan]) {
    let changes = plans.iter().flat_map(|plan| &plan.changes);
    let logins: Vec<(&Entry, &[String])> =
        changes.filter_map(|change| Some((&change.entry, change.login.as_deref()?))).collect();
    if out.is_json || logins.is_empty() {
        return;
    }
    out.line("");
    out.line(paint(BOLD, "These servers may need a login, since a tap cannot use its client's"));
    for (entry, command) in logins {
        let project = entry.project.as_deref().filter(|_| entry.scope == Scope::Local);
        let place = project.map(|project| format!("  (in {})", short(project))).unwrap_or_default();
        out.line(format!("  {}  {}{}", paint(ACCENT, sanitize(&entry.name)), line(command), sanitize(&place)));
    }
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
