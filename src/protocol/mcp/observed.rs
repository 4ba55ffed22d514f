//! Reads the bodies of an observed call, which are MCP's although the call has no frames.

use serde_json::Value;

use crate::journal::{Observed, ObservedOutcome};
use crate::protocol::jsonrpc::Message;

/// The call's arguments as JSON: a tool's or a prompt's own, and otherwise all its parameters.
pub fn arguments(call: &Observed<'_>) -> String {
    if super::has_own_arguments(&call.method) {
        call.arguments.as_ref().map_or("{}", |arguments| arguments.json.get()).to_owned()
    } else {
        parameters(call)
    }
}

/// The parameters that were observed, as a JSON object.
pub fn parameters(call: &Observed<'_>) -> String {
    let name_field = if call.method == super::READ { "uri" } else { "name" };
    let fields = [
        (!call.name.is_empty()).then(|| format!(r#""{name_field}":{}"#, Value::from(call.name.as_str()))),
        call.arguments.as_ref().map(|arguments| format!(r#""arguments":{}"#, arguments.json)),
        call.meta.map(|meta| format!(r#""_meta":{meta}"#)),
    ];
    format!("{{{}}}", fields.into_iter().flatten().collect::<Vec<String>>().join(","))
}

/// The result or the error of an outcome, in the form that the readers of responses take.
pub fn response<'a>(outcome: &ObservedOutcome<'a>) -> Message<'a> {
    Message { id: None, method: None, params: None, result: outcome.result, error: outcome.error }
}
