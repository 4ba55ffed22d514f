//! Arguments in, text and exit codes out. Nothing is decided here.

mod act;
mod agent;
mod args;
mod attend;
mod cancel;
mod check;
mod clients;
mod converse;
mod debug;
mod diff;
mod doctor;
mod export;
mod files;
mod follow;
mod lines;
mod list;
mod log;
mod login;
mod manual;
mod otlp;
mod output;
mod probe;
mod question;
mod replay;
mod run;
mod serve;
mod shelves;
mod stats;
mod story;
mod tap;
mod tour;
mod trust;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::Parser;

use crate::config::{Config, ConfigLoader, Home};
use crate::demo;
use crate::engine::{Call, Goal, State, StopReason};
use crate::protocol::mcp::resources::ListKind;
use crate::runtime::{self, Action, Runtime};
use crate::session::{Session, Store};
use crate::tui;
use args::{Cli, Command};
use output::Output;

/// What a command's exit code says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Exit {
    Done,
    Failed,
    Usage,
    InDoubt,
    NotRun,
    NeedsInput,
    /// A tapped server's own.
    Server(u8),
}

impl Exit {
    fn code(self) -> u8 {
        match self {
            Exit::Done => 0,
            Exit::Failed => 1,
            Exit::Usage => 2,
            Exit::InDoubt => 3,
            Exit::NotRun => 4,
            Exit::NeedsInput => 5,
            Exit::Server(code) => code,
        }
    }

    fn of(call: &Call) -> Exit {
        match call.state() {
            State::NotRun if call.stop_reason() == Some(StopReason::NoKey) => Exit::Usage,
            state => Exit::of_state(state),
        }
    }

    fn of_state(state: State) -> Exit {
        match state {
            State::Done => Exit::Done,
            State::Failed | State::Canceled => Exit::Failed,
            // If another process is still working on it, its outcome is as unknown as any doubt's.
            State::InDoubt | State::Running | State::Held => Exit::InDoubt,
            State::NotRun => Exit::NotRun,
            State::NeedsInput => Exit::NeedsInput,
        }
    }
}

/// What every command has to work with.
struct Context {
    desk: Runtime,
    out: Output,
    script: OnceCell<question::ScriptedAnswers>,
}

impl Context {
    fn config(&self) -> Result<Config> {
        let config = self.desk.source.load()?;
        config.warnings.iter().for_each(|warning| output::warn(warning));
        Ok(config)
    }

    /// The sessions in these files, or all of the user's own if none is named.
    fn sessions(&self, files: &[PathBuf]) -> Result<Vec<Session>> {
        match files {
            [] => Ok(self.desk.store.load_all(|error| output::warn(&error.to_string()))?),
            _ => files.iter().map(|file| Ok(Session::load(&self.locate(file)?)?)).collect(),
        }
    }

    fn locate(&self, file: &Path) -> Result<PathBuf> {
        locate(|| Ok(self.desk.source.home.clone()), file)
    }
}

/// Reads a FILE argument: the file of that name, or else the session whose id starts so.
fn locate(home: impl FnOnce() -> Result<Home>, file: &Path) -> Result<PathBuf> {
    let name = file.to_string_lossy();
    if file.exists() || name.contains('/') || matches!(&*name, "" | "-") {
        return Ok(file.to_owned());
    }
    let mut paths = Store { home: home()? }.paths()?;
    paths.retain(|path| path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(&*name)));
    match &paths[..] {
        [only] => Ok(only.clone()),
        [] if name.contains('.') => Ok(file.to_owned()),
        [] => bail!("there is no file `{name}`, and no session's id starts so; `indoubt sessions` lists them"),
        several => bail!("`{name}` fits {} sessions; give more of the id", several.len()),
    }
}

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
        Some(Command::Completions { shell }) => return manual::completions(shell),
        Some(Command::Man { to }) => return manual::man(to.as_deref()),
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
                true => serve(stage.source(), json, async |context| tour::play(context, &stage).await),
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
        context.desk.set_login_prompter(login::prompter());
        let exit = command(&context).await;
        let printed = context.out.flush();
        context.desk.close().await;
        context.mention_unused_answers();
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
        Command::Peers { discover: false } => list::peers(context),
        Command::Peers { discover: true } => clients::discover(context),
        Command::Wrap(args) => clients::wrap(context, &args),
        Command::Unwrap(args) => clients::edit(context, &args, None),
        Command::Tools { peer, command } => list::tools(context, &peer, &command).await,
        Command::Resources(args) => shelves::list(context, args, &[ListKind::Resources, ListKind::Templates]).await,
        Command::Prompts(args) => shelves::list(context, args, &[ListKind::Prompts]).await,
        Command::Read(args) => shelves::read(context, args).await,
        Command::Prompt(args) => shelves::prompt(context, args).await,
        Command::Complete(args) => shelves::complete(context, args).await,
        Command::Answer { target, limits, answers } => question::answer(context, target, answers, limits).await,
        Command::Login(args) => login::login(context, args).await,
        Command::Logout { peer } => login::logout(context, &peer).await,
        Command::Doctor { peers } => doctor::doctor(context, &peers).await,
        Command::Trust(args) => trust::trust(context, &args),
        Command::Sessions => list::sessions(context),
        Command::Calls { files, filter, all } => list::calls(context, &files, &filter.unwrap_or_default(), all),
        Command::Stats { files, filter } => stats::stats(context, &files, &filter.unwrap_or_default()),
        Command::Show { target, file, wire } => story::show(context, &target.call, file.as_deref(), wire),
        Command::Check(args) => check::check(context, args),
        Command::Export(args) => export::export(context, args),
        Command::Prune(args) => export::prune(context, &args),
        Command::Call(args) => act::call(context, args).await,
        Command::Verify { target, limits } => act::order(context, target, Goal::Verify, false, limits).await,
        Command::Retry { target, force, yes, limits, answers } => {
            context.expect_questions(answers)?;
            act::order(context, target, if force { Goal::Force } else { Goal::Complete }, yes, limits).await
        }
        Command::Replay(args) => replay::replay(context, args).await,
        Command::Diff(args) => diff::diff(context, args),
        Command::Run(args) => run::run(context, &args).await,
        Command::Compensate { target, yes } => run::compensate(context, target, yes).await,
        Command::Fault(args) => tap::fault(context, args).await,
        Command::Probe(args) => probe::probe(context, args).await,
        Command::Agent(args) => converse::agent(context, args).await,
        Command::Break(args) => debug::set(context, args).await,
        Command::Pause(live) => debug::pause(context, live).await,
        Command::Step(args) => debug::resume(context, args, true).await,
        Command::Continue(args) => debug::resume(context, args, false).await,
        Command::Card { peer } => agent::card(context, &peer).await,
        Command::Send(args) => agent::send(context, args).await,
        Command::Save { call, to, open } => files::save(context, &call, &to, open),
        Command::Attach { target, limits, answers } => {
            context.expect_questions(answers)?;
            act::order(context, target, Goal::Attach, false, limits).await
        }
        Command::Cancel(args) => cancel::cancel(context, args).await,
        Command::Approve { target, always: true, .. } => act::decide(context, &target.call, Action::Grant).await,
        Command::Approve { target, args, .. } => {
            let arguments = args.as_deref().map(act::read_object).transpose()?;
            act::decide(context, &target.call, Action::Approve { arguments }).await
        }
        Command::Deny { target, reason } => act::decide(context, &target.call, Action::Deny { reason }).await,
        Command::Resolve { target, ran, .. } => act::decide(context, &target.call, Action::Resolve { ran }).await,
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
