//! `probe`: prints what a probe will send, and what it found.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::flags::DebugArgs;
use crate::cli::input;
use crate::cli::output::{self, Output, paint, severity_style};
use crate::cli::supervise::supervise;
use crate::config::RuleOverrides;
use crate::engine::{Approval, Contract};
use crate::harness::probe::{self, Findings, Verdict};
use crate::runtime::{self, NewCall};
use crate::util::text::parse_duration;

pub const EXAMPLES: &str = "Examples:\n  indoubt probe shop invoice order=TEST-1\n  \
    indoubt probe shop invoice order=TEST-1 --key-arg request_id --changed '{\"amount\": 2}' --yes";

#[derive(Args)]
pub struct ProbeArgs {
    /// A configured MCP server
    peer: String,
    /// A tool that has a verify rule
    tool: String,
    /// Its arguments: a JSON object, @file, - for stdin, or pairs of name=value (typed by the schema) and name:=JSON
    args: Vec<String>,
    /// Send the writes. Without this, it only says what they would be
    #[arg(long, short)]
    yes: bool,
    /// What to change for the last trial, as a JSON object or @file. By default, only a remark is changed
    #[arg(long, value_name = "JSON")]
    changed: Option<String>,
    /// The contract to test, if not the one that is declared or that the tool claims
    #[arg(long)]
    contract: Option<Claim>,
    /// The argument that takes the key, where its name is not a well-known one
    #[arg(long, value_name = "NAME")]
    key_arg: Option<String>,
    /// Test whether the server honours the Idempotency-Key header
    #[arg(long)]
    key_header: bool,
    /// The time for the whole probe, such as 2m
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    budget: Option<Duration>,
    /// The longest silence in one attempt; progress restarts it
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Claim {
    AtMostOnce,
    Idempotent,
}

pub async fn probe(context: &Context, args: ProbeArgs) -> Result<Exit> {
    let ProbeArgs { key_arg, budget, timeout, .. } = args;
    let peer = context.config()?.choose(&args.peer, &[])?;
    let out = &context.out;
    let contract = args.contract.map(|claim| match claim {
        Claim::AtMostOnce => Contract::AtMostOnce,
        Claim::Idempotent => Contract::Idempotent,
    });
    let key_header = args.key_header.then_some(true);
    let overrides = RuleOverrides { contract, key_arg, key_header, budget, timeout, ..RuleOverrides::default() };
    let new =
        NewCall { overrides, ..NewCall::new(peer, &args.tool, input::read_arguments(&args.args)?, Approval::Granted) };
    let changed = args.changed.as_deref().map(input::read_object).transpose()?;
    let probe = tokio::select! {
        probe = probe::plan(&context.runtime, new, changed) => probe?,
        () = runtime::wait_for_interrupt() => return Ok(Exit::NotRun),
    };

    if !args.yes {
        let sends = probe.sends().into_iter().map(|(trial, arguments)| json!({"trial": trial, "arguments": arguments}));
        if out.is_json {
            out.json(&json!({"verdict": Verdict::Unknown, "why": probe.describe(), "sends": sends.collect::<Value>()}));
        } else {
            out.line(probe.describe());
        }
        _ = out.flush();
        output::note("No write was sent. Add --yes to run the probe.");
        return Ok(Exit::NotRun);
    }
    output::note(&format!("{}\n", probe.describe()));
    let Some(findings) = supervise(context, &DebugArgs::default(), probe.run(&context.runtime)).await? else {
        return Ok(Exit::InDoubt);
    };
    Ok(report(out, &findings?))
}

fn report(out: &Output, findings: &Findings) -> Exit {
    if out.is_json {
        out.json(findings);
    } else {
        for line in findings.lines() {
            out.line(paint(severity_style(line.tone), &line.text));
        }
        _ = out.flush();
        output::note(&format!("\n`indoubt show {}` has the probe and its calls.", findings.handle.call));
    }
    match findings.verdict {
        Verdict::Holds => Exit::Done,
        Verdict::Broken => Exit::Failed,
        Verdict::Unknown => Exit::InDoubt,
    }
}
