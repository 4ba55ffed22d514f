//! `resources`, `read`, `prompts`, `prompt` and `complete`: an MCP server's resources and prompts.

use std::pin::pin;

use anyhow::{Result, bail};
use clap::Args;
use serde_json::{Value, json};

use crate::cli::answers::AnswerArgs;
use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::files::FileArgs;
use crate::cli::flags::LimitArgs;
use crate::cli::follow::with_slow_notice;
use crate::cli::output::{self, ACCENT, BOLD, DIM, PLAIN};
use crate::cli::{input, outcome};
use crate::config::Peer;
use crate::protocol::mcp::resources::{self, Entry, ListKind};
use crate::runtime::{self, FetchRequest, Limits};
use crate::util::json::Object;
use crate::util::schema;
use crate::util::text::{nearest, sanitize, size, truncate};

#[derive(Args)]
pub struct ServerArgs {
    /// A configured name, an http(s) URL, or - with a command after --
    peer: String,
}

#[derive(Args)]
pub struct LaunchArgs {
    /// The stdio server to start, when PEER is -
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Args)]
pub struct ListArgs {
    #[command(flatten)]
    server: ServerArgs,
    #[command(flatten)]
    launch: LaunchArgs,
}

#[derive(Args)]
pub struct ReadArgs {
    #[command(flatten)]
    server: ServerArgs,
    /// The resource's URI, or a template of one
    uri: String,
    /// The template's variables, as name=value
    #[arg(value_name = "NAME=VALUE")]
    variables: Vec<String>,
    /// Read it again whenever the server says that it has changed, until interrupted
    #[arg(long)]
    watch: bool,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    options: FetchArgs,
}

#[derive(Args)]
pub struct PromptArgs {
    #[command(flatten)]
    server: ServerArgs,
    /// The prompt's name, as `indoubt prompts` lists it
    name: String,
    /// Its arguments: a JSON object, @file, - for stdin, or pairs of name=value
    args: Vec<String>,
    #[command(flatten)]
    launch: LaunchArgs,
    #[command(flatten)]
    options: FetchArgs,
}

#[derive(Args)]
pub struct CompleteArgs {
    #[command(flatten)]
    server: ServerArgs,
    /// A prompt's name, or a resource template
    #[arg(value_name = "PROMPT|TEMPLATE")]
    of: String,
    /// The arguments so far, as name=value. The last one is completed, and its value may be empty
    #[arg(required = true, value_name = "NAME=VALUE")]
    args: Vec<String>,
    #[command(flatten)]
    launch: LaunchArgs,
}

#[derive(Args)]
struct FetchArgs {
    #[command(flatten)]
    limits: LimitArgs,
    #[command(flatten)]
    files: FileArgs,
    #[command(flatten)]
    answers: AnswerArgs,
}

impl ServerArgs {
    fn choose(&self, context: &Context, launch: &LaunchArgs) -> Result<Peer> {
        Ok(context.config()?.choose(&self.peer, &launch.command)?)
    }
}

pub async fn list(context: &Context, args: ListArgs, kinds: &[ListKind]) -> Result<Exit> {
    let peer = args.server.choose(context, &args.launch)?;
    let out = &context.out;
    let Some(entries) = unless_interrupted(entries(context, &peer, kinds)).await? else { return Ok(Exit::NotRun) };
    if out.is_json {
        for Entry { kind, mut definition } in entries {
            definition["peer"] = json!(peer.name);
            definition["kind"] = json!(kind.noun());
            out.json(&definition);
        }
    } else if entries.is_empty() {
        output::note(&format!("{} lists no {}s.", peer.name, kinds[0].noun()));
    } else if kinds == [ListKind::Prompts] {
        let row = |entry: &Entry| {
            let fields = schema::fields(&entry.schema());
            let names =
                fields.iter().map(|field| format!("{}{}", field.name, if field.is_required { "" } else { "?" }));
            [
                (entry.address().to_owned(), BOLD),
                (truncate(&names.collect::<Vec<_>>().join(" "), 32), ACCENT),
                (summary(entry), DIM),
            ]
        };
        out.table(["PROMPT", "ARGUMENTS", "DESCRIPTION"], &entries.iter().map(row).collect::<Vec<_>>());
    } else {
        let row = |entry: &Entry| {
            let bytes = entry.definition["size"].as_u64().map(size).unwrap_or_default();
            let style = if entry.kind == ListKind::Templates { ACCENT } else { BOLD };
            [
                (entry.address().to_owned(), style),
                (format!("{} {bytes}", entry.text("mimeType")).trim().into(), PLAIN),
                (summary(entry), DIM),
            ]
        };
        out.table(["URI", "TYPE", "DESCRIPTION"], &entries.iter().map(row).collect::<Vec<_>>());
    }
    Ok(Exit::Done)
}

