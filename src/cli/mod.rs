//! Arguments in, text and exit codes out. Nothing is decided here.

mod answers;
mod args;
mod commands;
mod context;
mod exit;
mod files;
mod flags;
mod follow;
mod input;
mod lines;
mod log;
mod login_prompt;
mod orphans;
mod otlp;
mod outcome;
mod output;
mod question;
mod story;
mod supervise;

use std::cell::OnceCell;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::config::{ConfigLoader, Home};
use crate::engine::Goal;
use crate::protocol::mcp::resources::ListKind;
use crate::runtime::{self, Action, Runtime};
use crate::{demo, tui};
use args::{Cli, Command};
use commands::{
    agent, approve, breakpoints, call, calls, cancel, check, diff, doctor, export, login, man, peers, probe, replay,
    resources, retry, run, save, send, serve, sessions, show, stats, tap, trust, wrap,
};
use context::{Context, locate};
use exit::Exit;
use output::Output;

pub fn main() -> ExitCode {
    let exit = log::start().and_then(|()| run(Cli::parse())).unwrap_or_else(|error| {
        output::error(&error.to_string());
        match error.downcast_ref() {
            Some(runtime::Error::Unreachable { .. }) => Exit::NotRun,
            _ => Exit::Usage,
        }
    });
    ExitCode::from(exit.code())
}

fn run(Cli { config, home, json, theme, otlp_endpoint, revision, command }: Cli) -> Result<Exit> {
    let find_home = || Ok(home.as_deref().map_or_else(Home::find, |home| Ok(Home::at(home)))?);
    // These need no home, which a client may not give its server.
    let command = match command {
        Some(Command::DemoShop) => return demo::serve().map(|()| Exit::Done).map_err(Into::into),
        Some(Command::Serve(args)) => return serve::serve(&locate(find_home, &args.file)?, args),
        Some(Command::Completions { shell }) => return man::completions(Cli::command(), shell),
        Some(Command::Man { to }) => return man::man(Cli::command(), to.as_deref()),
        command => command,
    };
    let source = ConfigLoader { home: find_home()?, file: config, revision };
    let has_screen = matches!(command, None | Some(Command::Open { .. } | Command::Demo { .. }));
    let _streaming = otlp::Streaming::prepare(&source, otlp_endpoint.as_deref(), has_screen)?;
    let screen = |view: tui::Start| tui::run(source.clone(), view, theme.as_deref()).map(|()| Exit::Done);
    match command {
        None => screen(tui::Start::Live),
        Some(Command::Open { files }) if files.is_empty() => screen(tui::Start::Picker),
        Some(Command::Open { files }) => {
            screen(tui::Start::Files(files.iter().map(|file| locate(find_home, file)).collect::<Result<_>>()?))
        }
        Some(Command::Tap(args)) => tap::tap(source, args),
        Some(Command::Demo { headless, record }) => {
            let stage = demo::DemoHome::build()?;
            let exit = match headless || json {
                true => serve(stage.source(), json, async |context| commands::demo::play(context, &stage).await),
                false => screen(tui::Start::Demo(&stage)),
            };
            record.map(|file| stage.keep_recording(&file)).transpose()?;
            exit
        }
        Some(Command::Run(args)) if args.demo => {
            let stage = demo::DemoHome::build()?;
            let exit = serve(stage.source(), json, async |context| run::run(context, &args).await)?;
            args.record.map(|file| stage.keep_recording(&file)).transpose()?;
            Ok(exit)
        }
        Some(command) => serve(source, json, async |context| dispatch(context, command).await),
    }
}

/// Runs a command with a desk, and leaves no server running afterwards, however it ends.
fn serve(source: ConfigLoader, is_json: bool, command: impl AsyncFnOnce(&Context) -> Result<Exit>) -> Result<Exit> {
    runtime::run(async {
        let context = Context { desk: Runtime::new(source, false), out: Output::new(is_json), script: OnceCell::new() };
        context.desk.set_login_prompter(login_prompt::prompter());
        let exit = command(&context).await;
        let printed = context.out.flush();
        context.desk.close().await;
        if let Some(answers) = context.script.get() {
            answers.warn_of_unused();
        }
        context.desk.warnings().iter().for_each(|warning| output::warn(warning));
        // The exit code of a call that was made has to say what became of it.
        match (exit, printed) {
            (Ok(Exit::Done), Err(error)) if !context.desk.has_session() => Err(error),
            (exit, printed) => exit.inspect(|_| printed.unwrap_or_else(|error| output::warn(&error.to_string()))),
        }
    })?
}

