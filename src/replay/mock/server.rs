//! A mock of a recorded MCP server, for a client of either protocol generation.

use std::collections::BTreeMap;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use super::script::{Request, ResponseIndex, ResponseKind};
use super::{Notifier, error_response, response};
use crate::engine::{Attempt, Call, Outcome};
use crate::journal;
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::mcp::request::{LEGACY, MODERN};
use crate::protocol::mcp::{self, Catalog, ParsedRequest, key};
use crate::replay::{diff, normalize};
use crate::session::state::kind_of;
use crate::session::{Answer, Session};
use crate::util::json::Object;
use crate::util::text::without_bom;

const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// Each kind of thing that a server offers, and the method that uses one.
const CAPABILITIES: [(&str, &str); 3] =
    [("tools", mcp::CALL_TOOL), ("resources", mcp::READ), ("prompts", mcp::GET_PROMPT)];

pub enum ServerResponse {
    Line(String),
    /// No answer is due.
    NotRequired,
    NoResponse,
    Disconnect,
}

pub struct MockServer {
    session: Session,
    responses: ResponseIndex,
    /// The server's `capabilities`, `serverInfo` and `instructions`.
    handshake: Object,
    catalog: Catalog,
}

impl MockServer {
    pub fn new(session: Session, peer: String, notify: Notifier) -> Result<MockServer, journal::Error> {
        let responses = ResponseIndex::new(&session, &peer, notify)?;
        let catalog = diff::tools(&session, &peer)?;
        let mut server = MockServer { session, responses, handshake: Object::new(), catalog: Catalog::default() };
        server.catalog = catalog.unwrap_or_else(|| {
            let mut catalog = Catalog::default();
            catalog.add_page(json!({"tools": server.synthesize_list(mcp::CALL_TOOL)}));
            catalog
        });
        server.handshake = server.recorded_handshake(&peer)?;
        Ok(server)
    }

    fn calls_of(&self, method: &str) -> impl Iterator<Item = &Call> {
        let calls = self.responses.first_calls.iter().map(|index| &self.session.calls()[*index]);
        calls.filter(move |call| &*call.target.method == method)
    }

    /// The recorded handshake of either generation, completed with the capabilities that the calls imply.
    fn recorded_handshake(&self, peer: &str) -> Result<Object, journal::Error> {
        let mut handshake = Value::Null;
        for call in self.calls_of(mcp::DISCOVER).chain(self.calls_of(mcp::INITIALIZE)) {
            let result = self.session.payloads().answer(call)?.and_then(|answer| answer.parse_bounded());
            handshake = result.filter(|result| result["capabilities"].is_object()).unwrap_or(handshake);
        }
        let mut capabilities = handshake["capabilities"].as_object().cloned().unwrap_or_default();
        for (kind, method) in CAPABILITIES {
            if self.calls_of(method).next().is_some() || (kind == "tools" && !self.catalog.tools.is_empty()) {
                capabilities.entry(kind).or_insert(json!({}));
            }
            // A recording never changes, so there is nothing to listen for.
            if let Some(capability) = capabilities.get_mut(kind).and_then(Value::as_object_mut) {
                capability.retain(|name, _| name != "listChanged" && name != "subscribe");
            }
        }
        let info =
            [&handshake["serverInfo"], &handshake["_meta"][SERVER_INFO]].into_iter().find(|info| info.is_object());
        let info = info.cloned().unwrap_or_else(|| json!({"name": peer, "version": "recorded"}));
        let instructions = handshake.get("instructions").map(|text| ("instructions".to_owned(), text.clone()));
        let fields = [("capabilities".to_owned(), capabilities.into()), ("serverInfo".to_owned(), info)];
        Ok(fields.into_iter().chain(instructions).collect())
    }

