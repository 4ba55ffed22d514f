//! `send` and `card`: the commands for A2A and ACP peers.

use anyhow::{Context as _, Result, anyhow, bail};
use clap::Args;
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::files::FileArgs;
use crate::cli::flags::LimitArgs;
use crate::cli::output::{BOLD, DIM, PLAIN, paint};
use crate::cli::{follow, input, orphans, outcome};
use crate::config::{Origin, Peer};
use crate::engine::Key;
use crate::protocol::a2a::{Card, Dialect, SEND_NAME};
use crate::runtime::{self, ArgumentInput, CacheUse, Limits, MessageBuilder, NewCall};
use crate::util::text::sanitize;

#[derive(Args)]
pub struct SendArgs {
    /// A configured name, or an http(s) URL
    peer: String,
    /// What to tell the agent, or - for stdin
    #[arg(required_unless_present_any = ["data", "file"])]
    text: Option<String>,
    /// Answer this task if it asks for something, or continue it with a new one if it has ended
    #[arg(long, value_name = "ID")]
    task: Option<String>,
    /// Send it in this context, and not in a new one
    #[arg(long, value_name = "ID", conflicts_with = "task")]
    context: Option<String>,
    /// The agent of an ACP server to send it to, if there are several
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// Add a data part: any JSON, or @file. Repeat it for several
    #[arg(long, value_name = "JSON")]
    data: Vec<String>,
    /// Add a file, by its path or its URL. Repeat it for several
    #[arg(long, value_name = "FILE")]
    file: Vec<String>,
    #[command(flatten)]
    files: FileArgs,
    /// The execution key. One that has been used gives its call's outcome, and nothing is sent twice
    #[arg(long)]
    key: Option<Key>,
    /// Approve it, if it needs approval
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    limits: LimitArgs,
}

pub async fn send(context: &Context, args: SendArgs) -> Result<Exit> {
    let peer = choose_agent(context, &args.peer)?;
    let text = args.text.map(|text| if text == "-" { read_stdin() } else { Ok(text) }).transpose()?;
    let data = args.data.iter().map(|data| read_data(data)).collect::<Result<_>>()?;
    let builder =
        MessageBuilder { text, data, files: args.file, task: args.task, context: args.context, agent: args.agent };
    let input = ArgumentInput::Json(builder.into_message()?);
    let overrides = Limits::from(args.limits).into();
    let approval = outcome::approval(args.yes);
    orphans::warn_of_orphans(context);
    let new = NewCall { key: args.key, overrides, ..NewCall::new(peer, SEND_NAME, input, approval) };
    let (exit, locator) = outcome::start_and_report(context, new).await?;
    if let Some(locator) = &locator {
        args.files.save_or_open(context, locator);
    }
    Ok(exit)
}

pub async fn card(context: &Context, name: &str) -> Result<Exit> {
    let peer = choose_agent(context, name)?;
    let out = &context.out;
    let negotiated = tokio::select! {
        negotiated = follow::with_slow_notice(&peer.name, context.runtime.card(peer.clone(), CacheUse::Allow)) => negotiated?,
        () = runtime::wait_for_interrupt() => return Ok(Exit::NotRun),
    };
    let card: &Card = negotiated.card.as_ref().context("it has no card")?;
    // An extended card may repeat the credentials that it was fetched with.
    let masked = Card::parse(&peer.address()?.secrets.mask_credentials(&card.json().to_string()));
    let card = masked.as_ref().unwrap_or(card);
    let dialect = negotiated.interface.dialect;
    let url = crate::secrets::redact::url(&negotiated.interface.url);
    let identity = peer.address()?.identity;
    let card_check =
        context.runtime.own_session()?.recorder.session().state.peer(identity).and_then(|peer| peer.card.clone());
    if out.is_json && dialect == Dialect::ACP {
        let chosen = json!({"binding": dialect.binding.name(), "url": url});
        out.json(&json!({"agents": card.json()["agents"], "peer": peer.name, "negotiated": chosen}));
        return Ok(Exit::Done);
    }
    if out.is_json {
        let mut row = card.json().clone();
        let chosen = json!({"version": dialect.version.name(), "binding": dialect.binding.name(), "url": url});
        row["peer"] = json!(peer.name);
        row["negotiated"] = chosen;
        row["signature"] = json!(card_check.as_ref().map(|check| check.signature));
        row["changed"] = json!(card_check.map(|check| check.changed));
        out.json(&row);
        return Ok(Exit::Done);
    }
    out.line(format!("{} {}", paint(BOLD, sanitize(card.text("name"))), paint(DIM, sanitize(card.text("version")))));
    out.line(format!("{}\n", sanitize(card.text("description"))));
    for (label, text) in [("speaking", format!("{dialect} at {url}"))]
        .into_iter()
        .chain(card_check.iter().flat_map(|check| check.facts()))
        .chain(card.summary())
    {
        out.line(format!("  {} {}", paint(DIM, format!("{label:<10}")), sanitize(&text)));
    }
    let skills = card.skills();
    if !skills.is_empty() {
        let rows = skills.iter().map(|skill| [(skill.id.to_owned(), BOLD), (skill.description.to_owned(), PLAIN)]);
        out.line("");
        out.table([if dialect == Dialect::ACP { "AGENT" } else { "SKILL" }, "DESCRIPTION"], &rows.collect::<Vec<_>>());
    }
    Ok(Exit::Done)
}

fn choose_agent(context: &Context, name: &str) -> Result<Peer> {
    let peer = context.config()?.choose(name, &[])?;
    if !peer.is_agent() && peer.origin != Origin::CommandLine {
        bail!(
            "`{name}` is an MCP server, whose tools `indoubt call` calls; if it is an agent, set `protocol = \"a2a\"`"
        );
    }
    Ok(peer.into_agent())
}

fn read_stdin() -> Result<String> {
    let (_, text) = input::read_text("-")?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

fn read_data(argument: &str) -> Result<Value> {
    let (place, text) = input::read_text(argument)?;
    serde_json::from_str(&text).map_err(|error| anyhow!("--data, {place}: not valid JSON: {error}"))
}
