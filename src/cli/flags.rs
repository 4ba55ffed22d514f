//! Groups of arguments that several commands share.

use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::config::RuleOverrides;
use crate::config::{HeaderVariable, Remote, RemoteError, UrlSource};
use crate::journal::Breakpoints;
use crate::runtime::Limits;
use crate::session::{Filter, FilterError};
use crate::util::text::parse_duration;

#[derive(Args)]
pub struct CallTargetArgs {
    /// A call's id, or a unique prefix of its id or key
    pub call: String,
    /// Use this peer, where the call's own cannot be reached again
    #[arg(long, value_name = "PEER")]
    pub against: Option<String>,
}

// The call of a command that reaches no peer. It takes `--against` as every command on a call does, to no effect.
#[derive(Args)]
pub struct RecordedCallArgs {
    /// A call's id, or a unique prefix of its id or key
    pub call: String,
    #[arg(long = "against", value_name = "PEER", hide = true)]
    _against: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct LimitArgs {
    /// The time for all its attempts, waits and verifications, such as 30s
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    budget: Option<Duration>,
    /// The longest silence in one attempt; progress restarts it
    #[arg(long, value_name = "D", value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// The most attempts, where its contract allows more than one
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i64::from(RuleOverrides::MAX_ATTEMPTS)))]
    attempts: Option<u32>,
}

impl From<LimitArgs> for Limits {
    fn from(LimitArgs { budget, timeout, attempts }: LimitArgs) -> Limits {
        Limits { budget, timeout, attempts, is_attended: false }
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "Breakpoints")]
pub struct DebugArgs {
    /// Stop before each call that matches this filter, such as name:charge
    #[arg(long = "break", value_name = "EXPR", allow_hyphen_values = true, value_parser = validate_filter)]
    calls: Vec<String>,
    /// Stop before the result of each call that matches is passed on
    #[arg(long = "break-result", value_name = "EXPR", allow_hyphen_values = true, value_parser = validate_filter)]
    results: Vec<String>,
    /// Stop at the first call, and at every call and result until you continue
    #[arg(long)]
    step: bool,
}

impl DebugArgs {
    pub fn breakpoints(&self) -> Breakpoints {
        Breakpoints { calls: self.calls.clone(), results: self.results.clone(), stepping: self.step }
    }
}

/// Checks a filter, and keeps its text, which is what a session records.
pub fn validate_filter(text: &str) -> Result<String, FilterError> {
    text.parse().map(|_: Filter| text.to_owned())
}

/// A remote server with the headers that `--header-env` and `--bearer-env` give it.
pub fn remote(url: UrlSource, header_env: &[String], bearer_env: Option<&str>) -> Result<Remote, RemoteError> {
    let headers =
        header_env.iter().map(|text| HeaderVariable::parse(text)).chain(bearer_env.map(HeaderVariable::bearer));
    Ok(Remote { url, headers: headers.collect::<Result<_, _>>()? })
}
