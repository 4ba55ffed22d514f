//! A fault rule as a user writes it: `TOOL:KIND[:N]`.

use std::str::FromStr;
use std::time::Duration;

use crate::engine::FaultEffect;
use crate::journal::ActiveRule;
use crate::protocol::jsonrpc;
use crate::protocol::mcp::Id;
use crate::tap::reply;
use crate::util::text::{DurationError, excerpt, nearest, parse_duration};

const MAX_RULE_BYTES: usize = 1_024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    DropRequest,
    DropReply,
    Delay(Duration),
    Duplicate,
    Disconnect,
    /// The client gets this failure, and the request goes nowhere.
    Refuse(Failure),
    /// The request goes on, and the client gets this failure in place of its answer.
    Replace(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    Error(i32),
    Status(u16),
}

#[derive(Debug, thiserror::Error)]
pub enum RuleError {
    #[error("a fault rule is TOOL:KIND or TOOL:KIND:N, as in charge:drop-reply or '*:delay=2s:always'")]
    Malformed,
    #[error("a fault rule is at most {} bytes long", MAX_RULE_BYTES)]
    TooLong,
    #[error("it names no tool; for every call, begin it with `*`")]
    NoTool,
    #[error(
        "`{}` is no kind of fault; did you mean `{}`? It is one of: {}",
        excerpt(.0),
        nearest(.0, Kind::ALL).unwrap_or_default(),
        Kind::ALL.join(", ")
    )]
    UnknownKind(String),
    #[error("`{0}` takes no value")]
    UnexpectedValue(String),
    #[error("`{0}` needs a JSON-RPC error code, as in {0}=-32603")]
    NoErrorCode(String),
    #[error("`{0}` needs an HTTP status from 400 to 599, as in {0}=503")]
    NoStatus(String),
    #[error("`delay` needs a duration, as in delay=5s")]
    NoDuration,
    #[error(transparent)]
    InvalidDuration(DurationError),
    #[error("`{}` is no count of strikes; it is a number from 1, or `always`", excerpt(.0))]
    InvalidCount(String),
    #[error(
        "the fault `{tools}:{kind}` needs HTTP, and this tap is on stdio, which has no statuses.\n\
         Use {instead}=CODE, or tap an HTTP server with --listen and --to."
    )]
    NeedsHttp { tools: String, kind: String, instead: &'static str },
}

impl Failure {
    /// The message that the client gets.
    pub(in crate::tap) fn text(self) -> String {
        let what = match self {
            Failure::Status(status) => jsonrpc::status_line(status),
            Failure::Error(-32700) => "Parse error".into(),
            Failure::Error(-32600) => "Invalid request".into(),
            Failure::Error(-32601) => "Method not found".into(),
            Failure::Error(-32602) => "Invalid params".into(),
            Failure::Error(-32603) => "Internal error".into(),
            Failure::Error(_) => "Server error".into(),
        };
        format!("{what} (injected by indoubt)")
    }
}

/// The JSON-RPC error that a fault answers a request with.
pub fn error_response(id: &Id, code: i32) -> String {
    let error = serde_json::json!({"code": code, "message": Failure::Error(code).text()});
    reply::envelope(id, "error", &error.to_string())
}

impl Kind {
    /// Every kind as it is written, for help and for errors.
    pub const ALL: [&str; 9] = [
        "drop-request",
        "drop-reply",
        "delay=D",
        "duplicate",
        "disconnect",
        "error=CODE",
        "status=CODE",
        "error-after=CODE",
        "status-after=CODE",
    ];

    pub fn effect(self) -> FaultEffect {
        match self {
            Kind::DropRequest | Kind::Refuse(_) => FaultEffect::Stop,
            Kind::DropReply | Kind::Disconnect | Kind::Replace(_) => FaultEffect::Loss,
            Kind::Delay(_) => FaultEffect::Delay,
            Kind::Duplicate => FaultEffect::Echo,
        }
    }

    /// What the client gets in place of an answer, if it gets anything.
    pub fn failure(self) -> Option<Failure> {
        if let Kind::Refuse(failure) | Kind::Replace(failure) = self { Some(failure) } else { None }
    }
}

