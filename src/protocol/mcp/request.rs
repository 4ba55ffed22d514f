//! Builds the requests that indoubt sends, in either generation of the protocol.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::param_headers::{self, header_text};
pub use super::server::{LEGACY, MODERN};
use super::server::{ProtocolGeneration, Server};
use super::{CALL_TOOL, DISCOVER, GET_PROMPT, INITIALIZE, IdType, LISTEN, Requester, task};
use crate::engine::Key;
use crate::util::json::Object;

/// A message to send, with the HTTP headers that go with it.
pub struct Outgoing {
    pub body: Vec<u8>,
    pub headers: Vec<(String, String)>,
}

/// A tapped client's own request. A guard's attempts copy it, apart from the fields that the guard sets.
pub struct Template {
    pub requester: Arc<Requester>,
    /// The type of an attempt's progress token, if an attempt is to ask for progress.
    pub token_type: Option<IdType>,
    /// The members of the message in their order, with a null for `params`.
    pub envelope: Object,
    pub params: Object,
    /// The headers that belong to this request, and not to the client's connection.
    pub headers: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Request<'a> {
    pub method: &'a str,
    pub name: &'a str,
    /// A tool's or a prompt's arguments, or any other method's parameters.
    pub arguments: Value,
    /// More parameters, such as those of a next round.
    pub extra: Object,
    pub key: Option<&'a Key>,
    pub has_key_field: bool,
    pub budget: Option<Duration>,
    pub progress_token: Option<Value>,
    pub template: Option<&'a Template>,
    /// The headers that repeat the arguments, if the tool's definition is known.
    pub mirrored: Option<Vec<(String, String)>>,
}

#[derive(Serialize)]
struct Envelope<'a> {
    jsonrpc: &'static str,
    id: &'a Value,
    method: &'a str,
    params: Object,
}

impl Request<'_> {
    fn plain(method: &'static str, arguments: Value) -> Request<'static> {
        Request { method, arguments, ..Request::default() }
    }

    pub fn discover() -> Request<'static> {
        Request::plain(DISCOVER, json!({}))
    }

    pub fn initialize(revision: &str) -> Request<'static> {
        Request::plain(INITIALIZE, json!({"protocolVersion": revision, "capabilities": {}, "clientInfo": client()}))
    }

    /// Subscribes to the changes to its lists that a server announces, if there are any.
    pub fn listen(server: Server) -> Option<Request<'static>> {
        let lists = [
            ("toolsListChanged", server.announces_changes),
            ("resourcesListChanged", server.announces_resources_and_prompts.0),
            ("promptsListChanged", server.announces_resources_and_prompts.1),
        ];
        let lists: Object = lists
            .into_iter()
            .filter(|(_, is_announced)| *is_announced)
            .map(|(name, _)| (name.into(), true.into()))
            .collect();
        (!lists.is_empty()).then(|| Request::plain(LISTEN, json!({"notifications": lists})))
    }

    pub fn listen_to(uri: &str) -> Request<'static> {
        Request::plain(LISTEN, json!({"notifications": {"resourceSubscriptions": [uri]}}))
    }

    pub fn encode(self, generation: ProtocolGeneration, id: &Value, has_roots: bool) -> Outgoing {
        let mut params = self.template.map(|template| template.params.clone()).unwrap_or_default();
        let mut meta = params.get("_meta").and_then(Value::as_object).cloned().unwrap_or_default();
        let mut headers = headers(generation, Some(self.method));
        if matches!(self.method, CALL_TOOL | GET_PROMPT) {
            params.insert("name".into(), self.name.into());
            let has_left_them_out = self.template.is_some() && params.get("arguments").is_none_or(Value::is_null);
            if !(has_left_them_out && self.arguments == json!({})) {
                params.insert("arguments".into(), self.arguments);
            }
        } else if let Value::Object(given) = self.arguments {
            params = given;
        }
        params.extend(self.extra);
        match self.method {
            CALL_TOOL if let Some(token) = self.progress_token => {
                meta.insert("progressToken".into(), token);
            }
            INITIALIZE => {
                params.insert("capabilities".into(), capabilities(generation, has_roots));
            }
            _ => {}
        }
        if generation == ProtocolGeneration::Modern
            && (super::is_work(self.method) || task::Op::of(self.method).is_some())
        {
            headers.push(("mcp-name".into(), header_text(self.name)));
        }
        if let Some(key) = self.key.map(Key::as_str) {
            meta.entry("dev.indoubt/key").or_insert(key.into());
            headers.push(("idempotency-key".into(), header_text(key)));
            if self.has_key_field {
                params.entry("idempotencyKey").or_insert(key.into());
            }
        }
        if let Some(budget) = self.budget {
            meta.insert("budgetMs".into(), u64::try_from(budget.as_millis()).unwrap_or(u64::MAX).into());
        }
        if let Some(template) = self.template {
            // The key or the operator may have changed the arguments that the client's headers repeat.
            let is_stale = |name: &str| self.mirrored.is_some() && name.starts_with(param_headers::PREFIX);
            headers.extend(template.headers.iter().filter(|(name, _)| !is_stale(name)).cloned());
        } else if generation == ProtocolGeneration::Modern {
            meta.insert("io.modelcontextprotocol/protocolVersion".into(), MODERN.into());
            meta.insert("io.modelcontextprotocol/clientCapabilities".into(), capabilities(generation, has_roots));
            meta.insert("io.modelcontextprotocol/clientInfo".into(), client());
        }
        headers.extend(self.mirrored.into_iter().flatten());
        if !meta.is_empty() {
            params.insert("_meta".into(), meta.into());
        }
        let body = match self.template {
            Some(template) => {
                let mut message = template.envelope.clone();
                message.extend([("id".into(), id.clone()), ("params".into(), params.into())]);
                serde_json::to_vec(&message)
            }
            None => serde_json::to_vec(&Envelope { jsonrpc: "2.0", id, method: self.method, params }),
        };
        Outgoing { body: body.expect("a value can be serialised"), headers }
    }
}

