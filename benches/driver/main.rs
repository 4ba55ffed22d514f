//! An MCP client on stdio that costs next to nothing, so that a benchmark measures what it talks through.
//!
//! `driver [--large | --equal] CALLS IN_FLIGHT PAUSE_MS COMMAND...` calls the tool `echo`, checks every answer, and prints
//! one line of JSON. `--large` makes arguments of 2 KB and results of 50 KB, and `--equal` makes every call the same.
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

/// As a JSON string has it. Prose and code bring escapes, a URL and names that a search for secrets has to look at.
const PARAGRAPH: &str = concat!(
    r#"The order was packed on Monday, and the courier collects it before noon. Its author left a note for the café.\n"#,
    r#"See https://example.com/orders?page=2 for the rest, which the warehouse sorts by the date of their arrival.\n"#,
    r#"fn total(items: &[Item]) -> u64 {\n    let key = \"price\";\n    items.iter().map(|item| item.get(key)).sum()\n}\n"#,
    r#"Nothing else has changed since the last report, and the next one is due at the end of the month.\n"#,
);
const LARGE_ARGUMENT_BYTES: usize = 2_000;
/// How many times a large result repeats its argument.
const LARGE_RESULT_COPIES: usize = 25;

type Failure = Box<dyn Error>;

struct Client<W: Write, R> {
    to: BufWriter<W>,
    from: BufReader<R>,
    /// When each call was sent, by its id.
    sent: Vec<Instant>,
    /// The arguments after the message.
    more_arguments: String,
    are_equal: bool,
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
                let (number, more) = (self.number_of(id), &self.more_arguments);
                let params =
                    format_args!(r#"{{"name":"echo","arguments":{{"message":"call number {number}"{more}}}}}"#);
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
            let id = number(r#""id":"#).filter(|id| number("call number ") == Some(self.number_of(*id)));
            let sent = id.and_then(|id| self.sent.get(id)).ok_or_else(|| format!("a wrong answer: {line:?}"))?;
            trips.push(sent.elapsed().as_secs_f64() * 1e6);
            std::thread::sleep(pause);
        }
        Ok(trips)
    }

    fn number_of(&self, id: usize) -> usize {
        if self.are_equal { 0 } else { id }
    }
}

/// The CPU time of a process's threads in µs, without its children. A thread that has ended is not counted.
fn cpu_us(pid: u32) -> Result<f64, Failure> {
    let mut nanoseconds = 0;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task"))? {
        let Ok(figures) = std::fs::read_to_string(thread?.path().join("schedstat")) else { continue };
        nanoseconds += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
    }
    Ok(nanoseconds as f64 / 1e3)
}

fn median(trips: &[f64]) -> f64 {
    percentile(trips, 50)
}

fn percentile(trips: &[f64], percent: usize) -> f64 {
    let mut sorted = trips.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() * percent / 100).copied().unwrap_or_default()
}

/// One of the memory figures that Linux keeps for a process.
fn kib(pid: u32, field: &str) -> Result<u64, Failure> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field)).ok_or_else(|| format!("no {field}"))?;
    Ok(line.trim().trim_end_matches(" kB").parse()?)
}

fn main() -> Result<(), Failure> {
    let mut arguments = std::env::args().skip(1).peekable();
    let mut has_flag = |flag: &str| arguments.next_if(|argument| argument == flag).is_some();
    let (is_large, are_equal) = (has_flag("--large"), has_flag("--equal"));
    let arguments: Vec<String> = arguments.collect();
    let [calls, in_flight, pause, program, options @ ..] = &arguments[..] else {
        return Err("usage: driver [--large | --equal] CALLS IN_FLIGHT PAUSE_MS COMMAND...".into());
    };
    let (calls, in_flight): (usize, usize) = (calls.parse()?, in_flight.parse()?);
    let pause = Duration::from_millis(pause.parse()?);
    let mut child = Command::new(program).args(options).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let (to, from) = child.stdin.take().zip(child.stdout.take()).ok_or("no pipes")?;
    let text = PARAGRAPH.repeat(LARGE_ARGUMENT_BYTES.div_ceil(PARAGRAPH.len()));
    let more_arguments =
        if is_large { format!(r#","text":"{text}","copies":{LARGE_RESULT_COPIES}"#) } else { String::new() };
    let (to, from) = (BufWriter::new(to), BufReader::with_capacity(1 << 16, from));
    let mut client = Client { to, from, sent: Vec::new(), more_arguments, are_equal };
    writeln!(client.to, "{GREETING}")?;
    client.to.flush()?;
    for _ in 0..2 {
        client.from.read_line(&mut String::new())?;
    }
    client.run(WARM_UP_CALLS, 1, Duration::ZERO)?;

    let cpu_before = cpu_us(child.id())?;
    let began = Instant::now();
    let mut trips = client.run(calls / 10, in_flight, pause)?;
    let early_kib = kib(child.id(), "VmHWM:")?;
    trips.append(&mut client.run(calls - calls / 10, in_flight, pause)?);
    let per_second = calls as f64 / began.elapsed().as_secs_f64();
    let cpu = (cpu_us(child.id())? - cpu_before) / calls as f64;
    let peak_kib = kib(child.id(), "VmHWM:")?;
    let private_kib = kib(child.id(), "RssAnon:")?;
    drop(client);
    child.wait()?;

    let (early, late) = (median(&trips[..calls / 10]), median(&trips[calls - calls / 10..]));
    let (median, p99) = (median(&trips), percentile(&trips, 99));
    let times = format!(r#""median_us":{median:.1},"p99_us":{p99:.1},"early_us":{early:.1},"late_us":{late:.1}"#);
    let memory = format!(r#""early_kib":{early_kib},"peak_kib":{peak_kib},"private_kib":{private_kib}"#);
    println!(r#"{{"per_second":{per_second:.0},"cpu_us":{cpu:.2},{times},{memory}}}"#);
    Ok(())
}
