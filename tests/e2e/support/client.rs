//! A user's client, which reaches a scripted server through a tap on either transport.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::home::Running;
use super::{A2aPeer, BINARY, Generation, Home, Server, Transport, eventually};

/// Long enough for an equal request to have been sent instead of another, and not beside it.
pub const RETRY_GAP: Duration = Duration::from_millis(1_100);

pub struct Client {
    pub tap: Running,
    /// The proxy's `HOST:PORT`, if the tap is one.
    pub proxy: Option<String>,
    /// Lines that go with each HTTP request.
    pub headers: RefCell<Vec<String>>,
    /// The name that it gives in `clientInfo`.
    pub name: RefCell<Option<String>>,
    /// The capabilities that it declares.
    pub capabilities: RefCell<Value>,
    generation: Generation,
    last_id: Cell<u64>,
    exchanges: RefCell<HashMap<u64, Exchange>>,
}

/// One HTTP request. Dropping it closes the connection.
pub struct Exchange {
    socket: TcpStream,
    received: Vec<u8>,
    is_over: bool,
}

impl Client {
    /// Starts `indoubt tap --name shop OPTIONS` in front of the server, and does the handshake.
    pub fn new(home: &Home, server: &Server, options: &str) -> Client {
        let client = Client::start(home, server, options, "");
        client.greet();
        client
    }

    /// Starts the tap after some shell commands, and sends nothing.
    pub fn start(home: &Home, server: &Server, options: &str, prelude: &str) -> Client {
        Client::towards(home, &server.target(), server.generation(), &format!("--name shop {options}"), prelude)
    }

    /// Starts `indoubt tap --name courier OPTIONS` in front of an A2A agent.
    pub fn before(home: &Home, courier: &A2aPeer, options: &str) -> Client {
        Client::towards(home, &courier.url(), Generation::Legacy, &format!("--name courier {options}"), "")
    }

