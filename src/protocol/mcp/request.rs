//! What the host says, in either era.

use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{CALL_TOOL, DISCOVER, GET_PROMPT, INITIALIZE, LISTEN, param_headers, task};
pub use crate::config::peer::revision::{LEGACY, MODERN};
use crate::engine::Key;
use crate::util::json::Object;
use crate::util::text::excerpt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolGeneration {
    Modern,
    /// The revision is `None` until the handshake has settled it.
    Legacy(Option<&'static str>),
}

/// What a server said about itself when we connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Server {
    pub generation: ProtocolGeneration,
    pub announces_changes: bool,
    /// It advertises `tools.idempotency`, and so reads `params.idempotencyKey`.
    pub reads_key_field: bool,
    /// It can run a tool call as a task, in the design of its era.
    pub has_tasks: bool,
    /// It announces changes to its lists of resources, and of prompts.
    pub announces_resources_and_prompts: (bool, bool),
}

impl Server {
    pub fn new(era: ProtocolGeneration, capabilities: &Value) -> Server {
        let tools = &capabilities["tools"];
        Server {
            generation: era,
            announces_changes: tools["listChanged"] == true,
            reads_key_field: tools["idempotency"].is_object(),
            has_tasks: match era {
                ProtocolGeneration::Modern => capabilities["extensions"][task::EXTENSION].is_object(),
                ProtocolGeneration::Legacy(_) => capabilities["tasks"]["requests"]["tools"]["call"].is_object(),
            },
            announces_resources_and_prompts: ["resources", "prompts"]
                .map(|it| capabilities[it]["listChanged"] == true)
                .into(),
        }
    }

    /// Reads the result of `server/discover`. Some older servers answer any method with `{}`.
    pub fn discovered(result: &Value) -> Option<Server> {
        has_modern(&result["supportedVersions"])
            .then(|| Server::new(ProtocolGeneration::Modern, &result["capabilities"]))
    }

    /// Reads the result of `initialize`.
    pub fn initialized(result: &Value) -> Result<Server, String> {
        let named = &result["protocolVersion"];
        match LEGACY.into_iter().find(|version| named == version) {
            Some(version) => Ok(Server::new(ProtocolGeneration::Legacy(Some(version)), &result["capabilities"])),
            None if named == MODERN => Ok(Server::new(ProtocolGeneration::Modern, &result["capabilities"])),
            None => Err(format!(
                "the server speaks MCP revision {}, and indoubt speaks {} to {MODERN}",
                excerpt(&named.to_string()),
                LEGACY[LEGACY.len() - 1]
            )),
        }
    }

    /// Whether an error is one that only a server of the modern revision sends.
    pub fn is_modern_error(error: &Value) -> bool {
        match error["code"].as_i64() {
            Some(-32022) => has_modern(&error["data"]["supported"]),
            code => matches!(code, Some(-32020 | -32021)),
        }
    }
}

/// The revision that the result of a handshake settles on.
pub(super) fn revision(result: &RawValue) -> Option<Box<str>> {
    let result: Value = crate::util::json::parse_bounded(result.get()).ok()?;
    let modern = has_modern(&result["supportedVersions"]).then_some(MODERN);
    result["protocolVersion"].as_str().or(modern).map(|revision| excerpt(revision).into())
}

fn has_modern(versions: &Value) -> bool {
    versions.as_array().is_some_and(|versions| versions.iter().any(|version| version == MODERN))
}

/// A message to send, with the HTTP headers that go with it.
pub struct Outgoing {
    pub body: Vec<u8>,
    pub headers: Vec<(String, String)>,
}

/// A tapped agent's own request, which a guard's attempts follow in all that it does not own.
#[derive(Default)]
pub struct Template {
    pub params: Object,
    /// The headers that belong to this request, and not to the agent's connection.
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
    pub template: Option<&'a Template>,
    /// The headers that repeat its arguments, if its tool's definition is known.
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