impl FromStr for Kind {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Kind, RuleError> {
        let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value)));
        let error = || {
            let code = value.and_then(|code| code.parse().ok());
            code.map(Failure::Error).ok_or_else(|| RuleError::NoErrorCode(name.into()))
        };
        let status = || {
            let status = value.and_then(|status| status.parse().ok()).filter(|status| (400..600).contains(status));
            status.map(Failure::Status).ok_or_else(|| RuleError::NoStatus(name.into()))
        };
        let bare = |kind: Kind| value.is_none().then_some(kind).ok_or_else(|| RuleError::UnexpectedValue(name.into()));
        match name {
            "drop-request" => bare(Kind::DropRequest),
            "drop-reply" => bare(Kind::DropReply),
            "duplicate" => bare(Kind::Duplicate),
            "disconnect" => bare(Kind::Disconnect),
            "delay" => {
                parse_duration(value.ok_or(RuleError::NoDuration)?).map(Kind::Delay).map_err(RuleError::InvalidDuration)
            }
            "error" => error().map(Kind::Refuse),
            "status" => status().map(Kind::Refuse),
            "error-after" => error().map(Kind::Replace),
            "status-after" => status().map(Kind::Replace),
            _ => Err(RuleError::UnknownKind(name.into())),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Rule {
    pub active: ActiveRule,
    pub kind: Kind,
}

impl Rule {
    /// Refuses a rule that needs HTTP, for a tap that is on stdio.
    pub fn check_for_stdio(&self) -> Result<(), RuleError> {
        let Some(Failure::Status(_)) = self.kind.failure() else { return Ok(()) };
        let instead = if self.kind.effect() == FaultEffect::Stop { "error" } else { "error-after" };
        Err(RuleError::NeedsHttp { tools: self.active.tools.clone(), kind: self.active.kind.clone(), instead })
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    /// Reads from the right, because a name may hold colons, and neither a kind nor a count can.
    fn from_str(text: &str) -> Result<Rule, RuleError> {
        if text.len() > MAX_RULE_BYTES {
            return Err(RuleError::TooLong);
        }
        let (before, last) = text.rsplit_once(':').ok_or(RuleError::Malformed)?;
        let (tools, kind, left) = match (last.parse::<Kind>(), before.rsplit_once(':')) {
            (Err(_), Some((tools, kind))) if kind.parse::<Kind>().is_ok() || count(last).is_ok() => {
                (tools, kind, count(last)?)
            }
            (Err(_), None) if before.parse::<Kind>().is_ok() => return Err(RuleError::Malformed),
            _ => (before, last, Some(1)),
        };
        if tools.is_empty() {
            return Err(RuleError::NoTool);
        }
        Ok(Rule { kind: kind.parse()?, active: ActiveRule { tools: tools.into(), kind: kind.into(), left } })
    }
}

fn count(text: &str) -> Result<Option<u32>, RuleError> {
    match (text, text.parse()) {
        ("always", _) => Ok(None),
        (_, Ok(count @ 1..)) => Ok(Some(count)),
        _ => Err(RuleError::InvalidCount(text.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        text.parse::<Rule>().map_or_else(|error| error.to_string(), |rule| format!("{} {:?}", rule.active, rule.kind))
    }

    #[test]
    fn a_rule_is_read_from_the_right() {
        assert_eq!(read("charge:drop-reply"), "charge:drop-reply:1 DropReply");
        assert_eq!(read("shop::pay:*:delay=1500ms:3"), "shop::pay:*:delay=1500ms:3 Delay(1.5s)");
        assert_eq!(read("a:7:error=-32603:always"), "a:7:error=-32603:always Refuse(Error(-32603))");
        assert_eq!(read("duplicate:status-after=502"), "duplicate:status-after=502:1 Replace(Status(502))");
        assert_eq!(read("x:duplicate:disconnect"), "x:duplicate:disconnect:1 Disconnect");
    }

    #[test]
    fn the_error_for_a_bad_rule_says_how_to_fix_it() {
        for (text, hint) in [
            ("drop-reply", "TOOL:KIND"),
            ("drop-reply:2", "TOOL:KIND"),
            (":drop-reply", "names no tool"),
            ("pay:drop-replay", "did you mean `drop-reply`"),
            ("pay:drop-replay:2", "did you mean `drop-reply`"),
            ("pay:drop-reply:0", "from 1, or `always`"),
            ("pay:drop-reply:*", "from 1, or `always`"),
            ("pay:duplicate=2", "takes no value"),
            ("pay:delay", "delay=5s"),
            ("pay:delay=5", "a number and a unit"),
            ("pay:error=oops", "error=-32603"),
            ("pay:status=200", "from 400 to 599"),
        ] {
            assert!(read(text).contains(hint), "{text}: {}", read(text));
        }
    }
}
