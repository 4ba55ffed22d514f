//! An MCP server that lives in the test's own process, and follows the test's script.
//!
//! Over stdio, the binary starts a shell script that joins its three streams to named pipes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::spawn;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::eventually;
use super::turn::{Pipes, Sink, Turn};

const BRIDGE: &str = r#"
pipe="${0%/*}/$$"
mkfifo "$pipe.in" "$pipe.out" "$pipe.err"
echo $$ >"${0%/*}/listener"
exec 3<&0
cat <&3 >"$pipe.in" 2>/dev/null &
feeder=$!
cat "$pipe.err" >&2 &
cat "$pipe.out"
kill $feeder 2>/dev/null
wait 2>/dev/null
"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Stdio,
    Http,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Generation {
    Legacy,
    Modern,
}

impl Transport {
    pub const BOTH: [Transport; 2] = [Transport::Stdio, Transport::Http];
    pub const IN_EACH_GENERATION: [(Transport, Generation); 4] = [
        (Transport::Stdio, Generation::Legacy),
        (Transport::Stdio, Generation::Modern),
        (Transport::Http, Generation::Legacy),
        (Transport::Http, Generation::Modern),
    ];
}

/// A message as it reached the server.
#[derive(Clone, Debug, Default)]
pub struct Arrival {
    pub text: String,
    pub json: Value,
    /// The HTTP method and target, such as `POST /mcp`.
    pub request_line: String,
    pub headers: BTreeMap<String, String>,
}

impl Arrival {
    /// The tool that it calls, or else its JSON-RPC method, or else its HTTP method.
    pub fn name(&self) -> &str {
        let verb = self.request_line.split(' ').next();
        self.json["params"]["name"].as_str().or(self.json["method"].as_str()).or(verb).unwrap_or_default()
    }

    pub fn arguments(&self) -> &Value {
        &self.json["params"]["arguments"]
    }
}

pub(super) struct State {
    pub generation: Generation,
    pub arrivals: Mutex<Vec<Arrival>>,
    /// The arguments of each write that took effect.
    pub effects: Mutex<Vec<Value>>,
    pub is_released: AtomicBool,
    pub is_over: AtomicBool,
    script: Box<dyn Fn(&Turn) + Send + Sync>,
}

enum Listener {
    Pipe(TempDir, File),
    Port(u16),
}

pub struct Server {
    state: Arc<State>,
    listener: Listener,
}

impl Server {
    /// Gives every message to `script`, each on a thread of its own.
    pub fn scripted(
        transport: Transport,
        generation: Generation,
        script: impl Fn(&Turn) + Send + Sync + 'static,
    ) -> Server {
        let state = Arc::new(State {
            generation,
            arrivals: Mutex::default(),
            effects: Mutex::default(),
            is_released: false.into(),
            is_over: false.into(),
            script: Box::new(script),
        });
        let listener = match transport {
            Transport::Stdio => listen_on_pipe(state.clone()),
            Transport::Http => listen_on_port(state.clone()),
        };
        Server { state, listener }
    }

    /// A server of the older generation that does nothing wrong.
    pub fn standard(transport: Transport) -> Server {
        Server::scripted(transport, Generation::Legacy, Turn::handle_normally)
    }

    /// A server of the older generation that gives only the messages of this name to `script`.
    pub fn on(transport: Transport, name: &'static str, script: impl Fn(&Turn) + Send + Sync + 'static) -> Server {
        Server::of(transport, Generation::Legacy, name, script)
    }

    /// The same, in either generation.
    pub fn of(
        transport: Transport,
        generation: Generation,
        name: &'static str,
        script: impl Fn(&Turn) + Send + Sync + 'static,
    ) -> Server {
        Server::scripted(
            transport,
            generation,
            move |turn| if turn.name() == name { script(turn) } else { turn.handle_normally() },
        )
    }

    pub fn generation(&self) -> Generation {
        self.state.generation
    }

    /// Its URL, or the command that starts it.
    pub fn target(&self) -> String {
        match &self.listener {
            Listener::Pipe(directory, _) => format!("sh '{}/shop.sh'", directory.path().display()),
            Listener::Port(port) => format!("http://127.0.0.1:{port}/mcp"),
        }
    }

    /// The lines of a peer's table that say how to reach it.
    pub fn address(&self) -> String {
        match &self.listener {
            Listener::Pipe(directory, _) => {
                format!("command = 'sh'\nargs = ['{}/shop.sh']", directory.path().display())
            }
            Listener::Port(_) => format!("url = '{}'", self.target()),
        }
    }

