//! One read that was made for a call, with its result and the places in that.

use serde_json::Value;

use super::arguments::CallArguments;
use super::derive::arguments_given;
use super::places::Places;
use crate::engine::{Call, CallId, State};
use crate::journal::{self, placeholder};
use crate::protocol::mcp::{Catalog, Tool, ToolResult};
use crate::secrets::mask::Reveal;
use crate::session::{Answer, Session};
use crate::util::json::parse_bounded;
use crate::util::text::{excerpt, size};

/// The largest result whose places are listed.
const MAX_RESULT_BYTES: usize = 8 << 20;

pub struct LookupResult {
    /// The id of the read.
    pub id: CallId,
    pub tool: String,
    pub arguments: Value,
    /// Why the result has no places, if it has none.
    pub problem: Option<String>,
    pub places: Places,
    pub(super) call: CallArguments,
    pub(super) content: ToolResult,
    /// The members of the result beside its content.
    pub(super) envelope: Value,
    /// The input schema of the read, or null.
    pub(super) schema: Value,
}

/// A call's arguments with every mask left in, so that no secret can reach a form or a rule.
pub(super) fn call_arguments(
    session: &Session,
    call: &Call,
    catalog: &Catalog,
) -> Result<CallArguments, journal::Error> {
    let schema = catalog.find(&call.target.name).map_or(&Value::Null, Tool::schema);
    Ok(CallArguments::new(masked_arguments(session, call)?, schema, call.key.as_ref().map(|key| key.as_str())))
}

fn masked_arguments(session: &Session, call: &Call) -> Result<Value, journal::Error> {
    let (json, _) = session.with_reveal(Reveal::Nothing, || session.payloads().arguments(call))?;
    Ok(parse_bounded(&json).unwrap_or_default())
}

impl LookupResult {
    pub(super) fn new(
        id: CallId,
        tool: &str,
        arguments: Value,
        call: CallArguments,
        mut result: Value,
    ) -> LookupResult {
        let content = ToolResult::parse(&result.to_string()).unwrap_or_default();
        if let Some(members) = result.as_object_mut() {
            members.retain(|name, _| name != "content" && name != "structuredContent");
        }
        let places = Places::new(&content, &call, arguments_given(&call, tool, &arguments));
        let problem = places.all.is_empty().then(|| "its result is empty".to_owned());
        let tool = tool.to_owned();
        LookupResult { id, tool, arguments, problem, places, call, content, envelope: result, schema: Value::Null }
    }

    /// A sentence or two on how well the result fits the call. `place` is how they name the likeliest place.
    pub fn describe_likeliest(&self, place: &str) -> String {
        let fit = match self.places.likeliest {
            Some(index) => {
                let held: Vec<&str> = self.places.all[index].arguments.iter().map(String::as_str).collect();
                format!("{place} has the call's {}.", excerpt(&held.join(", ")))
            }
            None => "Nothing here looks like its effect. That is no proof: it may show later, or elsewhere.".into(),
        };
        if self.places.is_truncated { fit + " The result is too long, and its end is left out." } else { fit }
    }

    /// Reads the result of `read`, which was made for `call`.
    pub(super) fn of(
        session: &Session,
        call: &Call,
        read: &Call,
        catalog: &Catalog,
    ) -> Result<LookupResult, journal::Error> {
        let answer = session.with_reveal(Reveal::Nothing, || session.payloads().answer(read))?;
        let (result, problem) = match parse(read, answer) {
            Ok(result) => (result, None),
            Err(problem) => (Value::Null, Some(problem)),
        };
        let tool = &*read.target.name;
        let (arguments, call) = (masked_arguments(session, read)?, call_arguments(session, call, catalog)?);
        let listed = LookupResult::new(read.id, tool, arguments, call, result);
        let schema = catalog.find(tool).map(Tool::schema).cloned().unwrap_or_default();
        Ok(LookupResult { problem: problem.or(listed.problem), schema, ..listed })
    }
}

/// The result of a read, or in words why there is none to look at.
fn parse(read: &Call, answer: Option<Answer>) -> Result<Value, String> {
    let Some(answer) = answer else { return Err(describe_failure(read)) };
    let json = answer.json();
    if placeholder::is_withheld(json) {
        return Err("its result was not kept (record = \"hash\"), so only the process that made the read has it".into());
    }
    if read.state() != State::Done {
        return Err(format!("it failed: {}", excerpt(&answer.readable())));
    }
    if json.len() > MAX_RESULT_BYTES {
        return Err(format!("its result is over the limit of {}; narrow the read", size(MAX_RESULT_BYTES as u64)));
    }
    parse_bounded(json).map_err(|error| format!("its result cannot be read: {error}"))
}

pub(super) fn describe_failure(read: &Call) -> String {
    read.attempts.last().map_or_else(|| "it was never sent".into(), |attempt| attempt.describe_outcome())
}