    /// Lists the tools, resources or prompts that were used by a method, for a recording that has no such list.
    fn synthesize_list(&self, method: &str) -> Vec<Value> {
        let mut items: BTreeMap<&str, Value> = BTreeMap::new();
        for call in self.calls_of(method) {
            let name = &*call.target.name;
            let item = items.entry(name).or_insert_with(|| match method {
                mcp::CALL_TOOL => json!({"name": name, "inputSchema": {"type": "object", "properties": {}}}),
                mcp::READ => json!({"name": name, "uri": name}),
                _ => json!({"name": name}),
            });
            if method == mcp::CALL_TOOL {
                let arguments = normalize::request(&self.session, call).unwrap_or_default();
                for argument in arguments.as_object().into_iter().flat_map(Object::keys) {
                    item["inputSchema"]["properties"][argument] = json!({});
                }
                if !call.is_write() {
                    item["annotations"] = json!({"readOnlyHint": true});
                }
            }
        }
        items.into_values().collect()
    }

    /// Answers one line or body, which may be a batch.
    pub fn handle_request(&mut self, text: &str) -> ServerResponse {
        let repaired = jsonrpc::replace_non_finite(text);
        let text = without_bom(repaired.as_deref().unwrap_or(text)).trim();
        let messages = Message::parse(text);
        let mut lines = Vec::new();
        let mut rest = ServerResponse::NotRequired;
        if messages.is_empty() {
            return ServerResponse::Line(error_response("null", -32700, "This is not a JSON-RPC message."));
        }
        for message in &messages {
            let (Some(id), Some(_)) = (message.id.map(RawValue::get), &message.method) else { continue };
            match self.answer(id, message) {
                Ok(ServerResponse::Line(line)) => lines.push(line),
                Ok(lost) => rest = lost,
                Err(error) => lines.push(error_response(id, -32603, &error.to_string())),
            }
        }
        if lines.is_empty() {
            rest
        } else if text.starts_with('[') {
            ServerResponse::Line(format!("[{}]", lines.join(",")))
        } else {
            ServerResponse::Line(lines.remove(0))
        }
    }

    fn answer(&mut self, id: &str, message: &Message<'_>) -> Result<ServerResponse, journal::Error> {
        let parsed = ParsedRequest::new(message);
        let params = message.params::<BTreeMap<String, &RawValue>>();
        let meta = params.get("_meta").map(|meta| normalize::parse(meta.get())).unwrap_or_default();
        let method = parsed.method;
        let name = parsed.name();
        let is_modern = method != mcp::INITIALIZE && (meta[VERSION].is_string() || method == mcp::DISCOVER);
        let arguments = normalize::parse(message.arguments());
        let listed = || key::find_path(self.catalog.find(&name), None, &arguments);
        let key_at = self.responses.key_paths.get(&*name).cloned().unwrap_or_else(listed);
        let kind = kind_of(method);
        let mut request =
            Request { method, name: &name, arguments: normalize::mcp_arguments(kind, arguments.clone(), &[]) };
        if !self.responses.has(&request) {
            request.arguments = normalize::mcp_arguments(kind, arguments, &key_at);
        }

        let synthesized = match method {
            mcp::INITIALIZE => {
                let offered = jsonrpc::text(params.get("protocolVersion").copied());
                let version =
                    LEGACY.into_iter().find(|version| offered.as_deref() == Some(version)).unwrap_or(LEGACY[0]);
                Some(
                    [("protocolVersion".to_owned(), version.into())]
                        .into_iter()
                        .chain(self.handshake.clone())
                        .collect(),
                )
            }
            mcp::DISCOVER => {
                let mut result = self.handshake.clone();
                let meta = json!({SERVER_INFO: result.shift_remove("serverInfo")});
                result.extend([("supportedVersions".into(), json!([MODERN])), ("_meta".into(), meta)]);
                Some(result.into())
            }
            mcp::LIST_TOOLS => Some(json!({"tools": self.tools(is_modern)})),
            "ping" | "logging/setLevel" => Some(json!({})),
            mcp::LISTEN => {
                return Ok(ServerResponse::Line(error_response(
                    id,
                    -32601,
                    "A recording has no changes to listen for.",
                )));
            }
            "resources/list" | "resources/templates/list" | "prompts/list" if self.responses.has(&request) => None,
            "resources/list" => Some(json!({"resources": self.synthesize_list(mcp::READ)})),
            "resources/templates/list" => Some(json!({"resourceTemplates": []})),
            "prompts/list" => Some(json!({"prompts": self.synthesize_list(mcp::GET_PROMPT)})),
            _ => None,
        };
        let answer = match synthesized {
            Some(result) => Answer::Result(result.to_string()),
            None => match self.responses.next(&self.session, &request).map(|response| (response.kind, response.call)) {
                Err(error) => Answer::Error(error.to_string()),
                Ok((ResponseKind::Answer(reply, _), _))
                    if let Some(answer) = self.session.payloads().reply(reply)? =>
                {
                    answer
                }
                Ok((ResponseKind::NotInTrace(attempt), call)) => {
                    synthesize_answer(method, &self.session.calls()[call].attempts[attempt])
                }
                Ok((ResponseKind::NoResponse, _)) => return Ok(ServerResponse::NoResponse),
                Ok(_) => return Ok(ServerResponse::Disconnect),
            },
        };
        Ok(ServerResponse::Line(match answer {
            Answer::Error(error) => response(id, "error", &error),
            Answer::Result(result) => match convert_result(method, &result, is_modern) {
                Ok(changed) => response(id, "result", changed.as_deref().unwrap_or(&result)),
                Err(problem) => error_response(id, -32603, &problem.to_string()),
            },
        }))
    }