    pub fn towards(home: &Home, target: &str, generation: Generation, options: &str, prelude: &str) -> Client {
        let is_http = target.starts_with("http");
        let target_flag = if is_http { "--listen 0 --to" } else { "--" };
        let line = format!(r#"-c '{prelude} exec "$0" "$@"' '{BINARY}' tap {options} {target_flag} {target}"#);
        Client::attach(home.spawn_reading("sh", &line, Stdio::piped()), is_http, generation)
    }

    /// Starts a tap as a client would from an entry of its config, and does the handshake.
    pub fn of_entry(home: &Home, command: &[String], generation: Generation) -> Client {
        let line = shlex::try_join(command[1..].iter().map(String::as_str)).unwrap();
        let client = Client::attach(home.spawn_reading(&command[0], &line, Stdio::piped()), false, generation);
        client.greet();
        client
    }

    /// Starts `indoubt tap --name shop OPTIONS --to URL` on stdio, and sends nothing.
    pub fn bridged(home: &Home, server: &Server, options: &str) -> Client {
        Client::on_stdio(home, server.generation(), &format!("--name shop {options} --to {}", server.target()))
    }

    /// Starts `indoubt tap OPTIONS` on stdio, and sends nothing.
    pub fn on_stdio(home: &Home, generation: Generation, options: &str) -> Client {
        Client::attach(home.spawn_reading(BINARY, &format!("tap {options}"), Stdio::piped()), false, generation)
    }

    /// Starts `indoubt serve OPTIONS`, and sends nothing.
    pub fn served(home: &Home, transport: Transport, generation: Generation, options: &str) -> Client {
        let line = format!("serve {options} {}", if transport == Transport::Http { "--listen 0" } else { "" });
        Client::attach(home.spawn_reading(BINARY, &line, Stdio::piped()), transport == Transport::Http, generation)
    }

    fn attach(tap: Running, is_http: bool, generation: Generation) -> Client {
        let listening = || {
            let log = String::from_utf8(tap.so_far()[1].clone()).unwrap();
            Some(log.split_once("listening on http://")?.1.split_once('/')?.0.to_owned())
        };
        let proxy = is_http.then(|| eventually("the proxy to listen", listening));
        Client {
            tap,
            proxy,
            headers: RefCell::default(),
            name: RefCell::default(),
            capabilities: RefCell::new(json!({})),
            generation,
            last_id: Cell::new(0),
            exchanges: RefCell::default(),
        }
    }

    /// Does the handshake of its generation, and lists the tools.
    pub fn greet(&self) {
        self.headers.borrow_mut().retain(|line| !line.starts_with("mcp-"));
        if self.generation == Generation::Modern {
            self.headers.borrow_mut().push("mcp-protocol-version: 2026-07-28".into());
        } else {
            let id =
                self.ask("initialize", json!({"protocolVersion": "2025-11-25", "capabilities": self.capabilities}));
            self.answer(id);
            let session =
                self.exchanges.borrow_mut().get_mut(&id).and_then(|exchange| exchange.header("mcp-session-id"));
            self.headers.borrow_mut().extend(session.map(|session| format!("mcp-session-id: {session}")));
            self.notify("notifications/initialized", json!({}));
        }
        self.answer(self.ask("tools/list", json!({})));
    }

    /// Sends a request, and returns its id.
    pub fn ask(&self, method: &str, mut params: Value) -> u64 {
        if self.generation == Generation::Modern {
            params["_meta"]["io.modelcontextprotocol/protocolVersion"] = "2026-07-28".into();
            if *self.capabilities.borrow() != json!({}) {
                params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = self.capabilities.borrow().clone();
            }
        }
        match (self.name.borrow().as_ref().map(|name| json!({"name": name})), self.generation) {
            (Some(info), Generation::Modern) => params["_meta"]["io.modelcontextprotocol/clientInfo"] = info,
            (Some(info), Generation::Legacy) if method == "initialize" => params["clientInfo"] = info,
            _ => {}
        }
        self.ask_as(|id| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string())
    }

    /// Sends any text as the request with the next id.
    pub fn ask_as(&self, serialize: impl FnOnce(u64) -> String) -> u64 {
        let id = self.last_id.get() + 1;
        self.last_id.set(id);
        self.exchanges.borrow_mut().extend(self.send(&serialize(id)).map(|exchange| (id, exchange)));
        id
    }

    /// Begins a call of a tool for an order.
    pub fn begin(&self, tool: &str, order: &str) -> u64 {
        self.ask("tools/call", json!({"name": tool, "arguments": {"order": order}}))
    }

    #[track_caller]
    pub fn call(&self, tool: &str, order: &str) -> Value {
        self.answer(self.begin(tool, order))
    }

    pub fn notify(&self, method: &str, params: Value) {
        let message = json!({"jsonrpc": "2.0", "method": method, "params": params});
        if let Some(mut exchange) = self.send(&message.to_string()) {
            exchange.status();
        }
    }

    /// Stops waiting as an SDK does at its timeout.
    pub fn give_up(&self, id: u64) {
        match (self.generation, &self.proxy) {
            (Generation::Modern, Some(_)) => self.disconnect(id),
            _ => self.notify("notifications/cancelled", json!({"requestId": id, "reason": "Request timed out"})),
        }
    }

    pub fn disconnect(&self, id: u64) {
        self.exchanges.borrow_mut().remove(&id);
    }

    /// Closes the input of its tap on stdio, and waits until that has ended.
    pub fn close(mut self) {
        self.tap.close_input();
        self.tap.wait();
    }

    /// Kills its tap, and waits until that is gone.
    pub fn kill(self) {
        self.tap.signal(Signal::SIGKILL);
        self.tap.wait();
    }

    pub fn exchange(&self, id: u64) -> Exchange {
        self.exchanges.borrow_mut().remove(&id).unwrap()
    }

    #[track_caller]
    pub fn answer(&self, id: u64) -> Value {
        self.await_message(|message| message["id"] == id && message["method"].is_null())
    }

    /// Waits for a message.
    #[track_caller]
    pub fn await_message(&self, fits: impl Fn(&Value) -> bool) -> Value {
        eventually("a message for the agent", || self.messages().into_iter().find(&fits))
    }

    pub fn messages(&self) -> Vec<Value> {
        let mut texts: Vec<String> = self.exchanges.borrow_mut().values_mut().map(Exchange::so_far).collect();
        texts.push(String::from_utf8_lossy(&self.tap.so_far()[0]).into_owned());
        let lines = texts.iter().flat_map(|text| text.lines());
        lines.filter_map(|line| serde_json::from_str(line.trim_start_matches("data:")).ok()).collect()
    }

    pub fn send(&self, text: &str) -> Option<Exchange> {
        if self.proxy.is_none() {
            self.tap.feed(format!("{text}\n"));
        }
        let usual = ["content-type: application/json", "accept: application/json, text/event-stream"];
        self.proxy.as_ref().map(|_| self.http("POST /mcp", &usual, text))
    }

    /// Makes a request of A2A 1.0 or 0.3 over JSON-RPC.
    pub fn a2a(&self, method: &str, params: Value) -> Exchange {
        let version = if method.contains('/') { "a2a-version: 0.3" } else { "a2a-version: 1.0" };
        let request = json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params});
        self.http("POST /a2a", &["content-type: application/json", version], &request.to_string())
    }

    /// Sends an HTTP request, such as `GET /mcp`.
    pub fn http(&self, request: &str, headers: &[&str], body: &str) -> Exchange {
        let proxy = self.proxy.as_ref().unwrap();
        let mut lines: Vec<String> =
            headers.iter().map(ToString::to_string).chain(self.headers.borrow().clone()).collect();
        if !lines.iter().any(|line| line.starts_with("host:")) {
            lines.push(format!("host: {proxy}"));
        }
        let head = lines.join("\r\n");
        let len = body.len();
        let text = format!("{request} HTTP/1.1\r\n{head}\r\nconnection: close\r\ncontent-length: {len}\r\n\r\n{body}");
        let mut socket = TcpStream::connect(proxy).unwrap();
        socket.write_all(text.as_bytes()).and_then(|()| socket.set_nonblocking(true)).unwrap();
        Exchange { socket, received: Vec::new(), is_over: false }
    }
}

