//! What the bridge has to know of one of the client's lines. The line itself is sent as it came.

use bytes::Bytes;
use serde::Deserialize;
use serde_json::Value;

use crate::protocol::jsonrpc::{Message, replace_non_finite};
use crate::protocol::mcp::{self, Id, ParsedRequest, param_headers, task};

pub const INITIALIZED: &str = "notifications/initialized";

/// The requests that change nothing on the server, apart from the lists.
const REPEATABLE: [&str; 12] = [
    mcp::INITIALIZE,
    mcp::DISCOVER,
    mcp::READ,
    mcp::GET_PROMPT,
    mcp::COMPLETE,
    mcp::LISTEN,
    "ping",
    "logging/setLevel",
    "resources/subscribe",
    "resources/unsubscribe",
    "tasks/get",
    "tasks/result",
];

#[derive(Default)]
pub struct ClientMessage {
    pub body: Bytes,
    /// The id of its request, or of each request in a batch.
    pub ids: Vec<Id>,
    /// Empty for a response, a batch, or a line that is not JSON-RPC.
    pub method: String,
    /// The name of its tool or prompt, the URI of its resource, or the id of its task.
    pub name: String,
    /// The revision in its `_meta`, which only a request of the modern protocol has.
    pub revision: Option<String>,
    /// The request that it cancels.
    pub cancels: Option<Id>,
    pub is_json_rpc: bool,
}

#[derive(Default, Deserialize)]
struct Params {
    #[serde(rename = "_meta")]
    meta: Meta,
}

#[derive(Default, Deserialize)]
struct Meta {
    #[serde(rename = "io.modelcontextprotocol/protocolVersion")]
    revision: Option<String>,
}

impl ClientMessage {
    pub fn parse(body: Bytes) -> ClientMessage {
        let text = readable(&body);
        let messages = Message::parse(&text);
        let requests = messages.iter().filter(|message| message.method.is_some());
        let mut parsed = ClientMessage {
            ids: requests.filter_map(|request| request.id).map(Id::of).collect(),
            is_json_rpc: !messages.is_empty(),
            body,
            ..ClientMessage::default()
        };
        if let [message] = &messages[..] {
            let request = ParsedRequest::new(message);
            parsed.method = request.method.to_owned();
            parsed.name = request.name().into_owned();
            parsed.revision = message.params::<Params>().meta.revision;
            parsed.cancels = request.cancels().filter(|_| message.id.is_none()).map(|(id, _)| Id::of(id));
        }
        parsed
    }

    pub fn is_request(&self) -> bool {
        !self.ids.is_empty()
    }

    /// Whether it can be sent again although it may have run.
    pub fn is_repeatable(&self) -> bool {
        self.is_request() && (self.method.ends_with("/list") || REPEATABLE.contains(&&*self.method))
    }

    /// A tool call's arguments.
    pub fn arguments(&self) -> Value {
        let text = readable(&self.body);
        Message::parse(&text).first().map(|message| ParsedRequest::new(message).arguments()).unwrap_or_default()
    }

    /// The headers that repeat its revision, method and name in the modern protocol.
    pub fn modern_headers(&self, revision: &str) -> Vec<(String, String)> {
        let mut headers = vec![("mcp-protocol-version".to_owned(), revision.to_owned())];
        if !self.method.is_empty() {
            headers.push(("mcp-method".into(), self.method.clone()));
        }
        if mcp::is_work(&self.method) || task::Op::of(&self.method).is_some() {
            headers.push(("mcp-name".into(), param_headers::header_text(&self.name)));
        }
        headers
    }
}

/// A message as text that a strict JSON parser can read.
pub fn readable(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    replace_non_finite(&text).unwrap_or_else(|| text.into_owned())
}
