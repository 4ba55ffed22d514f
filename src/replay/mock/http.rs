//! Serves a mock MCP server or A2A peer on HTTP.

use std::cell::RefCell;
use std::io::{self, Write};
use std::net::IpAddr;
use std::rc::Rc;

use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::agent::{AgentResponse, MockAgent};
use super::server::ServerResponse;
use super::{Error, MockPeer, Notifier, error_response, response};
use crate::config::Binding;
use crate::config::peer::hosts;
use crate::engine::{TaskId, TaskPhase};
use crate::net::origin_check::Allowlist;
use crate::net::server::{self, Body, event, json_response, streamed};
use crate::protocol::a2a::task::{self, Assembly};
use crate::protocol::a2a::{self, Dialect, Op, ParsedRequest};
use crate::protocol::jsonrpc::Message;
use crate::runtime;

/// How many events may wait for a client that reads slowly.
const EVENT_QUEUE_LEN: usize = 16;

struct HttpMock {
    peer: RefCell<MockPeer>,
    allowlist: Allowlist,
    bound: IpAddr,
    /// Notified after each request, since any request may have changed a task.
    changed: Notify,
}

/// An error breaks the client's connection.
type HttpResult = io::Result<Response<Body>>;

/// Serves until the process is interrupted.
pub fn serve_http(peer: MockPeer, listen: &str, allowlist: Allowlist, notify: Notifier) -> Result<(), Error> {
    let listen = hosts::parse_listen_address(listen)?;
    runtime::run(async {
        let interruption = runtime::wait_for_interrupt();
        let (listener, bound) = server::bind(listen).await.map_err(|error| Error::Listen(error.into()))?;
        let path = if matches!(peer, MockPeer::Server(_)) { "/mcp" } else { "/" };
        _ = writeln!(io::stderr(), "listening on http://{bound}{path}");
        if !bound.ip().is_loopback() {
            notify("This address is not loopback, so anyone who can reach it can read the recorded answers.");
        }
        let mock = Rc::new(HttpMock { peer: peer.into(), allowlist, bound: bound.ip(), changed: Notify::new() });
        server::accept(listener, interruption, move |request| mock.clone().respond(request)).await;
        Ok(())
    })
    .map_err(Error::Runtime)?
}

impl HttpMock {
    async fn respond(self: Rc<HttpMock>, request: hyper::Request<Incoming>) -> HttpResult {
        let (head, body) = match server::read_request(request, &self.allowlist, self.bound).await {
            Ok(request) => request,
            Err(refused) => {
                return Ok(json_response(refused.status(), error_response("null", -32600, &refused.to_string())));
            }
        };
        let text = String::from_utf8_lossy(&body);
        let server_response = match &mut *self.peer.borrow_mut() {
            MockPeer::Agent(_) => None,
            MockPeer::Server(server) if head.method == Method::POST => Some(server.handle_request(&text)),
            MockPeer::Server(_) => {
                // A client that looks for a login has to find that there is none.
                let is_discovery = head.uri.path().contains("/.well-known/");
                let status = if is_discovery { StatusCode::NOT_FOUND } else { StatusCode::METHOD_NOT_ALLOWED };
                return Ok(json_response(status, String::new()));
            }
        };
        match server_response {
            None => self.as_agent(&head, &text).await,
            Some(ServerResponse::Line(line)) => Ok(json_response(StatusCode::OK, line)),
            Some(ServerResponse::NotRequired) => Ok(json_response(StatusCode::ACCEPTED, String::new())),
            Some(ServerResponse::NoResponse) => std::future::pending().await,
            Some(ServerResponse::Disconnect) => Err(io::ErrorKind::ConnectionAborted.into()),
        }
    }

    fn agent<T>(&self, act: impl FnOnce(&mut MockAgent) -> T) -> T {
        match &mut *self.peer.borrow_mut() {
            MockPeer::Agent(agent) => act(agent),
            MockPeer::Server(_) => unreachable!("a server's requests have been answered"),
        }
    }

