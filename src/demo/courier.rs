//! An A2A peer on loopback HTTP. Like the official servers, it starts a task for every message.

use std::cell::{Cell, RefCell};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, LocalBoxStream, StreamExt};
use http_body_util::{BodyExt, Limited, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Method, Request, StatusCode};
use serde_json::{Value, json};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::delivery::{Delivery, DeliveryKind};
use super::ledger::{Entry, Ledger};
use crate::net::MAX_FRAME_BYTES;

/// How often a stream checks its task for updates.
const STREAM_TICK: Duration = Duration::from_millis(20);

type Response = hyper::Response<StreamBody<LocalBoxStream<'static, io::Result<Frame<Bytes>>>>>;

enum CourierReply {
    Data(Value),
    Stream(Rc<Delivery>),
    Error(i64, &'static str),
    Unavailable,
    HangUp,
}

struct Courier {
    url: String,
    ledger: PathBuf,
    tasks: RefCell<Vec<Rc<Delivery>>>,
    has_hung_up: Cell<bool>,
}

/// Serves on a thread of its own until the process ends, and returns its URL.
pub fn start(ledger: PathBuf) -> io::Result<String> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let url = format!("http://{}/", listener.local_addr()?);
    let own_url = url.clone();
    std::thread::Builder::new().name("courier".into()).spawn(move || {
        let courier = Courier { url: own_url, ledger, tasks: RefCell::default(), has_hung_up: Cell::default() };
        crate::runtime::run(Rc::new(courier).serve(listener))
    })?;
    Ok(url)
}

impl Courier {
    async fn serve(self: Rc<Courier>, listener: TcpListener) -> io::Result<()> {
        let listener = tokio::net::TcpListener::from_std(listener)?;
        loop {
            let (stream, _) = listener.accept().await?;
            let courier = self.clone();
            _ = stream.set_nodelay(true);
            let service = hyper::service::service_fn(move |request| courier.clone().respond(request));
            let http = hyper::server::conn::http1::Builder::new();
            spawn_local(http.serve_connection(hyper_util::rt::TokioIo::new(stream), service));
        }
    }

    /// An error breaks the connection with no response.
    async fn respond(self: Rc<Courier>, request: Request<Incoming>) -> io::Result<Response> {
        if request.method() == Method::GET {
            return Ok(json_response(&self.card()));
        }
        let body = Limited::new(request.into_body(), MAX_FRAME_BYTES).collect().await.map_err(io::Error::other)?;
        let request: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
        let id = request["id"].clone();
        sleep(Duration::from_millis(40)).await;
        Ok(match self.call(request["method"].as_str().unwrap_or_default(), &request["params"])? {
            CourierReply::Data(result) => json_response(&json!({"jsonrpc": "2.0", "id": id, "result": result})),
            CourierReply::Stream(delivery) => event_stream(delivery, id),
            CourierReply::Error(code, message) => {
                json_response(&json!({"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}))
            }
            CourierReply::Unavailable => {
                let mut response = response("text/plain", stream::empty().boxed_local());
                *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
                response.headers_mut().insert(RETRY_AFTER, 1.into());
                response
            }
            CourierReply::HangUp => return Err(io::ErrorKind::ConnectionAborted.into()),
        })
    }

    fn call(&self, method: &str, params: &Value) -> io::Result<CourierReply> {
        Ok(match (method, self.find(&params["id"])) {
            ("SendStreamingMessage", _) => self.receive_message(&params["message"])?,
            ("ListTasks", _) => {
                let deliveries = self.tasks.borrow();
                let context = &params["contextId"];
                let listed = deliveries.iter().filter(|delivery| context.is_null() || delivery.context == *context);
                CourierReply::Data(
                    json!({"tasks": Value::from_iter(listed.map(|delivery| delivery.task())), "nextPageToken": ""}),
                )
            }
            ("GetTask" | "SubscribeToTask" | "CancelTask", None) => CourierReply::Error(-32001, "Task not found"),
            ("GetTask" | "SubscribeToTask", Some(delivery)) if delivery.is_out_of_reach() => CourierReply::Unavailable,
            ("GetTask", Some(delivery)) => CourierReply::Data(delivery.task()),
            ("SubscribeToTask", Some(delivery)) => CourierReply::Stream(delivery),
            ("CancelTask", Some(delivery)) if delivery.cancel() => CourierReply::Data(delivery.task()),
            ("CancelTask", _) => CourierReply::Error(-32002, "Task cannot be canceled"),
            _ => CourierReply::Error(-32601, "Method not found"),
        })
    }

    fn receive_message(&self, message: &Value) -> io::Result<CourierReply> {
        let (delivery, effect) = match self.find(&message["taskId"]) {
            Some(delivery) if delivery.answer(message) => (delivery, "answer"),
            Some(_) => return Ok(CourierReply::Error(-32004, "The task asks for nothing")),
            None if message["taskId"].is_string() => return Ok(CourierReply::Error(-32001, "Task not found")),
            None => {
                let delivery = Delivery::begin(self.tasks.borrow().len() + 1, message);
                self.tasks.borrow_mut().push(delivery.clone());
                (delivery.clone(), delivery.kind.effect())
            }
        };
        let key = message["messageId"].as_str().unwrap_or_default().into();
        Ledger::append(&self.ledger, &Entry { kind: effect.into(), order: delivery.order.clone(), amount: 0, key })?;
        let is_lost = delivery.kind == DeliveryKind::Ship && !self.has_hung_up.replace(true);
        Ok(if is_lost { CourierReply::HangUp } else { CourierReply::Stream(delivery) })
    }

    fn find(&self, id: &Value) -> Option<Rc<Delivery>> {
        self.tasks.borrow().iter().find(|delivery| *id == delivery.id).cloned()
    }

    fn card(&self) -> Value {
        let skill = |id: &str, description: &str, example: &str| json!({"id": id, "name": id, "description": description, "tags": ["parcels"], "examples": [example]});
        json!({
            "name": "Courier",
            "version": "1.0.0",
            "description": "Moves the shop's parcels. Every message starts a task.",
            "supportedInterfaces": [{"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
            "capabilities": {"streaming": true},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": [
                skill("ship", "Ships an order, and prints its label.", "Ship A-17"),
                skill("deliver", "Delivers an order, and asks where to leave it.", "Deliver A-12"),
                skill("collect", "Sends a van for a return. It is soon out of reach.", "Collect A-09"),
            ],
        })
    }
}

/// The task's current state, and then each update until it stops working or becomes unreachable.
fn event_stream(delivery: Rc<Delivery>, id: Value) -> Response {
    let opening = stream::iter([json!({"task": delivery.task()})]);
    let updates = stream::unfold((delivery.update_count(), delivery), |(next, delivery)| async move {
        loop {
            match delivery.update(next) {
                Some(update) => return Some((update, (next + 1, delivery))),
                None if !delivery.is_working() || delivery.is_out_of_reach() => return None,
                None => sleep(STREAM_TICK).await,
            }
        }
    });
    let event = move |result: Value| format!("data: {}\n\n", json!({"jsonrpc": "2.0", "id": id, "result": result}));
    response("text/event-stream", opening.chain(updates).map(event).boxed_local())
}

fn json_response(json: &Value) -> Response {
    response("application/json", stream::iter([json.to_string()]).boxed_local())
}

fn response(media_type: &'static str, chunks: LocalBoxStream<'static, String>) -> Response {
    let mut response = Response::new(StreamBody::new(chunks.map(|text| Ok(Frame::data(text.into()))).boxed_local()));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}