    fn tools(&self, is_modern: bool) -> Vec<Value> {
        let mut tools: Vec<Value> = self.catalog.tools.iter().map(|tool| tool.definition().clone()).collect();
        if is_modern {
            return tools;
        }
        for tool in tools.iter_mut().filter_map(Value::as_object_mut) {
            // The older generation has structured results only as objects.
            tool.retain(|name, schema| name != "outputSchema" || schema["type"] == "object");
        }
        tools
    }
}

/// An answer of the kind that a trace reports, where it does not hold the answer itself.
fn synthesize_answer(method: &str, attempt: &Attempt) -> Answer {
    let how = attempt.result().and_then(Outcome::cause).map_or("it succeeded", |cause| &cause.text);
    let text = format!("indoubt: the trace does not hold this answer, only that {how}.");
    match attempt.result() {
        Some(Outcome::Success | Outcome::Failure(_)) if method == mcp::CALL_TOOL => {
            let result = json!({"content": [{"type": "text", "text": text}], "isError": !attempt.succeeded()});
            Answer::Result(result.to_string())
        }
        _ => Answer::Error(json!({"code": -32603, "message": text}).to_string()),
    }
}

#[derive(Debug, thiserror::Error)]
#[error("The recorded answer is not a final one, and only a client of MCP 2026-07-28 can read it.")]
struct NotFinal;

/// The result in the form of the client's generation, where that differs. Its fields stay exactly as they were.
fn convert_result(method: &str, result: &str, is_modern: bool) -> Result<Option<String>, NotFinal> {
    let Some(mut fields) = jsonrpc::object::<BTreeMap<String, Box<RawValue>>>(result) else { return Ok(None) };
    let count = fields.len();
    if is_modern {
        let is_cacheable = method.ends_with("/list") || [mcp::READ, mcp::DISCOVER].contains(&method);
        let wanted = [("resultType", json!("complete")), ("ttlMs", json!(0)), ("cacheScope", json!("private"))];
        for (name, value) in wanted.into_iter().take(if is_cacheable { 3 } else { 1 }) {
            if !fields.contains_key(name)
                && let Ok(value) = to_raw_value(&value)
            {
                fields.insert(name.into(), value);
            }
        }
    } else if fields.remove("resultType").is_some_and(|kind| kind.get() != r#""complete""#) {
        return Err(NotFinal);
    } else {
        fields.retain(|name, value| name != "structuredContent" || value.get().starts_with('{'));
    }
    Ok(if fields.len() == count { None } else { serde_json::to_string(&fields).ok() })
}