impl Exchange {
    /// The head and the rest, once the head is whole.
    fn parts(&mut self) -> Option<(String, String)> {
        let read = self.socket.read_to_end(&mut self.received);
        self.is_over |= !read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        String::from_utf8_lossy(&self.received).split_once("\r\n\r\n").map(|(head, rest)| (head.into(), rest.into()))
    }

    #[track_caller]
    pub fn status(&mut self) -> u16 {
        eventually("a response", || self.parts()).0[9..12].parse().unwrap()
    }

    pub fn header(&mut self, name: &str) -> Option<String> {
        let (head, _) = eventually("a response", || self.parts());
        head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ").map(str::to_owned))
    }

    /// As much of the body as has come.
    pub fn so_far(&mut self) -> String {
        let (head, rest) = self.parts().unwrap_or_default();
        if !head.contains("transfer-encoding: chunked") {
            return rest;
        }
        let mut body = String::new();
        let mut rest = &rest[..];
        while let Some((size, after)) = rest.trim_start_matches("\r\n").split_once("\r\n") {
            let (chunk, after) = after.split_at(usize::from_str_radix(size, 16).unwrap().min(after.len()));
            (body, rest) = (body + chunk, after);
        }
        body
    }

    /// The body as JSON, once the connection has closed.
    #[track_caller]
    pub fn json(&mut self) -> Value {
        let body = self.body();
        serde_json::from_str(&body).unwrap_or_else(|_| panic!("not JSON: {body}"))
    }

    /// The body, once the connection has closed.
    #[track_caller]
    pub fn body(&mut self) -> String {
        eventually("the response to end", || {
            let body = self.so_far();
            self.is_over.then_some(body)
        })
    }
}

/// What the guard says that it did with an answer, or `passed`, with `!` if it is an error.
pub fn guard_outcome(answer: &Value) -> String {
    let action = answer["result"]["_meta"]["dev.indoubt/guard"]["action"].as_str().unwrap_or("passed");
    let is_error = answer["result"]["isError"] == true || answer["error"].is_object();
    format!("{action}{}", if is_error { "!" } else { "" })
}
