//! `tap` and `fault`: starts a tap, and changes the faults of a live one.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::{DebugArgs, remote};
use crate::cli::output::{self, DIM, DOUBT, PLAIN};
use crate::config::{ConfigLoader, RuleOverrides, UrlSource};
use crate::engine::ApprovalPolicy;
use crate::journal::ActiveRule;
use crate::net::origin_check::Allowlist;
use crate::runtime::SessionCommand;
use crate::session::{Selection, Session};
use crate::tap::faults::Rule;
use crate::tap::{self, HttpTransportKind};
use crate::util::text::parse_duration;

#[derive(Args)]
#[command(group = ArgGroup::new("url").args(["to", "to_env"]).conflicts_with("command"))]
pub struct TapArgs {
    /// The peer's name. If it is configured, its rules apply
    #[arg(long, value_name = "PEER")]
    pub name: Option<String>,
    /// Guard the writes, so that a retry does not run one twice
    #[arg(long)]
    pub guard: bool,
    /// Hold these calls for your approval: never, destructive, writes or always
    #[arg(long, value_name = "WHEN", requires = "guard", value_parser = parse_approve)]
    pub approve: Option<ApprovalPolicy>,
    /// How long the agent waits for a tool, such as 30s. `indoubt wrap` fills this in from the agent's config
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub client_timeout: Option<Duration>,
    /// Break calls on purpose: TOOL:KIND[:N], such as charge:drop-reply. `indoubt fault --help` lists the kinds. Repeat it for several
    #[arg(long = "fault", value_name = "RULE")]
    pub faults: Vec<Rule>,
    /// Listen for HTTP on this port of loopback, or on HOST:PORT, in place of stdio
    #[arg(long, value_name = "ADDR", requires = "url")]
    pub listen: Option<String>,
    /// The remote server or agent to pass requests on to. Without --listen, the client is on stdio
    #[arg(long, value_name = "URL")]
    pub to: Option<String>,
    /// Read that URL from this variable, if it holds a credential
    #[arg(long, value_name = "VAR")]
    pub to_env: Option<String>,
    /// Send the header NAME with the value of VAR. With NAME=VAR?, an empty VAR leaves it out. Repeat it for several
    #[arg(long, value_name = "NAME=VAR", requires = "url", conflicts_with_all = ["listen", "command"])]
    pub header_env: Vec<String>,
    /// Send the token in this variable as `Authorization: Bearer`
    #[arg(long, value_name = "VAR", requires = "url", conflicts_with_all = ["listen", "command"])]
    pub bearer_env: Option<String>,
    /// Use only http (Streamable HTTP) or only sse (HTTP+SSE). By default they are tried in that order
    #[arg(long, value_name = "KIND", requires = "url", conflicts_with_all = ["listen", "command"], value_parser = parse_transport)]
    pub transport: Option<HttpTransportKind>,
    /// Accept requests for this host name too. Repeat it for several
    #[arg(long, value_name = "NAME", requires = "listen")]
    pub allow_host: Vec<String>,
    /// Accept requests from pages of this origin too. Repeat it for several
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    pub allow_origin: Vec<String>,
    /// The stdio server to start
    #[arg(last = true, required_unless_present_any = ["listen", "url"])]
    pub command: Vec<String>,
    // This field comes last, because its heading in the help covers every later argument.
    #[command(flatten)]
    pub debug: DebugArgs,
}

pub fn parse_approve(text: &str) -> Result<ApprovalPolicy, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "it is one of never, destructive, writes and always")
}

fn parse_transport(text: &str) -> Result<HttpTransportKind, &'static str> {
    match text {
        "http" => Ok(HttpTransportKind::Streamable),
        "sse" => Ok(HttpTransportKind::Sse),
        _ => Err("it is http or sse"),
    }
}

pub fn tap(loader: ConfigLoader, args: TapArgs) -> Result<Exit> {
    let overrides =
        RuleOverrides { approve: args.approve, client_timeout: args.client_timeout, ..RuleOverrides::default() };
    let breakpoints = args.debug.breakpoints();
    if !args.guard && !breakpoints.is_empty() {
        bail!("a plain tap holds nothing back, so it has no breakpoints; add --guard");
    }
    let options = tap::Options { name: args.name, is_guard: args.guard, overrides, breakpoints, faults: args.faults };
    let url = match (args.to, args.to_env) {
        (Some(url), _) => UrlSource::Given(url),
        (None, Some(variable)) => UrlSource::variable(&variable)?,
        (None, None) => return Ok(Exit::Server(tap::serve_stdio(loader, options, args.command)?)),
    };
    let Some(listen) = args.listen else {
        let remote = remote(url, &args.header_env, args.bearer_env.as_deref())?;
        tap::serve_bridge(loader, options, remote, args.transport)?;
        return Ok(Exit::Done);
    };
    let allowlist = Allowlist { hosts: args.allow_host, origins: args.allow_origin };
    tap::serve_http(loader, options, &listen, &url, allowlist)?;
    Ok(Exit::Done)
}

