//! `trust`: shows the project's file, and lets that exact content set the rules of taps.

use std::io::{BufRead, Read};

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::output::{self, BOLD, paint};
use crate::config::project::{ProjectFile, Review, TrustStore};
use crate::util::text::sanitize;

/// The most bytes of the user's answer that are read.
const MAX_ANSWER_BYTES: u64 = 4_096;

#[derive(Args)]
pub struct TrustArgs {
    /// Stop trusting the file
    #[arg(long, conflicts_with_all = ["dry_run", "yes"])]
    revoke: bool,
    /// Show the file and whether it is trusted, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask on the terminal
    #[arg(long, short)]
    yes: bool,
}

pub fn trust(context: &Context, args: &TrustArgs) -> Result<Exit> {
    let loader = &context.runtime.loader;
    let out = &context.out;
    let store = TrustStore::new(&loader.home);
    if args.revoke {
        return revoke(context, &store);
    }
    let Review { file, preview, is_trusted: was_trusted, ignored } = loader.review_project()?;
    let path = file.path.to_string_lossy();
    if !out.is_json {
        out.line(format!("{}\n\n{preview}\n", paint(BOLD, sanitize(&path))));
        for (peer, keys) in &ignored {
            out.line(format!("Taps of {} follow these only if it is trusted: {}", sanitize(peer), keys.join(", ")));
        }
        out.flush()?;
    }
    let is_interactive = !args.yes && !out.is_json && output::has_terminal();
    let is_trusted = was_trusted || (!args.dry_run && (!is_interactive || confirm()?));
    if is_trusted && !was_trusted {
        store.add(&file)?;
    }
    if out.is_json {
        let needs_trust: Value = ignored.iter().map(|(peer, keys)| json!({"peer": peer, "keys": keys})).collect();
        out.json(&json!({
            "path": path,
            "trusted": is_trusted,
            "was_trusted": was_trusted,
            "content": preview,
            "needs_trust": needs_trust,
        }));
    } else if is_trusted {
        out.line("It is trusted until it changes. `indoubt trust --revoke` takes that back.");
    } else {
        out.line("It is not trusted, so it can only tighten the rules of a tap.");
    }
    Ok(if is_trusted || args.dry_run { Exit::Done } else { Exit::Failed })
}

fn revoke(context: &Context, store: &TrustStore) -> Result<Exit> {
    let path = ProjectFile::path()?;
    let was_trusted = store.remove(&path)?;
    let shown = path.to_string_lossy();
    if context.out.is_json {
        context.out.json(&json!({"path": shown, "trusted": false, "was_trusted": was_trusted}));
    } else {
        let state = if was_trusted { "is no longer trusted" } else { "was not trusted" };
        context.out.line(format!("{} {state}.", sanitize(&shown)));
    }
    Ok(Exit::Done)
}

fn confirm() -> Result<bool> {
    output::note("Trust this file? [y/N]");
    let mut answer = String::new();
    std::io::stdin().lock().take(MAX_ANSWER_BYTES).read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