pub fn initialized(generation: ProtocolGeneration) -> Outgoing {
    notification(generation, "notifications/initialized", json!({}))
}

pub fn cancelled(generation: ProtocolGeneration, id: &Value, reason: &str) -> Outgoing {
    notification(generation, super::CANCELLED, json!({"requestId": id, "reason": reason}))
}

fn notification(generation: ProtocolGeneration, method: &str, params: Value) -> Outgoing {
    let body = json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string().into_bytes();
    Outgoing { body, headers: headers(generation, Some(method)) }
}

/// Answers a server's own request, with a result or an error.
pub fn reply(generation: ProtocolGeneration, id: &RawValue, answer: Result<Value, Value>) -> Outgoing {
    let answer = answer.map_or_else(|error| format!(r#""error":{error}"#), |result| format!(r#""result":{result}"#));
    Outgoing {
        body: format!(r#"{{"jsonrpc":"2.0","id":{id},{answer}}}"#).into_bytes(),
        headers: headers(generation, None),
    }
}

/// A request with no body, for a GET or a DELETE.
pub fn without_body(generation: ProtocolGeneration) -> Outgoing {
    Outgoing {
        body: Vec::new(),
        headers: headers(generation, None).into_iter().filter(|(name, _)| name != "content-type").collect(),
    }
}

fn headers(generation: ProtocolGeneration, method: Option<&str>) -> Vec<(String, String)> {
    let version = match generation {
        ProtocolGeneration::Modern => Some(MODERN),
        ProtocolGeneration::Legacy(version) => version,
    };
    let headers = [
        ("content-type", Some("application/json")),
        ("accept", Some("application/json, text/event-stream")),
        ("mcp-protocol-version", version),
        ("mcp-method", if generation == ProtocolGeneration::Modern { method } else { None }),
    ];
    headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect()
}

fn capabilities(generation: ProtocolGeneration, has_roots: bool) -> Value {
    let mut capabilities = json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}});
    // Some servers put the roots in place of their own settings, even if there are none.
    if has_roots {
        capabilities["roots"] = json!({});
    }
    if generation == ProtocolGeneration::Modern {
        capabilities["extensions"] = json!({task::EXTENSION: {}});
    }
    capabilities
}

fn client() -> Value {
    json!({"name": "indoubt", "version": env!("CARGO_PKG_VERSION")})
}
