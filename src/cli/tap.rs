//! Starts a tap, and switches a live one's faults.

use std::time::Duration;

use anyhow::{Result, bail};
use clap::Args;

use super::debug::DebugArgs;
use super::{Context, Exit};
use crate::call::Approve;
use crate::config::{Layer, Source};
use crate::tap;
use crate::text::parse_duration;
use crate::transport::gatekeeper::Allowed;

#[derive(Args)]
pub struct TapArgs {
    /// The peer's name. If it is configured, its rules apply
    #[arg(long, value_name = "PEER")]
    pub name: Option<String>,
    /// Do not just watch: keep a retried write from running twice
    #[arg(long)]
    pub guard: bool,
    /// Hold calls for approval: never, destructive, writes or always
    #[arg(long, value_name = "WHEN", requires = "guard", value_parser = parse_approve)]
    pub approve: Option<Approve>,
    /// After this long, the agent may have given up without a word
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    pub client_timeout: Option<Duration>,
    #[command(flatten)]
    pub debug: DebugArgs,
    /// Be an HTTP proxy on this port of loopback, or on HOST:PORT
    #[arg(long, value_name = "ADDR", requires = "to", conflicts_with = "command")]
    pub listen: Option<String>,
    /// The server that the proxy stands in front of
    #[arg(long, value_name = "URL", requires = "listen")]
    pub to: Option<String>,
    /// Let the proxy be reached under this host name
    #[arg(long, value_name = "NAME", requires = "listen")]
    pub allow_host: Vec<String>,
    /// Let pages from this origin use the proxy
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    pub allow_origin: Vec<String>,
    /// The stdio server to start
    #[arg(last = true, required_unless_present = "listen")]
    pub command: Vec<String>,
}

fn parse_approve(text: &str) -> Result<Approve, &'static str> {
    serde_json::from_value(text.into()).map_err(|_| "it is one of never, destructive, writes and always")
}

pub fn tap(source: Source, args: TapArgs) -> Result<Exit> {
    let overrides = Layer { approve: args.approve, client_timeout: args.client_timeout, ..Layer::default() };
    let breakpoints = args.debug.breakpoints();
    if !args.guard && !breakpoints.is_empty() {
        bail!("a plain tap holds nothing back, so it has no breakpoints; add --guard");
    }
    let options = tap::Options { name: args.name, is_guard: args.guard, overrides, breakpoints };
    let Some((listen, to)) = args.listen.zip(args.to) else {
        return tap::serve_stdio(source, options, args.command).map(Exit::Server);
    };
    let allowed = Allowed { hosts: args.allow_host, origins: args.allow_origin };
    tap::serve_http(source, options, &listen, to, allowed).map(|()| Exit::Done)
}

#[derive(Args)]
pub struct FaultArgs {
    rules: Vec<String>,
}

pub async fn fault(_context: &Context, _args: FaultArgs) -> Result<Exit> {
    bail!("faults are not built yet")
}

pub const FAULT_EXAMPLES: &str = "Example:\n  indoubt fault charge:drop-reply";
