//! The command line: arguments in, text and exit codes out. Nothing is decided here.
//!
//! `args` defines the subcommands, and `commands` implements them. The other modules are shared by the commands.

mod answers;
mod args;
mod commands;
mod context;
mod exit;
mod files;
mod flags;
mod follow;
mod help;
mod input;
mod inputs;
mod lines;
mod log;
mod login_prompt;
mod lookup;
mod orphans;
mod otlp;
mod outcome;
mod output;
mod question;
#[cfg(test)]
mod reference;
mod retention;
mod story;
mod supervise;

use std::cell::OnceCell;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::config::{ConfigLoader, Home};
use crate::demo;
use crate::engine::Goal;
use crate::protocol::mcp::resources::ListKind;
use crate::runtime::{self, Action, Lifetime, Runtime};
use crate::session::Store;
use crate::tui;
use crate::util::progress::StderrBar;
use args::{Cli, Command};
use clap::error::ErrorKind;
use commands::breakpoints::ResumeMode;
use commands::{
    agent, approve, breakpoints, call, calls, cancel, check, diff, doctor, export, hook, login, man, peers, probe,
    replay, resources, retry, run, save, send, serve, sessions, show, stats, tap, trust, verify, wrap,
};
use context::Context;
use exit::Exit;
use inputs::{InputArgs, Inputs, locate};
use outcome::approval;
use output::Output;

pub fn main() -> ExitCode {
    let exit = log::start().and_then(|()| run(parse_arguments())).unwrap_or_else(|error| {
        output::error(&error.to_string());
        match error.downcast_ref() {
            Some(runtime::Error::Unreachable { .. }) => Exit::NotRun,
            _ => Exit::Usage,
        }
    });
    ExitCode::from(exit.code())
}

/// Exits after printing the help, the version or a usage error.
fn parse_arguments() -> Cli {
    Cli::try_parse().unwrap_or_else(|error| {
        // Grouping builds every subcommand, so it is done only when help is to be printed.
        if error.kind() == ErrorKind::DisplayHelp
            && let Err(help) = help::grouped(Cli::command()).try_get_matches()
        {
            help.exit();
        }
        error.exit()
    })
}

fn run(Cli { config, home, json, theme, otlp_endpoint, revision, command }: Cli) -> Result<Exit> {
    let find_home = || Ok(home.as_deref().map_or_else(Home::find, |home| Ok(Home::at(home)))?);
    // These commands need no home directory, and a client may start its server without one.
    let command = match command {
        Some(Command::DemoShop) => return demo::serve().map(|()| Exit::Done).map_err(Into::into),
        Some(Command::Serve(args)) => return serve::serve(&locate(find_home, &args.file)?, args),
        Some(Command::Completions { shell }) => return man::completions(Cli::command(), shell),
        Some(Command::Man { to }) => return man::man(Cli::command(), to.as_deref()),
        command => command,
    };
    let loader = ConfigLoader { home: find_home()?, file: config, revision };
    let commands = loader.clone();
    // A command that reads the config reports its mistakes.
    crate::shell::set_user_commands(move || commands.load().map(|config| config.commands).unwrap_or_default());
    let has_tui = matches!(command, None | Some(Command::Open { .. } | Command::Demo { .. }));
    if !has_tui {
        Store::set_skip_observer(output::warn);
    }
    let _streaming = otlp::Streaming::prepare(&loader, otlp_endpoint.as_deref(), has_tui)?;
    let open_tui = |view: tui::Start| tui::run(loader.clone(), view, theme.as_deref()).map(|()| Exit::Done);
    // A home grows only while sessions are recorded, so the commands that record them apply its limits as they end.
    let then_prune = |exit| {
        retention::start_if_due(&loader);
        exit
    };
    match command {
        None => then_prune(open_tui(tui::Start::Live)),
        Some(Command::Open { files }) if files.is_empty() => open_tui(tui::Start::Picker),
        Some(Command::Open { files }) => {
            let inputs = Inputs::new(&loader.home, &InputArgs { files, agents: false })?;
            open_tui(tui::Start::Files(inputs.paths))
        }
        Some(Command::Hook(args)) => then_prune(hook::hook(loader.clone(), &args)),
        Some(Command::Tap(args)) => then_prune(tap::tap(loader.clone(), args)),
        Some(Command::Demo { headless, record }) => {
            let demo_home = demo::DemoHome::build()?;
            let exit = if headless || json {
                with_context(demo_home.loader(), json, async |context| commands::demo::play(context, &demo_home).await)
            } else {
                open_tui(tui::Start::Demo(&demo_home))
            };
            if let Some(file) = record {
                demo_home.keep_recording(&file)?;
            }
            exit
        }
        Some(Command::Run(args)) if args.demo => {
            let demo_home = demo::DemoHome::build()?;
            let exit = with_context(demo_home.loader(), json, async |context| run::run(context, &args).await)?;
            if let Some(file) = &args.record {
                demo_home.keep_recording(file)?;
            }
            Ok(exit)
        }
        Some(command) => {
            let mut has_recorded = false;
            let exit = with_context(loader.clone(), json, async |context| {
                let exit = dispatch(context, command).await;
                has_recorded = context.runtime.has_session();
                exit
            });
            if has_recorded { then_prune(exit) } else { exit }
        }
    }
}

