//! Builds the requests that indoubt sends, in any dialect.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use url::Url;

use super::{Dialect, Interface, Op, message, proto};
use crate::config::{Binding, Version};
use crate::engine::TaskId;
use crate::net::grpc;
use crate::util::json::Object;

/// Unset, the length of a history is the server's choice, and a short one hides the opening message.
const WHOLE_HISTORY: u32 = 10_000;
pub(super) const PAGE_SIZE: u32 = 100;

#[derive(Clone)]
pub enum A2aRequest<'a> {
    Send(SendRequest<'a>),
    Get { task: &'a TaskId, wants_history: bool },
    List { context: Option<&'a str>, page: Option<&'a str> },
    Cancel(&'a TaskId),
    Subscribe(&'a TaskId),
    ExtendedCard,
}

#[derive(Clone)]
pub struct SendRequest<'a> {
    pub message: Value,
    pub is_streamed: bool,
    pub budget: Option<Duration>,
    pub traceparent: Option<&'a str>,
    pub template: Option<&'a Template>,
    pub webhook: Option<Box<Webhook>>,
}

/// Where a task's events are to be pushed, and the secret that has to come with them.
#[derive(Clone)]
pub struct Webhook {
    pub url: Url,
    pub secret: String,
    /// Whether the secret is also sent as a bearer token. That is off if the header carries the peer's own JWT.
    pub is_bearer: bool,
}

/// A tapped client's own send, which a guard's attempts follow in all but the message and the budget.
pub struct Template {
    /// The JSON-RPC id of the client's request.
    pub id: Option<Value>,
    pub params: Object,
    pub is_streamed: bool,
    pub url: Url,
    pub traceparent: Option<String>,
}

pub struct Outgoing {
    pub method: Method,
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
}

impl Outgoing {
    /// A request with a JSON body, or with none.
    pub(super) fn json(
        method: Method,
        url: Url,
        mut headers: Vec<(&'static str, String)>,
        body: Option<Value>,
    ) -> Outgoing {
        if body.is_some() {
            headers.push(("content-type", "application/json".into()));
        }
        Outgoing { method, url, headers, body: body.map(|body| body.to_string().into_bytes()).unwrap_or_default() }
    }
}

impl A2aRequest<'_> {
    pub fn op(&self) -> Op {
        match self {
            A2aRequest::Send(send) if send.template.map_or(send.is_streamed, |template| template.is_streamed) => {
                Op::Stream
            }
            A2aRequest::Send(_) => Op::Send,
            A2aRequest::Get { .. } => Op::Get,
            A2aRequest::List { .. } => Op::List,
            A2aRequest::Cancel(_) => Op::Cancel,
            A2aRequest::Subscribe(_) => Op::Subscribe,
            A2aRequest::ExtendedCard => Op::ExtendedCard,
        }
    }

    /// A send over gRPC has to have passed [`proto::check`].
    pub fn encode(self, interface: &Interface, id: u64) -> Outgoing {
        if let Some(outgoing) = self.encode_for_acp(interface) {
            return outgoing;
        }
        let op = self.op();
        let dialect = interface.dialect;
        let mut headers = vec![(super::VERSION_HEADER, dialect.version.name().into())];
        if dialect != Dialect::GRPC {
            headers.push(accept(op.is_stream()));
        }
        let mut task = None;
        let mut own_url = None;
        let mut id = Value::from(id);
        let mut params = match self {
            A2aRequest::Send(send) => {
                if let Some(trace) = send.traceparent {
                    headers.push(("traceparent", trace.to_owned()));
                }
                if dialect == Dialect::GRPC
                    && let Some(left) = send.budget
                {
                    headers.push((grpc::TIMEOUT_HEADER, grpc::timeout(left)));
                }
                id = send.template.and_then(|template| template.id.clone()).unwrap_or(id);
                own_url = send.template.map(|template| template.url.clone());
                send.params(interface)
            }
            A2aRequest::Get { task: id, wants_history } => {
                task = Some(id);
                object([("historyLength", wants_history.then(|| WHOLE_HISTORY.into()))])
            }
            A2aRequest::List { context, page } => object([
                ("contextId", context.map(Value::from)),
                ("pageToken", page.map(Value::from)),
                ("pageSize", Some(PAGE_SIZE.into())),
                ("historyLength", Some(WHOLE_HISTORY.into())),
            ]),
            A2aRequest::Cancel(id) | A2aRequest::Subscribe(id) => {
                task = Some(id);
                Object::new()
            }
            A2aRequest::ExtendedCard => Object::new(),
        };

        let ids = [("id", task.map(|id| id.as_str().into())), ("tenant", interface.tenant.clone().map(Value::from))];
        let (method, url, body) = match dialect.binding {
            Binding::Grpc => {
                params.extend(object(ids));
                headers.extend([("content-type", grpc::CONTENT_TYPE.into()), ("te", "trailers".into())]);
                let mut url = interface.url.clone();
                url.set_path(&format!("{}/{}", proto::SERVICE, op.name()));
                // With no message in it, a request asks for nothing.
                let body = proto::encode(op, params.into()).unwrap_or_default();
                return Outgoing { method: Method::POST, url, headers, body };
            }
            Binding::JsonRpc => {
                params.extend(object(ids));
                let body =
                    json!({"jsonrpc": "2.0", "id": id, "method": op.rpc_method(dialect.version), "params": params});
                (Method::POST, interface.url.clone(), Some(body))
            }
            Binding::Rest | Binding::Acp => {
                let (method, path) = op.route(dialect.version);
                let url = interface.route_url(path, task);
                match method {
                    Method::GET => (method, with_query(url, &params), None),
                    _ => (method, url, Some(params.into())),
                }
            }
        };
        Outgoing::json(method, own_url.unwrap_or(url), headers, body)
    }
}

impl SendRequest<'_> {
    fn params(self, interface: &Interface) -> Object {
        let mut params = self.template.map(|template| template.params.clone()).unwrap_or_default();
        if self.template.is_none() {
            // An answer's task is already known, and an immediate response might still show the old question.
            let waits = self.is_streamed || message::task(&self.message).is_some();
            params.insert(
                "configuration".into(),
                match interface.dialect.version {
                    Version::V1_0 => json!({"returnImmediately": !waits}),
                    // 0.2 requires the list, and an empty one rules nothing out.
                    Version::V0_3 => json!({"blocking": waits, "acceptedOutputModes": []}),
                },
            );
        }
        if let Some((webhook, configuration)) = self.webhook.zip(params.get_mut("configuration")) {
            let (name, scheme) = match interface.dialect.version {
                Version::V1_0 => ("taskPushNotificationConfig", json!({"scheme": "Bearer"})),
                Version::V0_3 if interface.dialect.has_kinds() => {
                    ("pushNotificationConfig", json!({"schemes": ["Bearer"]}))
                }
                Version::V0_3 => ("pushNotification", json!({"schemes": ["Bearer"]})),
            };
            configuration[name] = json!({"url": webhook.url.as_str(), "token": webhook.secret});
            if webhook.is_bearer {
                configuration[name]["authentication"] = scheme;
                configuration[name]["authentication"]["credentials"] = webhook.secret.into();
            }
        }
        params.shift_remove("request");
        params.insert("message".into(), message::to_dialect(self.message, interface.dialect));
        if let Some(budget) = self.budget
            && let Some(metadata) = params.entry("metadata").or_insert(json!({})).as_object_mut()
        {
            metadata.insert("budgetMs".into(), u64::try_from(budget.as_millis()).unwrap_or(u64::MAX).into());
        }
        params
    }
}

impl Interface {
    /// The URL of an HTTP+JSON route.
    fn route_url(&self, path: &str, task: Option<&TaskId>) -> Url {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            let prefix = if self.dialect.version == Version::V0_3 { Some("v1") } else { self.tenant.as_deref() };
            let route = path.split('/').map(|segment| segment.replace('*', task.map_or("", TaskId::as_str)));
            segments.pop_if_empty().extend(prefix).extend(route);
        }
        url
    }
}

pub(super) fn accept(is_stream: bool) -> (&'static str, String) {
    ("accept", if is_stream { "text/event-stream, application/json" } else { "application/json" }.into())
}

fn with_query(mut url: Url, params: &Object) -> Url {
    for (name, value) in params {
        url.query_pairs_mut().append_pair(name, &value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    }
    url
}

fn object<const N: usize>(fields: [(&str, Option<Value>); N]) -> Object {
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