#[derive(Args)]
pub struct FaultArgs {
    /// The rules that replace the tap's own, each TOOL:KIND[:N]. Without any, the live taps are listed
    #[arg(value_name = "RULE")]
    rules: Vec<Rule>,
    /// Remove all its rules
    #[arg(long, conflicts_with = "rules")]
    clear: bool,
    /// The live session, if there are several: its peer's name, or a unique prefix of its id
    #[arg(long, value_name = "SESSION")]
    session: Option<String>,
}

pub const FAULT_EXAMPLES: &str = "\
TOOL is a call's name or a glob, and `send` for a message to an A2A agent.
N is how many calls to strike: 1 by default, or `always`.

Kinds:
  drop-request       The request goes nowhere, and the agent hears nothing
  error=CODE         It goes nowhere, and the agent gets this JSON-RPC error
  status=CODE        It goes nowhere, and the agent gets this HTTP status
  drop-reply         It runs, and the agent hears nothing
  disconnect         It runs, and the agent's connection breaks
  error-after=CODE   It runs, and the agent gets this JSON-RPC error
  status-after=CODE  It runs, and the agent gets this HTTP status
  delay=D            It runs, and the agent gets the answer this much later
  duplicate          It runs, is delivered again, and the agent gets the second answer

Examples:
  indoubt fault
  indoubt fault charge:drop-reply 'list_*:delay=2s:always'
  indoubt fault --clear --session shop";

pub async fn fault(context: &Context, FaultArgs { rules, clear, session }: FaultArgs) -> Result<Exit> {
    let is_named =
        |id: &str, peers: &[String]| session.as_ref().is_none_or(|name| id.starts_with(name) || peers.contains(name));
    let listings = context.runtime.store.select(Selection::Notable, drop)?.into_iter();
    let named =
        listings.filter(|listing| listing.summary.live && is_named(&listing.summary.id, &listing.summary.peers));
    let mut taps: Vec<Session> =
        named.filter_map(|listing| Session::load(&listing.path).ok()).filter(Session::has_live_tap).collect();
    let is_change = clear || !rules.is_empty();
    match (&mut taps[..], &session) {
        ([], Some(name)) => {
            bail!("no live tap has the peer or the session `{name}`; `indoubt fault` lists those that are live")
        }
        ([], None) if is_change => {
            bail!("no tap is live; start one with `indoubt tap`, which takes rules with --fault too")
        }
        ([], None) => output::note("No tap is live."),
        ([tap], _) if is_change => {
            context
                .runtime
                .control_session(
                    tap.path(),
                    SessionCommand::Faults(rules.iter().map(|rule| rule.active.to_string()).collect()),
                )
                .await?;
            tap.poll(u64::MAX)?;
        }
        (several, _) if is_change => {
            let names: Vec<String> = several.iter().map(|tap| format!("{} on {}", tap.id(), peer(tap))).collect();
            bail!("several taps are live ({}); choose one with --session", names.join(", "));
        }
        _ => {}
    }
    list(context, &taps);
    Ok(Exit::Done)
}

fn list(context: &Context, taps: &[Session]) {
    let mut rows = Vec::new();
    for tap in taps {
        let rules = &tap.state.faults.rules;
        let is_guard = tap.state.is_guard;
        if context.out.is_json {
            context.out.json(&json!({"session": tap.id(), "peer": peer(tap), "guard": is_guard, "rules": rules}));
            continue;
        }
        let row = |rule: String, left: String, style| {
            let kind = if is_guard { "guard" } else { "tap" };
            [(tap.id().into(), DIM), (peer(tap).into(), PLAIN), (kind.into(), PLAIN), (rule, style), (left, style)]
        };
        if rules.is_empty() {
            rows.push(row("none".into(), String::new(), DIM));
        }
        rows.extend(rules.iter().map(|rule @ ActiveRule { tools, kind, left }| {
            let left = left.map_or("always".into(), |left| left.to_string());
            row(format!("{tools}:{kind}"), left, if rule.is_spent() { DIM } else { DOUBT })
        }));
    }
    if !rows.is_empty() {
        context.out.table(["SESSION", "PEER", "AS", "FAULT", "STRIKES LEFT"], &rows);
    }
}

fn peer(tap: &Session) -> &str {
    tap.state.peers.first().map_or("", |peer| &peer.record.name)
}
