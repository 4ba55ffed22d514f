//! JSON-RPC responses of the tap's own, for what never became a call or was cancelled by the operator.

use serde_json::json;

use crate::protocol::mcp::Id;
use crate::tap::ambiguous_requests::{self, Fields};

pub fn error(id: &Id, code: i64, message: &str) -> String {
    envelope(id, "error", &json!({"code": code, "message": format!("indoubt: {message}")}).to_string())
}

/// What a tapped client is told when the operator cancels its request.
pub fn cancelled(id: &Id) -> String {
    error(id, -32800, "The operator cancelled this call. It may or may not have run.")
}

/// The answers to a message that the guard does not let through.
pub fn refusal(message: &[u8], problem: &str) -> String {
    let text = String::from_utf8_lossy(message);
    let problem = format!("The guard did not send this, because {problem}.");
    let text = crate::protocol::jsonrpc::replace_non_finite(&text).map_or(text, Into::into);
    let text = ambiguous_requests::trim(&text);
    if let Some(Fields { values: [Some(id)], .. }) = Fields::read(text, ["id"]) {
        return error(&Id::of(id), -32600, &problem);
    }
    let ids: Vec<Id> =
        crate::protocol::jsonrpc::Message::parse(text).iter().filter_map(|message| message.id).map(Id::of).collect();
    match &ids[..] {
        [] => error(&Id::null(), -32700, &problem),
        _ => format!("[{}]", ids.iter().map(|id| error(id, -32600, &problem)).collect::<Vec<String>>().join(",")),
    }
}

pub fn envelope(id: &Id, field: &str, json: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":{},"{field}":{json}}}"#, id.json())
}
