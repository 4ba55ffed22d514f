//! The form that asks whether a call ran, and the MCP messages that carry it.

use serde_json::{Value, json};

use crate::protocol::mcp::elicitation::ELICIT;
use crate::protocol::mcp::{self, Id};
use crate::tap::question_id::QuestionId;
use crate::tap::reply;

/// The name of the form's one field, and the form's key in `inputRequests`.
const FIELD: &str = "outcome";
const UNKNOWN: &str = "I don't know";
const RAN: &str = "It ran";
const NOT_RUN: &str = "It did not run, send it";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Ran,
    NotRun,
    /// The user does not know, or the client gave anything other than a choice.
    Undecided,
}

impl Choice {
    /// Reads the result of an elicitation.
    pub fn of(result: &Value) -> Choice {
        match (result["action"].as_str(), result["content"][FIELD].as_str()) {
            (Some("accept"), Some(RAN)) => Choice::Ran,
            (Some("accept"), Some(NOT_RUN)) => Choice::NotRun,
            _ => Choice::Undecided,
        }
    }

    /// Reads the JSON-RPC response to [`request`].
    pub fn in_response(response: &Value) -> Choice {
        if response["error"].is_null() { Choice::of(&response["result"]) } else { Choice::Undecided }
    }

    /// Reads the `inputResponses` of the round that follows [`input_required`].
    pub fn in_round(input_responses: &Value) -> Choice {
        Choice::of(&input_responses[FIELD])
    }
}

/// A headless client may fill in each default, or take the first option. So there is no default, and the first option
/// settles nothing. Revision 2025-06-18 has no `mode`, and the later ones take its absence to mean a form.
fn params(message: &str) -> Value {
    let field = json!({
        "type": "string",
        "title": "Did that call run?",
        "description": "The agent wants to repeat it. Check first, or it may run twice.",
        "enum": [UNKNOWN, RAN, NOT_RUN],
    });
    let schema = json!({"type": "object", "properties": {FIELD: field}, "required": [FIELD]});
    json!({"message": message, "requestedSchema": schema})
}

/// The form as a request to a legacy client.
pub fn request(id: &QuestionId, message: &str) -> String {
    json!({"jsonrpc": "2.0", "id": id.to_string(), "method": ELICIT, "params": params(message)}).to_string()
}

/// The notification that withdraws a [`request`].
pub fn cancellation(id: &QuestionId, reason: &str) -> String {
    let params = json!({"requestId": id.to_string(), "reason": reason});
    json!({"jsonrpc": "2.0", "method": mcp::CANCELLED, "params": params}).to_string()
}

/// The form as the result of a modern client's request.
pub fn input_required(request_id: &Id, id: &QuestionId, message: &str) -> String {
    let requests = json!({FIELD: {"method": ELICIT, "params": params(message)}});
    let result = json!({"resultType": "input_required", "inputRequests": requests, "requestState": id.to_string()});
    reply::envelope(request_id, "result", &result.to_string())
}
