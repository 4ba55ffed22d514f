//! A recorded server or agent on HTTP.

use std::cell::RefCell;
use std::io::{self, Write};
use std::net::IpAddr;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Response, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use super::agent::{AgentResponse, MockAgent};
use super::server::ServerResponse;
use super::{MockPeer, Notifier, error_response, response};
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
    allowed: Allowlist,
    bound: IpAddr,
    /// Some task may have moved on.
    changed: Notify,
}

/// An error breaks the client's connection.
type HttpResult = io::Result<Response<Body>>;

/// Serves until it is interrupted.
pub fn serve_http(stand_in: MockPeer, listen: &str, allowed: Allowlist, tell: Notifier) -> Result<()> {
    let listen = hosts::parse_listen_address(listen).map_err(|problem| anyhow!(problem))?;
    runtime::run(async {
        let interruption = runtime::wait_for_interrupt();
        let (listener, bound) = server::bind(listen).await.map_err(|problem| anyhow!(problem))?;
        let path = if matches!(stand_in, MockPeer::Server(_)) { "/mcp" } else { "/" };
        _ = writeln!(io::stderr(), "listening on http://{bound}{path}");
        if !bound.ip().is_loopback() {
            tell("This address is not loopback, so anyone who can reach it can read the recorded answers.");
        }
        let site = Rc::new(HttpMock { peer: stand_in.into(), allowed, bound: bound.ip(), changed: Notify::new() });
        server::accept(listener, interruption, move |request| site.clone().respond(request)).await;
        Ok(())
    })?
}

impl HttpMock {
    async fn respond(self: Rc<HttpMock>, request: hyper::Request<Incoming>) -> HttpResult {
        let (head, body) = match server::read_request(request, &self.allowed, self.bound).await {
            Ok(request) => request,
            Err((status, problem)) => return Ok(json_response(status, error_response("null", -32600, problem))),
        };
        let text = String::from_utf8_lossy(&body);
        let said = match &mut *self.peer.borrow_mut() {
            MockPeer::Agent(_) => None,
            MockPeer::Server(server) if head.method == Method::POST => Some(server.handle_request(&text)),
            // A client that looks for a login has to find that there is none.
            _ if head.uri.path().contains("/.well-known/") => {
                return Ok(json_response(StatusCode::NOT_FOUND, String::new()));
            }
            _ => return Ok(json_response(StatusCode::METHOD_NOT_ALLOWED, String::new())),
        };
        match said {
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
        let Some(asking) = ParsedRequest::new(head.method.as_str(), head.uri.path(), header(a2a::VERSION_HEADER), text)
        else {
            let problem =
                "A recorded agent has its card, sends, and the requests to get, list, follow and cancel tasks.";
            return Ok(match Message::parse(text).first().and_then(|message| message.id) {
                Some(id) => json_response(StatusCode::OK, error_response(id.get(), -32601, problem)),
                None => json_response(StatusCode::NOT_FOUND, error_response("null", -32601, problem)),
            });
        };
        let client = Client { dialect: asking.dialect, id: asking.id.map_or("null", |id| id.get()).to_owned() };
        let origin = format!("http://{}", header("host").unwrap_or_default());
        let heard = self.agent(|agent| agent.handle_request(&asking, &origin, head.uri.query().unwrap_or_default()));
        self.changed.notify_waiters();
        let result = match heard {
            AgentResponse::NoResponse => return std::future::pending().await,
            AgentResponse::Disconnect => return Err(io::ErrorKind::ConnectionAborted.into()),
            AgentResponse::Error(error) => return Ok(client.error(error)),
            AgentResponse::Task(id) if asking.op.is_stream() => {
                let opening = self.agent(|agent| agent.task(&id, client.dialect, asking.op.is_send()));
                return Ok(self.stream(client, opening, Some(id)));
            }
            AgentResponse::Result(message) if asking.op.is_stream() => return Ok(self.stream(client, message, None)),
            AgentResponse::Task(id) => loop {
                let (changed, at_once) = (self.changed.notified(), asking.returns_immediately());
                let now = self.agent(|agent| agent.task(&id, client.dialect, at_once));
                if at_once || task::phase_of(&now) != TaskPhase::Working {
                    break now;
                }
                changed.await;
            },
            AgentResponse::Result(result) => result,
        };
        let result = if asking.op == Op::Send { task::as_send_result(&result, client.dialect) } else { result };
        Ok(json_response(StatusCode::OK, client.result(&result)))
    }

    /// Opens with a task or a message, and follows a task until it comes to rest.
    fn stream(self: Rc<HttpMock>, client: Client, opening: Value, id: Option<TaskId>) -> Response<Body> {
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"))]);
        let (response, feed) = streamed(StatusCode::OK, headers, EVENT_QUEUE_LEN);
        spawn_local(async move {
            let mut told = Assembly::default();
            let mut events = told.catch_up(opening, client.dialect);
            loop {
                let changed = self.changed.notified();
                let now = id.as_ref().map(|id| self.agent(|agent| agent.task(id, client.dialect, false)));
                let is_working = now.as_ref().is_some_and(|now| task::phase_of(now) == TaskPhase::Working);
                events.extend(now.into_iter().flat_map(|now| told.catch_up(now, client.dialect)));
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

/// How to wrap what is said to one client.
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

    /// `error` is a JSON-RPC one.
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
