//! What a script can do with one message, and what a standard server does with it.

use std::fs::File;
use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::eventually;
use super::server::{Arrival, Generation, State};

pub(super) struct Pipes {
    pub stdout: File,
    pub stderr: File,
}

pub(super) enum Sink {
    Pipes(Arc<Mutex<Option<Pipes>>>),
    Socket(TcpStream),
}

pub struct Turn {
    pub(super) arrival: Arrival,
    /// Which message of its name this is, from 1.
    pub nth: usize,
    pub(super) state: Arc<State>,
    pub(super) sink: Sink,
}

impl Deref for Turn {
    type Target = Arrival;

    fn deref(&self) -> &Arrival {
        &self.arrival
    }
}

impl Turn {
    /// Makes the write take effect.
    pub fn commit(&self) -> &Turn {
        self.state.effects.lock().unwrap().push(self.arguments().clone());
        self
    }

    /// Waits for [`super::Server::release`].
    pub fn pause(&self) -> &Turn {
        eventually("the test to release the server", || self.state.is_released.load(SeqCst).then_some(()));
        self
    }

    /// Waits until a message of this name has arrived.
    pub fn after(&self, name: &str) -> &Turn {
        eventually(name, || self.has_seen(name).then_some(()));
        self
    }

    pub fn has_seen(&self, name: &str) -> bool {
        self.state.arrivals.lock().unwrap().iter().any(|arrival| arrival.name() == name)
    }

    /// Writes to stdout or the socket. The other end may be gone, and that is no failure.
    pub fn write(&self, bytes: impl AsRef<[u8]>) -> &Turn {
        match &self.sink {
            Sink::Pipes(pipes) => {
                if let Some(pipes) = pipes.lock().unwrap().as_mut() {
                    _ = pipes.stdout.write_all(bytes.as_ref());
                }
            }
            Sink::Socket(socket) => _ = { socket }.write_all(bytes.as_ref()),
        }
        self
    }

    /// Waits until the other end has closed the HTTP connection.
    pub fn await_disconnect(&self) -> &Turn {
        if let Sink::Socket(socket) = &self.sink {
            _ = std::io::copy(&mut { socket }, &mut std::io::sink());
        }
        self
    }

    pub fn log(&self, text: &str) -> &Turn {
        if let Sink::Pipes(pipes) = &self.sink
            && let Some(pipes) = pipes.lock().unwrap().as_mut()
        {
            _ = pipes.stderr.write_all(text.as_bytes());
        }
        self
    }

    /// Closes the connection, or makes the process exit.
    pub fn hang_up(&self) {
        match &self.sink {
            Sink::Pipes(pipes) => _ = pipes.lock().unwrap().take(),
            Sink::Socket(socket) => _ = socket.shutdown(Shutdown::Both),
        }
    }

    /// Writes the head of an HTTP response, whose body lasts until the connection closes.
    pub fn head(&self, status: u16, headers: &[&str]) -> &Turn {
        let headers: String = headers.iter().map(|header| format!("{header}\r\n")).collect();
        self.write(format!("HTTP/1.1 {status} Scripted\r\nconnection: close\r\n{headers}\r\n"))
    }

    pub fn respond(&self, status: u16, kind: &str, body: impl ToString) {
        self.head(status, &[&format!("content-type: {kind}")]).write(body.to_string()).hang_up();
    }

    /// Begins an event stream.
    pub fn stream(&self) -> &Turn {
        self.head(200, &["content-type: text/event-stream"])
    }

    /// Sends one message: as a line, or as the whole body of a response.
    pub fn send(&self, message: impl ToString) {
        match self.sink {
            Sink::Pipes(_) => _ = self.write(message.to_string() + "\n"),
            Sink::Socket(_) => self.respond(200, "application/json", message),
        }
    }

    /// Sends one message of several: as a line, or as an event of a stream that has begun.
    pub fn emit(&self, message: Value) -> &Turn {
        match self.sink {
            Sink::Pipes(_) => self.write(format!("{message}\n")),
            Sink::Socket(_) => self.write(format!("data: {message}\n\n")),
        }
    }

