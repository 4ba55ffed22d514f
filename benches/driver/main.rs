//! An MCP client on stdio that costs next to nothing, so that a benchmark measures what it talks through.
//!
//! `driver CALLS IN_FLIGHT PAUSE_MS COMMAND...` calls the tool `echo`, checks every answer, and prints one line of JSON.
//! It uses only the standard library, so `rustc -O` builds it.

use std::error::Error;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const WARM_UP_CALLS: usize = 200;
const GREETING: &str = concat!(
    r#"{"jsonrpc":"2.0","id":"hello","method":"initialize","params":{"protocolVersion":"2025-11-25","#,
    r#""capabilities":{},"clientInfo":{"name":"driver","version":"1"}}}"#,
    "\n",
    r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
    "\n",
    r#"{"jsonrpc":"2.0","id":"list","method":"tools/list","params":{}}"#,
);

type Failure = Box<dyn Error>;

struct Client<W: Write, R> {
    to: BufWriter<W>,
    from: BufReader<R>,
    /// When each call was sent, by its id.
    sent: Vec<Instant>,
}

impl<W: Write, R: std::io::Read> Client<W, R> {
    /// Makes `calls` calls with so many in flight and a `pause` after each answer. Returns the round trips in µs.
    fn run(&mut self, calls: usize, in_flight: usize, pause: Duration) -> Result<Vec<f64>, Failure> {
        let first = self.sent.len();
        let mut trips = Vec::with_capacity(calls);
        let mut line = String::new();
        while trips.len() < calls {
            while self.sent.len() - first < calls.min(trips.len() + in_flight) {
                let id = self.sent.len();
                let params = format_args!(r#"{{"name":"echo","arguments":{{"message":"call number {id}"}}}}"#);
                writeln!(self.to, r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{params}}}"#)?;
                self.sent.push(Instant::now());
            }
            // Requests share one write, and none waits while the next read could block.
            if !self.from.buffer().contains(&b'\n') {
                self.to.flush()?;
            }
            line.clear();
            self.from.read_line(&mut line)?;
            let number = |after: &str| line.split_once(after)?.1.split(['"', ',']).next()?.parse::<usize>().ok();
            let id = number(r#""id":"#).filter(|id| number("call number ") == Some(*id));
            let sent = id.and_then(|id| self.sent.get(id)).ok_or_else(|| format!("a wrong answer: {line:?}"))?;
            trips.push(sent.elapsed().as_secs_f64() * 1e6);
            std::thread::sleep(pause);
        }
        Ok(trips)
    }
}

/// One of the memory figures that Linux keeps for a process.
fn kib(pid: u32, field: &str) -> Result<u64, Failure> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).ok_or_else(|| format!("no {field}"))?;
    Ok(line.trim().trim_end_matches(" kB").parse()?)
}

fn main() -> Result<(), Failure> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [calls, in_flight, pause, program, options @ ..] = &arguments[..] else {
        return Err("usage: driver CALLS IN_FLIGHT PAUSE_MS COMMAND...".into());
    };
    let (calls, in_flight): (usize, usize) = (calls.parse()?, in_flight.parse()?);
    let pause = Duration::from_millis(pause.parse()?);
    let mut child = Command::new(program).args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (to, from) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
    let mut client = Client { to: BufWriter::new(to), from: BufReader::with_capacity(1 << 16, from), sent: Vec::new() };
    writeln!(client.to, "{GREETING}")?;
    client.to.flush()?;
    for _ in 0..2 {
        client.from.read_line(&mut String::new())?;
    }
    client.run(WARM_UP_CALLS, 1, Duration::ZERO)?;

    let began = Instant::now();
    let mut trips = client.run(calls / 10, in_flight, pause)?;
    let early_kib = kib(child.id(), "VmHWM:")?;
    trips.append(&mut client.run(calls - calls / 10, in_flight, pause)?);
    let per_second = calls as f64 / began.elapsed().as_secs_f64();
    let peak_kib = kib(child.id(), "VmHWM:")?;
    let private_kib = kib(child.id(), "RssAnon:")?;
    drop(client);
    child.wait()?;

    trips.sort_by(f64::total_cmp);
    let median = trips[calls / 2];
    let p99 = trips[calls * 99 / 100];
    let memory = format!(r#""early_kib":{early_kib},"peak_kib":{peak_kib},"private_kib":{private_kib}"#);
    println!(r#"{{"per_second":{per_second:.0},"median_us":{median:.1},"p99_us":{p99:.1},{memory}}}"#);
    Ok(())
}