    /// Asks to hear of the changes to its lists that a server announces, if there are any.
    pub fn listen(server: Server) -> Option<Request<'static>> {
        let lists = [
            ("toolsListChanged", server.announces_changes),
            ("resourcesListChanged", server.announces_resources_and_prompts.0),
            ("promptsListChanged", server.announces_resources_and_prompts.1),
        ];
        let lists: Object = lists.into_iter().filter(|it| it.1).map(|(name, _)| (name.into(), true.into())).collect();
        (!lists.is_empty()).then(|| Request::plain(LISTEN, json!({"notifications": lists})))
    }

    pub fn listen_to(uri: &str) -> Request<'static> {
        Request::plain(LISTEN, json!({"notifications": {"resourceSubscriptions": [uri]}}))
    }

    pub fn encode(self, era: ProtocolGeneration, id: &Value, has_roots: bool) -> Outgoing {
        let mut params = self.template.map(|template| template.params.clone()).unwrap_or_default();
        let mut meta = params.get("_meta").and_then(Value::as_object).cloned().unwrap_or_default();
        let mut headers = headers(era, Some(self.method));
        if matches!(self.method, CALL_TOOL | GET_PROMPT) {
            params.extend([("name".into(), self.name.into()), ("arguments".into(), self.arguments)]);
        } else if let Value::Object(given) = self.arguments {
            params = given;
        }
        params.extend(self.extra);
        match self.method {
            CALL_TOOL => _ = meta.insert("progressToken".into(), id.clone()),
            INITIALIZE => _ = params.insert("capabilities".into(), capabilities(era, has_roots)),
            _ => {}
        }
        if era == ProtocolGeneration::Modern && (super::is_work(self.method) || task::Op::of(self.method).is_some()) {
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
            // The key or the operator may have changed the arguments that the agent's headers repeat.
            let is_stale = |name: &str| self.mirrored.is_some() && name.starts_with(param_headers::PREFIX);
            headers.extend(template.headers.iter().filter(|(name, _)| !is_stale(name)).cloned());
        } else if era == ProtocolGeneration::Modern {
            meta.insert("io.modelcontextprotocol/protocolVersion".into(), MODERN.into());
            meta.insert("io.modelcontextprotocol/clientCapabilities".into(), capabilities(era, has_roots));
            meta.insert("io.modelcontextprotocol/clientInfo".into(), client());
        }
        headers.extend(self.mirrored.into_iter().flatten());
        if !meta.is_empty() {
            params.insert("_meta".into(), meta.into());
        }
        let body = serde_json::to_vec(&Envelope { jsonrpc: "2.0", id, method: self.method, params });
        Outgoing { body: body.expect("a value can be serialised"), headers }
    }
}

pub fn initialized(era: ProtocolGeneration) -> Outgoing {
    notification(era, "notifications/initialized", json!({}))
}

pub fn cancelled(era: ProtocolGeneration, id: &Value, reason: &str) -> Outgoing {
    notification(era, super::CANCELLED, json!({"requestId": id, "reason": reason}))
}

fn notification(era: ProtocolGeneration, method: &str, params: Value) -> Outgoing {
    let body = json!({"jsonrpc": "2.0", "method": method, "params": params}).to_string().into_bytes();
    Outgoing { body, headers: headers(era, Some(method)) }
}

/// Answers a server's own request, with a result or an error.
pub fn reply(era: ProtocolGeneration, id: &RawValue, answer: Result<Value, Value>) -> Outgoing {
    let answer = answer.map_or_else(|error| format!(r#""error":{error}"#), |result| format!(r#""result":{result}"#));
    Outgoing { body: format!(r#"{{"jsonrpc":"2.0","id":{id},{answer}}}"#).into_bytes(), headers: headers(era, None) }
}

/// A request with no body, for a GET or a DELETE.
pub fn without_body(era: ProtocolGeneration) -> Outgoing {
    Outgoing { body: Vec::new(), headers: headers(era, None).into_iter().filter(|h| h.0 != "content-type").collect() }
}

fn headers(era: ProtocolGeneration, method: Option<&str>) -> Vec<(String, String)> {
    let version = match era {
        ProtocolGeneration::Modern => Some(MODERN),
        ProtocolGeneration::Legacy(version) => version,
    };
    let headers = [
        ("content-type", Some("application/json")),
        ("accept", Some("application/json, text/event-stream")),
        ("mcp-protocol-version", version),
        ("mcp-method", method.filter(|_| era == ProtocolGeneration::Modern)),
    ];
    headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect()
}

fn capabilities(era: ProtocolGeneration, has_roots: bool) -> Value {
    let mut capabilities = json!({"elicitation": {"form": {}, "url": {}}, "sampling": {}});
    // Some servers put the roots in place of their own settings, even if there are none.
    if has_roots {
        capabilities["roots"] = json!({});
    }
    if era == ProtocolGeneration::Modern {
        capabilities["extensions"] = json!({task::EXTENSION: {}});
    }
    capabilities
}

fn client() -> Value {
    json!({"name": "indoubt", "version": env!("CARGO_PKG_VERSION")})
}

/// Any text as a header's value: as it is where that is safe, and otherwise in MCP's wrapper.
pub(super) fn header_text(text: &str) -> String {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) && text.trim() == text;
    if is_plain && !(text.starts_with("=?base64?") && text.ends_with("?=")) {
        return text.to_owned();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(text))
}
