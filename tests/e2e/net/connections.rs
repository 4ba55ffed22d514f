//! Connections are reused, and a server that ends one as it pleases leaves no write in doubt.

use std::io::{self, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::network::{listen, read_request};
use crate::support::{Client, Generation, Home, guard_outcome};

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    KeepsAlive,
    /// Each connection's idle timer ends just as its second request arrives.
    ClosesOnReuse,
    OneConnectionAtATime,
    /// It runs the order `lost`, and closes that connection.
    LosesAReply,
}

/// An MCP server with keep-alive. `get` is a read, `put` says that it writes, and `other` says nothing.
struct Shop {
    habit: Habit,
    connections: AtomicUsize,
    /// The order of each call that ran.
    orders: Mutex<Vec<String>>,
    worker: Mutex<()>,
}

impl Shop {
    fn start(habit: Habit) -> (Arc<Shop>, String) {
        let shop = Arc::new(Shop { habit, connections: 0.into(), orders: Mutex::default(), worker: Mutex::default() });
        let serving = shop.clone();
        let address = listen(move |socket| serving.serve(socket).map(|()| 0));
        (shop, format!("http://{address}/mcp"))
    }

    fn serve(&self, mut socket: TcpStream) -> io::Result<()> {
        self.connections.fetch_add(1, SeqCst);
        let _worker = (self.habit == Habit::OneConnectionAtATime).then(|| self.worker.lock().unwrap());
        let mut is_used = false;
        loop {
            let request = read_request(&mut socket)?;
            if std::mem::replace(&mut is_used, true) && self.habit == Habit::ClosesOnReuse {
                return Ok(());
            }
            let message = serde_json::from_str(request.split_once("\r\n\r\n").unwrap().1).unwrap_or_default();
            let (status, body) = self.answer(&message);
            if self.habit == Habit::LosesAReply && message["params"]["arguments"]["order"] == "lost" {
                return Ok(());
            }
            let headers = format!("content-type: application/json\r\ncontent-length: {}", body.len());
            socket.write_all(format!("HTTP/1.1 {status} Shop\r\n{headers}\r\n\r\n{body}").as_bytes())?;
        }
    }

    fn answer(&self, message: &Value) -> (u16, String) {
        let tool = |name: &str, hints: Value| json!({"name": name, "inputSchema": {}, "annotations": hints});
        let result = match message["method"].as_str() {
            None => return (405, String::new()),
            Some(_) if message["id"].is_null() => return (202, String::new()),
            Some("initialize") => json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}),
            Some("tools/list") => json!({"tools": [
                tool("get", json!({"readOnlyHint": true})),
                tool("put", json!({"readOnlyHint": false})),
                tool("other", json!({})),
            ]}),
            Some("tools/call") => {
                self.orders.lock().unwrap().push(message["params"]["arguments"]["order"].as_str().unwrap().into());
                json!({"content": []})
            }
            Some(_) => return (400, String::new()),
        };
        (200, json!({"jsonrpc": "2.0", "id": message["id"], "result": result}).to_string())
    }

    fn orders(&self) -> Vec<String> {
        self.orders.lock().unwrap().clone()
    }
}

/// A plain tap and a guard, each on a port and as a bridge.
const TAPS: [(bool, &str); 4] = [(false, ""), (false, "--guard"), (true, ""), (true, "--guard")];

fn greeted(home: &Home, url: &str, (is_bridge, options): (bool, &str)) -> Client {
    let client = if is_bridge {
        Client::on_stdio(home, Generation::Legacy, &format!("{options} --to {url}"))
    } else {
        Client::towards(home, url, Generation::Legacy, options, "")
    };
    client.greet();
    client
}

#[test]
fn reads_share_connections() {
    const CALLS: usize = 60;
    for tap in TAPS {
        let (shop, url) = Shop::start(Habit::KeepsAlive);
        let home = Home::empty();
        let client = greeted(&home, &url, tap);
        for order in 0..CALLS {
            assert_eq!(guard_outcome(&client.call("get", &order.to_string())), "passed");
        }
        assert!(shop.connections.load(SeqCst) < CALLS / 2, "{tap:?}");
    }
}

#[test]
fn no_tap_loses_a_write_to_a_closing_connection_or_waits_behind_an_idle_one() {
    for habit in [Habit::ClosesOnReuse, Habit::OneConnectionAtATime] {
        for tap in TAPS {
            let (shop, url) = Shop::start(habit);
            let home = Home::empty();
            let client = greeted(&home, &url, tap);
            // Only a plain tap on a port takes a chance with a tool that says nothing.
            let tools = ["put", if tap == TAPS[0] { "put" } else { "other" }, "put"];
            for (tool, order) in tools.into_iter().zip(["A", "B", "C"]) {
                assert_eq!(guard_outcome(&client.call(tool, order)), "passed", "{tap:?}");
            }
            assert_eq!(shop.orders(), ["A", "B", "C"]);
            assert_eq!(home.verdicts(""), ["done 1"; 3]);
        }
    }
}

#[test]
fn a_call_does_not_lose_its_write_to_a_closing_connection_or_wait_behind_an_idle_one() {
    for habit in [Habit::ClosesOnReuse, Habit::OneConnectionAtATime] {
        let (shop, url) = Shop::start(habit);
        let home = Home::empty();
        home.configure(&format!("[peers.shop]\nurl = '{url}'\nrevision = '2025-11-25'"));
        home.run("call shop other order=A").ends("done 1");
        assert_eq!(shop.orders(), ["A"]);
    }
}

#[test]
fn a_tool_call_is_not_sent_again_when_a_reused_connection_breaks() {
    for tool in ["get", "other", "put"] {
        let (shop, url) = Shop::start(Habit::LosesAReply);
        let home = Home::empty();
        let client = greeted(&home, &url, TAPS[0]);
        client.call(tool, "A");
        assert_eq!(client.exchange(client.begin(tool, "lost")).body(), "");
        client.call(tool, "B");
        assert_eq!(shop.orders(), ["A", "lost", "B"]);
    }
}
