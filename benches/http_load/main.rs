//! Both ends of MCP over HTTP/1.1, at next to no cost, so that a benchmark measures the proxy between them.
//!
//! `http_load serve` prints its port. Its tool `echo` answers in JSON, and its tool `stream` with 500 events.
//! `http_load drive PORT TOOL CLIENTS CALLS` checks every answer, and prints one line of JSON.
//! It uses only the standard library, so `rustc -O` builds it. It trusts its input.

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Barrier;
use std::time::{Duration, Instant};

const EVENTS: usize = 500;
const WARM_UP_CALLS: usize = 5;
const REQUEST_HEADERS: &str = "content-type: application/json\r\naccept: application/json, text/event-stream\r\n\
    mcp-protocol-version: 2025-11-25\r\nmcp-session-id: 7f0c2a9e-4b1d-4e8a-9c35-d26b8f10a7e4";

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

fn main() -> Outcome<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve"] => listen(),
        ["drive", port, tool, clients, calls] => drive(port.parse()?, tool, clients.parse()?, calls.parse()?),
        _ => Err("usage: http_load serve | drive PORT TOOL CLIENTS CALLS".into()),
    }
}

fn listen() -> Outcome<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?.port());
    for socket in listener.incoming().flatten() {
        std::thread::spawn(move || serve(&socket));
    }
    Ok(())
}

fn serve(mut socket: &TcpStream) -> Outcome<()> {
    socket.set_nodelay(true)?;
    let mut input = BufReader::new(socket);
    loop {
        let request = read_body(&mut input)?;
        let id = request.split_once(r#""id":"#).and_then(|(_, rest)| rest.split(',').next()).ok_or("no id")?;
        let result = format_args!(r#"{{"content":[{{"type":"text","text":"call number {id}."}}]}}"#);
        let answer = format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#);
        if !request.contains(r#""name":"stream""#) {
            let headers = format!("content-type: application/json\r\ncontent-length: {}", answer.len());
            socket.write_all(format!("HTTP/1.1 200 OK\r\n{headers}\r\n\r\n{answer}").as_bytes())?;
            continue;
        }
        // mcpsnoop cuts some streams short if they begin at once.
        std::thread::sleep(Duration::from_millis(5));
        socket
            .write_all(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")?;
        let progress = |step| {
            let params = format!(r#"{{"progressToken":{id},"progress":{step},"total":{EVENTS}}}"#);
            format!(r#"{{"jsonrpc":"2.0","method":"notifications/progress","params":{params}}}"#)
        };
        // Each event has a chunk and a write of its own, as from a real server.
        for message in (1..EVENTS).map(progress).chain([answer]) {
            let event = format!("event: message\ndata: {message}\n\n");
            socket.write_all(format!("{:x}\r\n{event}\r\n", event.len()).as_bytes())?;
        }
        socket.write_all(b"0\r\n\r\n")?;
    }
}

/// Reads a request or a response, and returns its body.
fn read_body(input: &mut impl BufRead) -> Outcome<String> {
    let mut length = None;
    let mut line = String::new();
    while line != "\r\n" {
        line.clear();
        if input.read_line(&mut line)? == 0 {
            return Err("the connection closed".into());
        }
        line.make_ascii_lowercase();
        if let Some(value) = line.strip_prefix("content-length:") {
            length = Some(value.trim().parse()?);
        }
    }
    let mut body = String::new();
    if let Some(length) = length {
        input.take(length).read_to_string(&mut body)?;
        return Ok(body);
    }
    loop {
        line.clear();
        input.read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16)?;
        input.take(size).read_to_string(&mut body)?;
        input.read_line(&mut line)?;
        if size == 0 {
            return Ok(body);
        }
    }
}

/// Makes one call, and returns its round trip in µs.
fn call(input: &mut BufReader<TcpStream>, port: u16, tool: &str, id: usize) -> Outcome<f64> {
    let meta = if tool == "stream" { format!(r#","_meta":{{"progressToken":{id}}}"#) } else { String::new() };
    let params = format!(r#"{{"name":"{tool}","arguments":{{"message":"call number {id}"}}{meta}}}"#);
    let body = format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#);
    let head = format!("POST /mcp HTTP/1.1\r\nhost: 127.0.0.1:{port}\r\n{REQUEST_HEADERS}");
    let request = format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let began = Instant::now();
    input.get_mut().write_all(request.as_bytes())?;
    let answer = read_body(input)?;
    let trip = began.elapsed().as_secs_f64() * 1e6;
    let events = if tool == "stream" { EVENTS } else { 0 };
    if !answer.contains(&format!("call number {id}.")) || answer.matches("data: ").count() != events {
        return Err(format!("a wrong answer: {answer:.200}").into());
    }
    Ok(trip)
}

/// Each client makes `calls` calls on a connection of its own, one after another.
fn drive(port: u16, tool: &str, clients: usize, calls: usize) -> Outcome<()> {
    let warmed_up = Barrier::new(clients);
    let run = |client: usize| -> Outcome<(Instant, Vec<f64>)> {
        let mut ids = client * (WARM_UP_CALLS + calls)..;
        let mut warm_up = || -> Outcome<BufReader<TcpStream>> {
            let socket = TcpStream::connect(("127.0.0.1", port))?;
            socket.set_nodelay(true)?;
            let mut input = BufReader::with_capacity(1 << 16, socket);
            for id in ids.by_ref().take(WARM_UP_CALLS) {
                call(&mut input, port, tool, id)?;
            }
            Ok(input)
        };
        // A client that has failed must not leave the others waiting.
        let input = warm_up();
        warmed_up.wait();
        let (mut input, began) = (input?, Instant::now());
        Ok((began, ids.take(calls).map(|id| call(&mut input, port, tool, id)).collect::<Outcome<_>>()?))
    };
    let runs: Vec<(Instant, Vec<f64>)> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..clients).map(|client| scope.spawn(move || run(client))).collect();
        threads.into_iter().map(|thread| thread.join().map_err(|_| "a client panicked")?).collect::<Outcome<_>>()
    })?;
    let elapsed = runs.iter().map(|(began, _)| began.elapsed()).max().ok_or("no clients")?;
    let mut trips: Vec<f64> = runs.into_iter().flat_map(|(_, trips)| trips).collect();
    trips.sort_by(f64::total_cmp);
    let per_second = trips.len() as f64 / elapsed.as_secs_f64();
    println!(r#"{{"per_second":{per_second:.0},"median_us":{:.1}}}"#, trips[trips.len() / 2]);
    Ok(())
}