async fn dispatch(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Peers { discover: false } => peers::peers(context),
        Command::Peers { discover: true } => peers::discover(context),
        Command::Wrap(args) => wrap::wrap(context, &args),
        Command::Unwrap(args) => wrap::edit(context, &args, None),
        Command::Tools { peer, command } => peers::tools(context, &peer, &command).await,
        Command::Resources(args) => resources::list(context, args, &[ListKind::Resources, ListKind::Templates]).await,
        Command::Prompts(args) => resources::list(context, args, &[ListKind::Prompts]).await,
        Command::Read(args) => resources::read(context, args).await,
        Command::Prompt(args) => resources::prompt(context, args).await,
        Command::Complete(args) => resources::complete(context, args).await,
        Command::Answer { target, limits, answers } => retry::answer(context, target, answers, limits).await,
        Command::Login(args) => login::login(context, args).await,
        Command::Logout { peer } => login::logout(context, &peer).await,
        Command::Doctor { peers } => doctor::doctor(context, &peers).await,
        Command::Trust(args) => trust::trust(context, &args),
        Command::Sessions => sessions::sessions(context),
        Command::Calls { files, filter, all } => calls::calls(context, &files, &filter.unwrap_or_default(), all),
        Command::Stats { files, filter } => stats::stats(context, &files, &filter.unwrap_or_default()),
        Command::Show { target, file, wire } => show::show(context, &target.call, file.as_deref(), wire),
        Command::Check(args) => check::check(context, args),
        Command::Export(args) => export::export(context, args),
        Command::Prune(args) => sessions::prune(context, &args),
        Command::Call(args) => call::call(context, args).await,
        Command::Verify { target, limits } => retry::order(context, target, Goal::Verify, false, limits).await,
        Command::Retry { target, force, yes, limits, answers } => {
            context.expect_questions(answers)?;
            retry::order(context, target, if force { Goal::Force } else { Goal::Complete }, yes, limits).await
        }
        Command::Replay(args) => replay::replay(context, args).await,
        Command::Diff(args) => diff::diff(context, args),
        Command::Run(args) => run::run(context, &args).await,
        Command::Compensate { target, yes } => run::compensate(context, target, yes).await,
        Command::Fault(args) => tap::fault(context, args).await,
        Command::Probe(args) => probe::probe(context, args).await,
        Command::Agent(args) => agent::agent(context, args).await,
        Command::Break(args) => breakpoints::set(context, args).await,
        Command::Pause(live) => breakpoints::pause(context, live).await,
        Command::Step(args) => breakpoints::resume(context, args, true).await,
        Command::Continue(args) => breakpoints::resume(context, args, false).await,
        Command::Card { peer } => send::card(context, &peer).await,
        Command::Send(args) => send::send(context, args).await,
        Command::Save { call, to, open } => save::save(context, &call, &to, open),
        Command::Attach { target, limits, answers } => {
            context.expect_questions(answers)?;
            retry::order(context, target, Goal::Attach, false, limits).await
        }
        Command::Cancel(args) => cancel::cancel(context, args).await,
        Command::Approve { target, always: true, .. } => approve::decide(context, &target.call, Action::Grant).await,
        Command::Approve { target, args, .. } => {
            let arguments = args.as_deref().map(input::read_object).transpose()?;
            approve::decide(context, &target.call, Action::Approve { arguments }).await
        }
        Command::Deny { target, reason } => approve::decide(context, &target.call, Action::Deny { reason }).await,
        Command::Resolve { target, ran, .. } => approve::decide(context, &target.call, Action::Resolve { ran }).await,
        Command::Demo { .. }
        | Command::Tap(_)
        | Command::Serve(_)
        | Command::Open { .. }
        | Command::DemoShop
        | Command::Completions { .. }
        | Command::Man { .. } => {
            unreachable!("these need no desk")
        }
    }
}