    async fn as_agent(self: Rc<HttpMock>, head: &Parts, text: &str) -> HttpResult {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let Some(parsed) = ParsedRequest::new(head.method.as_str(), head.uri.path(), header(a2a::VERSION_HEADER), text)
        else {
            let problem =
                "A recorded agent has its card, sends, and the requests to get, list, follow and cancel tasks.";
            return Ok(match Message::parse(text).first().and_then(|message| message.id) {
                Some(id) => json_response(StatusCode::OK, error_response(id.get(), -32601, problem)),
                None => json_response(StatusCode::NOT_FOUND, error_response("null", -32601, problem)),
            });
        };
        let client = Client { dialect: parsed.dialect, id: parsed.id.map_or("null", |id| id.get()).to_owned() };
        let origin = format!("http://{}", header("host").unwrap_or_default());
        let agent_response =
            self.agent(|agent| agent.handle_request(&parsed, &origin, head.uri.query().unwrap_or_default()));
        self.changed.notify_waiters();
        let result = match agent_response {
            AgentResponse::NoResponse => return std::future::pending().await,
            AgentResponse::Disconnect => return Err(io::ErrorKind::ConnectionAborted.into()),
            AgentResponse::Error(error) => return Ok(client.error(error)),
            AgentResponse::Task(id) if parsed.op.is_stream() => {
                let opening = self.agent(|agent| agent.task(&id, client.dialect, parsed.op.is_send()));
                return Ok(self.stream(client, opening, Some(id)));
            }
            AgentResponse::Result(message) if parsed.op.is_stream() => return Ok(self.stream(client, message, None)),
            AgentResponse::Task(id) => loop {
                let changed = self.changed.notified();
                let immediately = parsed.returns_immediately();
                let now = self.agent(|agent| agent.task(&id, client.dialect, immediately));
                if immediately || task::phase_of(&now) != TaskPhase::Working {
                    break now;
                }
                changed.await;
            },
            AgentResponse::Result(result) => result,
        };
        let result = if parsed.op == Op::Send { task::as_send_result(&result, client.dialect) } else { result };
        Ok(json_response(StatusCode::OK, client.result(&result)))
    }

    /// Opens with a task or a message, and follows a task until it stops working.
    fn stream(self: Rc<HttpMock>, client: Client, opening: Value, id: Option<TaskId>) -> Response<Body> {
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))]);
        let (response, feed) = streamed(StatusCode::OK, headers, EVENT_QUEUE_LEN);
        spawn_local(async move {
            let mut sent = Assembly::default();
            let mut events = sent.catch_up(opening, client.dialect);
            loop {
                let changed = self.changed.notified();
                let now = id.as_ref().map(|id| self.agent(|agent| agent.task(id, client.dialect, false)));
                let is_working = now.as_ref().is_some_and(|now| task::phase_of(now) == TaskPhase::Working);
                if let Some(now) = now {
                    events.extend(sent.catch_up(now, client.dialect));
                }
                for update in events.drain(..) {
                    _ = feed.send(Ok(event(&client.result(&update)))).await;
                }
                if !is_working {
                    return;
                }
                tokio::select! {
                    () = changed => {}
                    () = feed.closed() => return,
                }
            }
        });
        response
    }
}

/// How to wrap the responses to one client.
struct Client {
    dialect: Dialect,
    id: String,
}

impl Client {
    fn result(&self, result: &Value) -> String {
        match self.dialect.binding {
            Binding::JsonRpc => response(&self.id, "result", &result.to_string()),
            _ => crate::util::json::escape_controls(&result.to_string()).into_owned(),
        }
    }

    /// Converts a JSON-RPC error into a response in the client's dialect.
    fn error(&self, error: Value) -> Response<Body> {
        if self.dialect.binding == Binding::JsonRpc {
            return json_response(StatusCode::OK, response(&self.id, "error", &error.to_string()));
        }
        let (status, name, reason, kind) = match error["code"].as_i64().unwrap_or_default() {
            -32001 => (StatusCode::NOT_FOUND, "NOT_FOUND", "TASK_NOT_FOUND", "TaskNotFoundError"),
            -32002 => (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION", "TASK_NOT_CANCELABLE", "TaskNotCancelableError"),
            -32004 => {
                (StatusCode::BAD_REQUEST, "FAILED_PRECONDITION", "UNSUPPORTED_OPERATION", "UnsupportedOperationError")
            }
            -32602..=-32600 => (StatusCode::BAD_REQUEST, "INVALID_ARGUMENT", "INVALID_PARAMS", "InvalidParamsError"),
            _ => (StatusCode::INTERNAL_SERVER_ERROR, "INTERNAL", "INTERNAL_ERROR", "InternalError"),
        };
        if self.dialect.is_old_rest() {
            return json_response(
                status,
                self.result(&json!({"code": error["code"], "type": kind, "message": error["message"]})),
            );
        }
        let info = json!({"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason, "domain": "a2a-protocol.org"});
        let body = json!({"code": status.as_u16(), "status": name, "message": error["message"], "details": [info]});
        json_response(status, self.result(&json!({"error": body})))
    }
}
