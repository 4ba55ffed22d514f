//! An MCP server on stdio that costs next to nothing, so that a benchmark measures its client.
//!
//! It has one tool, `echo`, and speaks 2026-07-28 as well as the handshake revisions. It uses only the
//! standard library, so `rustc -O` builds it. It trusts its input: values are found, and never validated.

use std::io::{self, BufRead, BufReader, BufWriter, Write};

const BUFFER_BYTES: usize = 1 << 16;
const DISCOVERY: &str = r#""supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}"#;
const GREETING: &str = r#""capabilities":{"tools":{}},"serverInfo":{"name":"echo","version":"1.0.0"}"#;
const TOOLS: &str = concat!(
    r#""tools":[{"name":"echo","description":"Returns its message.","inputSchema":"#,
    r#"{"type":"object","properties":{"message":{"type":"string"}},"required":["message"]}}]"#,
);
const COMPLETE: &str = r#","resultType":"complete""#;
const CACHEABLE: &str = r#","resultType":"complete","ttlMs":3600000,"cacheScope":"public""#;

fn main() -> io::Result<()> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin().lock());
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let mut server = Server { is_modern: true };
    let mut line = String::new();
    while input.read_line(&mut line)? > 0 {
        server.answer(&line, &mut output)?;
        line.clear();
        // Answers to pipelined requests share one write, and none waits while the next read could block.
        if !input.buffer().contains(&b'\n') {
            output.flush()?;
        }
    }
    output.flush()
}

struct Server {
    /// True until the client sends `initialize`.
    is_modern: bool,
}

impl Server {
    fn answer(&mut self, request: &str, output: &mut impl Write) -> io::Result<()> {
        let [Some(id), Some(method), params] = members(request, ["id", "method", "params"]) else { return Ok(()) };
        let params = params.unwrap_or_default();
        let (complete, cacheable) = if self.is_modern { (COMPLETE, CACHEABLE) } else { ("", "") };
        write!(output, r#"{{"jsonrpc":"2.0","id":{id},"#)?;
        match method.trim_matches('"') {
            "tools/call" => match message(params) {
                Some((message, text, copies)) => {
                    write!(output, r#""result":{{"content":[{{"type":"text","text":{message}}}"#)?;
                    for _ in 0..copies {
                        write!(output, r#",{{"type":"text","text":{text}}}"#)?;
                    }
                    write!(output, "]{complete}}}")
                }
                None => write!(output, r#""error":{{"code":-32602,"message":"Call echo with a message"}}"#),
            },
            "tools/list" => write!(output, r#""result":{{{TOOLS}{cacheable}}}"#),
            "server/discover" => write!(output, r#""result":{{{DISCOVERY}{CACHEABLE}}}"#),
            "initialize" => {
                self.is_modern = false;
                let [offer] = members(params, ["protocolVersion"]);
                let version = offer.filter(|offer| *offer < r#""2026"#).unwrap_or(r#""2025-11-25""#);
                write!(output, r#""result":{{"protocolVersion":{version},{GREETING}}}"#)
            }
            "ping" if !self.is_modern => write!(output, r#""result":{{}}"#),
            _ => write!(output, r#""error":{{"code":-32601,"message":"Method not found"}}"#),
        }?;
        output.write_all(b"}\n")
    }
}

/// The message in a call of `echo`, and a text with how many copies of it follow the message. Both are JSON strings.
fn message(params: &str) -> Option<(&str, &str, usize)> {
    let [Some(r#""echo""#), Some(arguments)] = members(params, ["name", "arguments"]) else { return None };
    let [message, text, copies] = members(arguments, ["message", "text", "copies"]);
    let copies = text.and(copies).and_then(|copies| copies.parse().ok()).unwrap_or(0);
    Some((message.filter(|message| message.starts_with('"'))?, text.unwrap_or_default(), copies))
}

/// The JSON text of the named fields of an object, found in one pass.
fn members<'a, const N: usize>(object: &'a str, names: [&str; N]) -> [Option<&'a str>; N] {
    let mut found = [None; N];
    let mut depth = 0;
    let mut start = 0;
    let mut slot = None;
    let mut bytes = object.bytes().enumerate();
    while let Some((at, byte)) = bytes.next() {
        match byte {
            b'"' => {
                while let Some((_, byte)) = bytes.next().filter(|&(_, byte)| byte != b'"') {
                    if byte == b'\\' {
                        bytes.next();
                    }
                }
            }
            b'{' if depth == 0 => (depth, start) = (1, at + 1),
            b':' if depth == 1 => {
                let name = object[start..at].trim_ascii().trim_matches('"');
                (slot, start) = (names.iter().position(|wanted| *wanted == name), at + 1);
            }
            b',' | b'}' if depth == 1 => {
                if let Some(slot) = slot.take() {
                    found[slot] = Some(object[start..at].trim_ascii());
                }
                start = at + 1;
            }
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
    }
    found
}