    /// Begins to answer with several messages.
    pub fn begin(&self) -> &Turn {
        if matches!(self.sink, Sink::Socket(_)) { self.stream() } else { self }
    }

    /// Makes a request of the server's own, and waits for the response.
    pub fn asks(&self, id: &str, method: &str, params: Value) -> Value {
        self.emit(json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}));
        let is_reply = |arrival: &&Arrival| arrival.json["id"] == id && arrival.json["method"].is_null();
        eventually("a response", || {
            self.state.arrivals.lock().unwrap().iter().find(is_reply).map(|reply| reply.json.clone())
        })
    }

    pub fn result(&self, result: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": self.json["id"], "result": result})
    }

    /// A tool's successful answer, with one text.
    pub fn text(&self, text: &str) -> Value {
        self.result(json!({"content": [{"type": "text", "text": text}]}))
    }

    pub fn error(&self, code: i64, message: &str) -> Value {
        json!({"jsonrpc": "2.0", "id": self.json["id"], "error": {"code": code, "message": message}})
    }

    pub fn succeed(&self) {
        self.send(self.text("charged"));
    }

    /// Answers the handshake of its generation with these capabilities for its tools.
    pub fn greet(&self, tools: Value) {
        self.offer(json!({"tools": tools}));
    }

    /// The same, with all its capabilities.
    pub fn offer(&self, capabilities: Value) {
        let mut result = json!({"capabilities": capabilities, "serverInfo": {"name": "shop", "version": "1"}});
        match self.state.generation {
            Generation::Legacy => result["protocolVersion"] = "2025-11-25".into(),
            Generation::Modern => result["supportedVersions"] = json!(["2026-07-28"]),
        }
        match (&self.sink, self.state.generation) {
            (Sink::Socket(_), Generation::Legacy) => {
                let session = format!("mcp-session-id: session-{}", self.nth);
                self.head(200, &["content-type: application/json", &session]);
                self.write(self.result(result).to_string()).hang_up();
            }
            _ => self.send(self.result(result)),
        }
    }

    /// Does what a standard server would. `lookup` lists an order's effects, and other tools write.
    pub fn handle_normally(&self) {
        let is_modern = self.state.generation == Generation::Modern;
        let has_version = self.json["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"] == "2026-07-28";
        let request_method = if self.json["id"].is_null() { None } else { self.json["method"].as_str() };
        match (request_method, &self.sink) {
            (None, Sink::Pipes(_)) => {}
            (None, Sink::Socket(_)) => self.head(202, &[]).hang_up(),
            (Some("initialize"), _) if !is_modern => self.greet(json!({})),
            (Some(_), _) if is_modern && !has_version => self.send(self.error(-32602, "missing _meta")),
            (Some("server/discover"), _) if is_modern => self.greet(json!({})),
            (Some("tools/list"), _) => self.send(self.result(tools())),
            (Some("tools/call"), _) if self.name() == "lookup" => {
                let mut charges = self.state.effects.lock().unwrap().clone();
                charges.retain(|charge| charge["order"] == self.arguments()["order"]);
                self.send(self.result(json!({"content": [], "structuredContent": {"charges": charges}})));
            }
            (Some("tools/call"), _) => self.commit().succeed(),
            (Some(_), _) => self.send(self.error(-32601, "Method not found")),
        }
    }
}

fn tools() -> Value {
    let of = |kind: &str| json!({"type": kind});
    let charge = json!({"order": of("string"), "amount": of("integer"), "rush": of("boolean"), "tags": of("array")});
    let invoice = json!({"order": of("string"), "idempotency_key": of("string"), "request_id": of("string")});
    json!({"tools": [
        {"name": "charge", "inputSchema": {"type": "object", "properties": charge}},
        {"name": "invoice", "inputSchema": {"type": "object", "properties": invoice}},
        {"name": "lookup", "inputSchema": of("object"), "annotations": {"readOnlyHint": true}},
    ]})
}