pub async fn read(context: &Context, args: ReadArgs) -> Result<Exit> {
    let peer = args.server.choose(context, &args.launch)?;
    let variables = string_arguments(&args.variables)?;
    let uri = if args.uri.contains('{') || !variables.is_empty() {
        resources::expand(&args.uri, &variables)?
    } else {
        args.uri
    };
    context.expect_questions(args.options.answers.clone())?;
    let read = async || fetch(context, &peer, FetchRequest::Resource(uri.clone()), &args.options).await;
    if !args.watch {
        return read().await;
    }
    let mut interruption = pin!(runtime::wait_for_interrupt());
    // Subscribing first leaves no gap in which a change could be missed.
    let Some(mut subscription) = unless_interrupted(runtime::subscribe(&context.runtime, peer.clone(), &uri)).await?
    else {
        return Ok(Exit::NotRun);
    };
    loop {
        let exit = read().await?;
        tokio::select! {
            biased;
            () = &mut interruption => return Ok(exit),
            () = async {}, if !context.out.is_open() => return Ok(exit),
            changed = subscription.changed() => changed?,
        }
    }
}

pub async fn prompt(context: &Context, args: PromptArgs) -> Result<Exit> {
    let peer = args.server.choose(context, &args.launch)?;
    let arguments = string_arguments(&args.args)?;
    context.expect_questions(args.options.answers.clone())?;
    fetch(context, &peer, FetchRequest::Prompt(args.name, arguments), &args.options).await
}

pub async fn complete(context: &Context, mut args: CompleteArgs) -> Result<Exit> {
    let peer = args.server.choose(context, &args.launch)?;
    let last = args.args.pop().unwrap_or_default();
    let others = string_arguments(&args.args)?;
    let argument = last.split_once('=').unwrap_or((&last, ""));
    let completed = unless_interrupted(async {
        let kind = if args.of.contains('{') { ListKind::Templates } else { ListKind::Prompts };
        let entries = runtime::list_entries(&context.runtime, peer.clone(), kind).await?;
        let Some(entry) = entries.iter().find(|entry| entry.address() == args.of) else {
            let near =
                nearest(&args.of, entries.iter().map(Entry::address)).map(|near| format!("; did you mean `{near}`?"));
            bail!("{} lists no {} `{}`{}", peer.name, kind.noun(), args.of, near.unwrap_or_default());
        };
        Ok(runtime::complete_argument(&context.runtime, peer.clone(), entry, argument, others).await?)
    });
    let Some(values) = completed.await? else { return Ok(Exit::NotRun) };
    for value in &values {
        if context.out.is_json {
            context.out.json(&json!({"name": argument.0, "value": value}));
        } else {
            context.out.line(sanitize(value));
        }
    }
    Ok(Exit::Done)
}

async fn fetch(context: &Context, peer: &Peer, fetch: FetchRequest, options: &FetchArgs) -> Result<Exit> {
    let interruption = pin!(runtime::wait_for_interrupt());
    let approval = outcome::approval_by_asking();
    let locator = runtime::fetch(&context.runtime, peer.clone(), fetch, Limits::from(options.limits).into(), approval)?;
    let exit = outcome::wait_and_report(context, &locator, approval, interruption).await?;
    options.files.save_or_open(context, &locator);
    Ok(exit)
}

async fn entries(context: &Context, peer: &Peer, kinds: &[ListKind]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for kind in kinds {
        entries
            .extend(with_slow_notice(&peer.name, runtime::list_entries(&context.runtime, peer.clone(), *kind)).await?);
    }
    Ok(entries)
}

async fn unless_interrupted<T, E>(work: impl Future<Output = Result<T, E>>) -> Result<Option<T>, E> {
    tokio::select! {
        done = work => done.map(Some),
        () = runtime::wait_for_interrupt() => Ok(None),
    }
}

/// A prompt's arguments and a template's variables are all strings.
fn string_arguments(args: &[String]) -> Result<Object> {
    let given = input::read_arguments(args)?.to_value(&Value::Null)?;
    let text = |value: &Value| if value.is_string() { value.clone() } else { value.to_string().into() };
    Ok(given.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value))).collect())
}

fn summary(entry: &Entry) -> String {
    entry.description().lines().next().unwrap_or_default().to_owned()
}
