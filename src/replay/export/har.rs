//! Calls as an HTTP archive, HAR 1.2: one JSON-RPC exchange for each attempt that left.
//!
//! The exchanges are composed from the calls, so that stdio has them too.

use std::io::Write;

use serde_json::{Value, json};

use super::{Error, Mask, Payloads, masked, write_item};
use crate::config::Version;
use crate::engine::{Attempt, Call, CallKind, Flag, Outcome};
use crate::journal;
use crate::protocol::mcp;
use crate::session::query::http_status;
use crate::session::{Answer, Session, timestamp};
use crate::util::progress;

const JSON: &str = "application/json";
/// An import reads these statuses as proof that a request did not run.
const REFUSAL_STATUSES: [u16; 6] = [401, 403, 405, 406, 413, 415];

pub(super) fn write(session: &Session, calls: &[&Call], mask: &Mask, to: &mut impl Write) -> Result<(), Error> {
    let creator = json!({"name": "indoubt", "version": env!("CARGO_PKG_VERSION")});
    write!(to, r#"{{"log":{{"version":"1.2","creator":{creator},"entries":["#)?;
    let mut id = 0;
    // A request to an LLM is not JSON-RPC.
    for call in progress::track("Exporting calls", calls).filter(|call| call.kind() != CallKind::Turn) {
        let payloads = Payloads::read(session, call, mask)?;
        let statuses = match session.state.call_index(call.id) {
            Some(index) if call.attempts.iter().any(|attempt| !attempt.succeeded()) => {
                http_status::of_attempts(session, index)?
            }
            _ => Vec::new(),
        };
        for (index, attempt) in call.attempts.iter().enumerate() {
            if matches!(attempt.result(), Some(Outcome::NotSent(_))) {
                continue;
            }
            id += 1;
            let status = statuses.get(index).copied().flatten();
            write_item(to, id == 1, &entry(session, call, &payloads, index, status, id)?.to_string())?;
        }
    }
    Ok(writeln!(to, "\n]}}}}")?)
}

fn entry(
    session: &Session,
    call: &Call,
    payloads: &Payloads<'_>,
    index: usize,
    recorded_status: Option<u16>,
    id: u64,
) -> Result<Value, Error> {
    let attempt = &call.attempts[index];
    let dialect = session.state.call_index(call.id).and_then(|index| session.state.dialect(index));
    let is_v0_3 = dialect.is_some_and(|dialect| dialect.version == Version::V0_3);
    let header = |name: &str, value: &str| json!({"name": name, "value": value});
    let mut headers = vec![header("Content-Type", JSON)];
    if let Some(key) = call.sent_key() {
        headers.push(header("Idempotency-Key", key.as_str()));
    }
    let request = format!(r#"{{"jsonrpc":"2.0","id":{id},{}}}"#, request(call, payloads, is_v0_3));

    // The result of a task that failed, or was never seen to complete, would read back as a success.
    let is_misleading = |answer: &Answer| {
        let is_plain = matches!(answer, Answer::Result(_) if answer.parse_bounded().is_none_or(|result| result["isError"] != true));
        is_plain && !call.is_send() && !call.tasks().is_empty() && !attempt.succeeded()
    };
    let response = answer(session, call, payloads, attempt)?.filter(|answer| !is_misleading(answer)).map(|answer| {
        let field = match &answer {
            Answer::Error(error) => format!(r#""error":{error}"#),
            Answer::Result(result) if call.is_send() && !is_v0_3 => {
                let kind = if call.tasks().is_empty() { "message" } else { "task" };
                format!(r#""result":{{"{kind}":{result}}}"#)
            }
            Answer::Result(result) => format!(r#""result":{result}"#),
        };
        format!(r#"{{"jsonrpc":"2.0","id":{id},{field}}}"#)
    });
    let faults = call.faults().iter().filter(|fault| fault.attempt() == Some(index));
    let faults: String = faults.map(|fault| format!("; {}", fault.clause())).collect();
    let outcome = payloads.masking.text(&(attempt.describe_outcome() + &faults));
    let status = if response.is_some() { 200 } else { status_without_body(attempt, recorded_status).unwrap_or(0) };
    let text = response.unwrap_or_default();
    let response_headers = Vec::from_iter((status == 200).then(|| header("Content-Type", JSON)));
    let ended = attempt.answered_at().or(attempt.end().map(|(at, _)| at)).unwrap_or(session.now());
    let took_ms = ended.since(attempt.started.steady).as_micros() as f64 / 1_000.0;
    Ok(json!({
        "startedDateTime": format!("{:.3}", timestamp(attempt.started.wall)),
        "time": took_ms,
        "request": {
            "method": "POST", "url": url(session, call, payloads), "httpVersion": "HTTP/1.1", "cookies": [],
            "headers": headers, "queryString": [], "postData": {"mimeType": JSON, "text": request},
            "headersSize": -1, "bodySize": request.len(),
        },
        "response": {
            "status": status, "statusText": if status == 200 { "OK" } else { "" }, "httpVersion": "HTTP/1.1",
            "cookies": [], "headers": response_headers, "content": {"size": text.len(), "mimeType": JSON, "text": text},
            "redirectURL": "", "headersSize": -1, "bodySize": text.len(),
        },
        "cache": {},
        "timings": {"send": 0, "wait": took_ms, "receive": 0},
        "comment": outcome,
        "_indoubt": {
            "call": call.id, "peer": payloads.masking.text(&call.target.peer), "key": call.key, "state": call.state(),
            "left_ms": attempt.abandoned.map(|(at, _)| at.since(attempt.started.steady).as_millis() as u64),
            "gaps": call.gaps, "runs": call.runs(), "flags": call.flags().collect::<Vec<Flag>>(), "end": attempt.end().map(|(_, end)| end),
        },
    }))
}

/// The recorded status of an attempt that has no answer, unless that status would read back as another outcome.
fn status_without_body(attempt: &Attempt, recorded: Option<u16>) -> Option<u16> {
    let status = recorded?;
    let is_faithful = match attempt.result()? {
        Outcome::Lost(_) if attempt.abandoned.is_some() => false,
        // HTTP 200 without a body reads back as an answer that the caller got and the archive lacks.
        outcome if status == 200 => matches!(outcome, Outcome::Unclear(_)),
        _ => attempt.never_ran() || !REFUSAL_STATUSES.contains(&status),
    };
    is_faithful.then_some(status)
}

/// A request's method and parameters, as fields of an object.
fn request(call: &Call, payloads: &Payloads<'_>, is_v0_3: bool) -> String {
    let method = &*call.target.method;
    let name = json!(payloads.masking.text(&call.target.name));
    let arguments = &payloads.arguments;
    if call.is_send() {
        let method = if is_v0_3 { "message/send" } else { "SendMessage" };
        return format!(r#""method":"{method}","params":{{"message":{arguments}}}"#);
    }
    let meta =
        call.sent_key().map(|key| format!(r#","_meta":{}"#, json!({"dev.indoubt/key": key}))).unwrap_or_default();
    let params = if mcp::has_own_arguments(method) {
        format!(r#""name":{name},"arguments":{arguments}"#)
    } else {
        format!(r#""uri":{name}"#)
    };
    format!(r#""method":{},"params":{{{params}{meta}}}"#, json!(method))
}

/// The peer's answer to one attempt. A task is given as it last stood.
fn answer(
    session: &Session,
    call: &Call,
    payloads: &Payloads<'_>,
    attempt: &Attempt,
) -> Result<Option<Answer>, journal::Error> {
    let is_task = attempt.result() == Some(&Outcome::Accepted);
    let Some(reply) = attempt.answer.filter(|reply| !is_task && Some(*reply) != call.answer()) else {
        return Ok(if is_task || attempt.answer.is_some() { payloads.answer.clone() } else { None });
    };
    let answer = session.payloads().reply(reply)?;
    Ok(answer.map(|answer| masked(&answer, &payloads.masking)))
}

/// A peer on stdio gets a host that can never exist.
fn url(session: &Session, call: &Call, payloads: &Payloads<'_>) -> String {
    let recorded = session.state.peer(call.target.identity).and_then(|peer| peer.record.url.as_deref());
    recorded.map(|url| payloads.masking.text(url)).unwrap_or_else(|| {
        let name = payloads.masking.text(&call.target.peer);
        format!("http://{:.63}.invalid/", name.replace(|ch: char| !ch.is_ascii_alphanumeric(), "-"))
    })
}