    pub fn arrivals(&self) -> Vec<Arrival> {
        self.state.arrivals.lock().unwrap().clone()
    }

    pub fn got(&self, name: &str) -> Vec<Arrival> {
        self.state.arrivals.lock().unwrap().iter().filter(|arrival| arrival.name() == name).cloned().collect()
    }

    /// Waits for the first message of this name.
    #[track_caller]
    pub fn awaits(&self, name: &str) -> Arrival {
        eventually(name, || self.got(name).into_iter().next())
    }

    /// How many writes took effect.
    pub fn ran(&self) -> usize {
        self.state.effects.lock().unwrap().len()
    }

    /// How many calls of `charge` arrived, and how many writes took effect.
    pub fn charges(&self) -> (usize, usize) {
        (self.got("charge").len(), self.ran())
    }

    /// Lets every script that is in [`Turn::pause`] go on.
    pub fn release(&self) {
        self.state.is_released.store(true, SeqCst);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.release();
        self.state.is_over.store(true, SeqCst);
        // One last connection wakes the listener thread, so that it ends.
        match &mut self.listener {
            Listener::Pipe(_, fifo) => _ = fifo.write_all(b"\n"),
            Listener::Port(port) => _ = TcpStream::connect(("127.0.0.1", *port)),
        }
    }
}

impl State {
    fn record_arrival(self: &Arc<State>, mut arrival: Arrival, sink: Sink) -> Turn {
        arrival.json = serde_json::from_str(&arrival.text).unwrap_or_default();
        let mut arrivals = self.arrivals.lock().unwrap();
        arrivals.push(arrival.clone());
        let nth = arrivals.iter().filter(|earlier| earlier.name() == arrival.name()).count();
        Turn { arrival, nth, state: self.clone(), sink }
    }
}

fn listen_on_pipe(state: Arc<State>) -> Listener {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_owned();
    fs::write(path.join("shop.sh"), BRIDGE).unwrap();
    assert!(Command::new("mkfifo").arg(path.join("listener")).status().unwrap().success());
    // Open at both ends, a pipe neither blocks here nor ends when one of its writers does.
    let fifo = File::options().read(true).write(true).open(path.join("listener")).unwrap();
    let process_ids = BufReader::new(fifo.try_clone().unwrap()).lines();
    spawn(move || {
        for id in process_ids.map_while(Result::ok).take_while(|_| !state.is_over.load(SeqCst)) {
            let state = state.clone();
            let stem = path.join(id);
            spawn(move || serve_pipes(&state, &stem));
        }
    });
    Listener::Pipe(directory, fifo)
}

fn serve_pipes(state: &Arc<State>, stem: &Path) -> std::io::Result<()> {
    let input = BufReader::new(File::open(stem.with_extension("in"))?);
    let open = |end: &str| File::options().write(true).open(stem.with_extension(end));
    let pipes = Arc::new(Mutex::new(Some(Pipes { stdout: open("out")?, stderr: open("err")? })));
    // The pipes close, and so the process exits, when its input and its last script have ended.
    for text in input.lines() {
        let turn = state.record_arrival(Arrival { text: text?, ..Arrival::default() }, Sink::Pipes(pipes.clone()));
        spawn(move || (turn.state.script)(&turn));
    }
    Ok(())
}

fn listen_on_port(state: Arc<State>) -> Listener {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    spawn(move || {
        for socket in listener.incoming().flatten().take_while(|_| !state.is_over.load(SeqCst)) {
            let state = state.clone();
            spawn(move || serve_socket(&state, &socket));
        }
    });
    Listener::Port(port)
}

fn serve_socket(state: &Arc<State>, socket: &TcpStream) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let mut input = BufReader::new(socket);
    let mut head = input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let Some(request_line) = head.next() else { return Ok(()) };
    let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
    let headers: BTreeMap<String, String> = head.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |len| len.parse().unwrap())];
    input.read_exact(&mut body)?;
    let arrival = Arrival { text: String::from_utf8(body).unwrap(), json: json!(null), request_line, headers };
    (state.script)(&state.record_arrival(arrival, Sink::Socket(socket.try_clone()?)));
    // A script that has not hung up leaves the connection open and silent.
    input.read_to_end(&mut Vec::new()).map(drop)
}
