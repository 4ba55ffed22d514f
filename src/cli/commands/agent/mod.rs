//! `agent`: runs an LLM loop, and prints it as it goes.

mod transcript;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use clap::builder::RangedU64ValueParser;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::DebugArgs;
use crate::cli::supervise::supervise;
use crate::cli::{input, outcome, output};
use crate::config::LlmConfig;
use crate::engine::{Approval, CallId};
use crate::harness::llm_loop::{Fork, LlmLoop, Outcome, Setup};
use crate::journal::PromptEnd;
use crate::session::{CallLocator, Session};
use crate::util::text::{parse_duration, without_bom};
use transcript::Transcript;

pub const EXAMPLES: &str = "\
Examples:
  indoubt agent 'Charge order A-17, and ship it' --peer shop --peer courier
  indoubt agent --fork k3f9x2ab --turn 2 'Try the other card'

It exits with 3 if it leaves a write in doubt, 1 if the model did not finish, 5 if a task waits for
input, 4 if a write was not approved, and otherwise 0.";

#[derive(Args)]
pub struct AgentArgs {
    /// What the model is to do, or - for stdin
    #[arg(required_unless_present = "fork")]
    prompt: Option<String>,
    /// Offer only this peer's tools, and not those of all your peers. Repeat it for several
    #[arg(long = "peer", value_name = "PEER")]
    peers: Vec<String>,
    /// Approve every call that needs approval
    #[arg(long, short)]
    yes: bool,
    /// Go on from a recorded conversation, named by its file, its session or one of its calls
    #[arg(long, value_name = "FROM")]
    fork: Option<String>,
    /// Ask for this turn of it anew. Without this, all its turns are kept
    #[arg(long, value_name = "N", requires = "fork")]
    turn: Option<usize>,
    /// The time for all its turns and calls, such as 10m
    #[arg(long, value_name = "D", value_parser = parse_duration, help_heading = "Limits")]
    budget: Option<Duration>,
    /// The most replies of the model
    #[arg(long, value_name = "N", value_parser = count(1), help_heading = "Limits")]
    max_turns: Option<usize>,
    /// The most tool calls
    #[arg(long, value_name = "N", value_parser = count(0), help_heading = "Limits")]
    max_calls: Option<usize>,
    #[command(flatten)]
    debug: DebugArgs,
}

fn count(min: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(min..=LlmConfig::MAX_COUNT as u64)
}

pub async fn agent(context: &Context, args: AgentArgs) -> Result<Exit> {
    let runtime = &context.runtime;
    let approval = outcome::approval(args.yes);
    let mut setup = Setup::new(runtime, &context.config()?, &args.peers, approval)?;
    setup.model.budget = args.budget.unwrap_or(setup.model.budget);
    setup.model.max_turns = args.max_turns.unwrap_or(setup.model.max_turns);
    setup.model.max_calls = args.max_calls.unwrap_or(setup.model.max_calls);
    let read = |prompt: String| if prompt == "-" { input::read_text("-").map(|(_, text)| text) } else { Ok(prompt) };
    let prompt = args.prompt.map(read).transpose()?;
    let prompt = prompt.as_deref().map(without_bom);

    let mut agent = match args.fork {
        None => LlmLoop::start(runtime, setup, prompt.unwrap_or_default())?,
        Some(from) => {
            let original = find(context, &from)?;
            let fork = Fork::at(original.path, original.call, args.turn)?;
            setup.peers.retain(|peer| !args.peers.is_empty() || fork.peers.contains(&peer.name));
            for name in fork.peers.iter().filter(|name| setup.peers.iter().all(|peer| peer.name != **name)) {
                output::warn(&format!("the original had the peer {name}, which this goes without; --peer adds it"));
            }
            LlmLoop::fork(runtime, setup, fork, prompt)?
        }
    };
    let live = runtime.own_session()?;
    let group = agent.group_locator().call;
    let mut transcript = Transcript::new(&context.out, agent.conversation().call);
    let printing = async {
        while transcript.print_new(&live.recorder.session()).is_ok() {
            runtime.changed().await;
        }
        std::future::pending().await
    };
    let work = async {
        tokio::select! {
            biased;
            outcome = agent.run(runtime) => outcome,
            never = printing => never,
        }
    };
    let outcome = supervise(context, &args.debug, work).await?;
    let session = live.recorder.session();
    _ = transcript.print_new(&session);
    let may_have_written = session.calls().iter().any(|call| call.is_write() && call.runs().max > 0);
    match outcome {
        Some(Ok(outcome)) => {
            transcript.print_summary(&session, group, &outcome)?;
            if !outcome.unapproved.is_empty() && approval == Approval::NobodyToAsk {
                output::note("A call needed approval, and there is no terminal to ask on. Add --yes to give it.");
            }
            Ok(exit(&outcome))
        }
        Some(Err(error)) if !may_have_written => Err(error.into()),
        unfinished => {
            if let Some(Err(error)) = unfinished {
                output::error(&error.to_string());
            }
            Ok(if may_have_written { Exit::InDoubt } else { Exit::Failed })
        }
    }
}

fn exit(outcome: &Outcome) -> Exit {
    if !outcome.doubts.is_empty() {
        Exit::InDoubt
    } else if !matches!(outcome.why, PromptEnd::Answered) {
        Exit::Failed
    } else if !outcome.waiting.is_empty() {
        Exit::NeedsInput
    } else if !outcome.unapproved.is_empty() {
        Exit::NotRun
    } else {
        Exit::Done
    }
}

/// The conversation of a call, or else the latest one in a file or a session.
fn find(context: &Context, from: &str) -> Result<CallLocator> {
    let store = &context.runtime.store;
    let file = Path::new(from);
    let is_named = |path: &Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(from));
    let mut sessions = store.paths()?;
    sessions.retain(|path| !from.is_empty() && is_named(path));
    let (path, call): (_, Option<CallId>) = if file.exists() || from.contains('/') {
        (file.to_owned(), None)
    } else {
        match &sessions[..] {
            [only] => (only.clone(), None),
            [_, ..] => bail!("`{from}` fits several sessions; give more of the id that `indoubt sessions` lists"),
            [] => match store.find(from) {
                Ok(locator) => (locator.path, Some(locator.call)),
                Err(error) => bail!("no file or session is named `{from}`, and {error}"),
            },
        }
    };
    let session = Session::load(&path)?;
    let found = match call.and_then(|call| session.state.call_index(call)) {
        Some(call) => {
            session.conversations().containing(call).ok_or_else(|| anyhow!("call {from} is part of no conversation"))
        }
        None => session.conversations().ids().next_back().ok_or_else(|| anyhow!("{from} holds no conversation")),
    };
    let call = found.map_err(|problem| anyhow!("{problem} with a model, so there is nothing to fork"))?;
    Ok(CallLocator { path, call })
}
