//! `call`: calls a tool.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use clap::Args;

use crate::cli::answers::AnswerArgs;
use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::files::FileArgs;
use crate::cli::flags::LimitArgs;
use crate::cli::input::read_arguments;
use crate::cli::orphans;
use crate::cli::outcome::{approval, start_and_report};
use crate::engine::Key;
use crate::runtime::{Limits, NewCall};

#[derive(Args)]
pub struct CallArgs {
    /// A configured name, an http(s) URL, or - with a command after --
    pub peer: String,
    /// The tool's name, as `indoubt tools` lists it
    pub tool: String,
    /// Its arguments: a JSON object, @file, - for stdin, or pairs of name=value (typed by the schema) and name:=JSON
    pub args: Vec<String>,
    /// The execution key. One that has been used gives its call's outcome, and nothing is sent twice
    #[arg(long)]
    pub key: Option<Key>,
    /// Approve it, if it needs approval
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub limits: LimitArgs,
    /// The stdio server to start, when PEER is -
    #[arg(last = true)]
    pub command: Vec<String>,
    #[command(flatten)]
    pub files: FileArgs,
    #[command(flatten)]
    pub answers: AnswerArgs,
}

pub async fn call(context: &Context, args: CallArgs) -> Result<Exit> {
    let peer = context.config()?.choose(&args.peer, &args.command)?;
    if peer.is_agent() {
        bail!(
            "`{}` is an agent, and has no tools; use `indoubt send {} TEXT`",
            peer.name,
            crate::util::commands::peer(&peer.name)
        );
    }
    context.expect_questions(args.answers)?;
    let input = read_arguments(&args.args)?;
    let overrides = Limits::from(args.limits).into();
    let new = NewCall { key: args.key, overrides, ..NewCall::new(peer, &args.tool, input, approval(args.yes)) };
    let (exit, locator) = start_and_report(context, new).await?;
    if let Some(locator) = &locator {
        args.files.save_or_open(context, locator);
    }
    // Finding orphans reads other sessions, which a script's call should not have to wait for.
    if io::stderr().is_terminal() {
        orphans::warn_of_orphans(context);
    }
    Ok(exit)
}