/// Runs a command with a runtime, and leaves no server running afterwards, however it ends.
fn with_context(
    loader: ConfigLoader,
    is_json: bool,
    command: impl AsyncFnOnce(&Context) -> Result<Exit>,
) -> Result<Exit> {
    let _bar = (!is_json).then(StderrBar::enable);
    runtime::run(async {
        let context = Context {
            runtime: Runtime::new(loader, Lifetime::Short),
            out: Output::new(is_json),
            answers: OnceCell::new(),
        };
        context.runtime.set_login_prompter(login_prompt::prompter());
        let exit = command(&context).await;
        let printed = context.out.flush();
        context.runtime.close().await;
        if let Some(answers) = context.answers.get() {
            answers.warn_of_unused();
        }
        for warning in context.runtime.warnings().iter() {
            output::warn(warning);
        }
        let exit = exit?;
        if let Err(error) = printed {
            // If a call was made, the exit code has to give its outcome, and not this failure.
            if exit == Exit::Done && !context.runtime.has_session() {
                return Err(error);
            }
            output::warn(&error.to_string());
        }
        Ok(exit)
    })?
}

async fn dispatch(context: &Context, command: Command) -> Result<Exit> {
    match command {
        Command::Peers { discover: false } => peers::peers(context),
        Command::Peers { discover: true } => peers::discover(context),
        Command::Wrap(args) => wrap::wrap(context, &args),
        Command::Unwrap(args) => wrap::unwrap(context, &args),
        Command::Tools { peer, command } => peers::tools(context, &peer, &command).await,
        Command::Resources(args) => resources::list(context, args, &[ListKind::Resources, ListKind::Templates]).await,
        Command::Prompts(args) => resources::list(context, args, &[ListKind::Prompts]).await,
        Command::Read(args) => resources::read(context, args).await,
        Command::Prompt(args) => resources::prompt(context, args).await,
        Command::Complete(args) => resources::complete(context, args).await,
        Command::Answer { target, limits, answers } => retry::answer(context, target, answers, limits).await,
        Command::Login(args) => login::login(context, args).await,
        Command::Logout(account) => login::logout(context, account).await,
        Command::Doctor { peers } => doctor::doctor(context, &peers).await,
        Command::Trust(args) => trust::trust(context, &args),
        Command::Sessions(args) => sessions::sessions(context, args),
        Command::Calls { inputs, filter, all } => calls::calls(context, &inputs, &filter.unwrap_or_default(), all),
        Command::Stats { inputs, filter } => stats::stats(context, &inputs, &filter.unwrap_or_default()),
        Command::Show { target, file, wire } => show::show(context, &target.call, file.as_deref(), wire),
        Command::Check(args) => check::check(context, args),
        Command::Export(args) => export::export(context, args),
        Command::Prune(args) => sessions::prune(context, &args),
        Command::Call(args) => call::call(context, args).await,
        Command::Verify(args) => verify::verify(context, args).await,
        Command::Retry { target, force, yes, limits, answers } => {
            let goal = if force { Goal::Force } else { Goal::Complete };
            retry::retry(context, target, goal, approval(yes), answers, limits).await
        }
        Command::Replay(args) => replay::replay(context, args).await,
        Command::Diff(args) => diff::diff(context, args),
        Command::Run(args) => run::run(context, &args).await,
        Command::Compensate { target, yes } => run::compensate(context, target, approval(yes)).await,
        Command::Fault(args) => tap::fault(context, args).await,
        Command::Probe(args) => probe::probe(context, args).await,
        Command::Agent(args) => agent::agent(context, args).await,
        Command::Break(args) => breakpoints::set(context, args).await,
        Command::Pause(live) => breakpoints::pause(context, live).await,
        Command::Step(args) => breakpoints::resume(context, args, ResumeMode::Step).await,
        Command::Continue(args) => breakpoints::resume(context, args, ResumeMode::Continue).await,
        Command::Card { peer } => send::card(context, &peer).await,
        Command::Send(args) => send::send(context, args).await,
        Command::Save { call, to, open } => save::save(context, &call, &to, open),
        Command::Attach { target, limits, answers } => retry::attach(context, target, answers, limits).await,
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
        | Command::Hook(_)
        | Command::Serve(_)
        | Command::Open { .. }
        | Command::DemoShop
        | Command::Completions { .. }
        | Command::Man { .. } => {
            unreachable!("these need no runtime")
        }
    }
}
