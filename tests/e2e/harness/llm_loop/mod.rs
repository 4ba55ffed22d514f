//! The model loop, against scripted servers of both APIs.

mod debugging;
mod doubts;
mod limits;
mod tools;
mod wire;

use serde_json::Value;

use crate::support::{Run, Server, ToolCall, Transport};

const CHARGE_A: ToolCall<'_> = ("shop__charge", r#"{"order": "A"}"#);
const CHARGE_B: ToolCall<'_> = ("shop__charge", r#"{"order": "B"}"#);
const LOOKUP_A: ToolCall<'_> = ("shop__lookup", r#"{"order": "A"}"#);

/// A shop that makes its first charge, and loses the answer.
fn losing_first_reply() -> Server {
    Server::on(
        Transport::Http,
        "charge",
        |turn| if turn.nth == 1 { turn.commit().hang_up() } else { turn.handle_normally() },
    )
}

/// The lines of one `type` that `--json` printed.
fn lines(run: &Run, kind: &str) -> Vec<Value> {
    run.rows().into_iter().filter(|row| row["type"] == kind).collect()
}

/// The last line, which sums the conversation up.
#[track_caller]
fn end(run: &Run) -> Value {
    run.rows().pop().filter(|row| row["type"] == "end").unwrap()
}

/// Checks that there are as many texts as parts, and that each holds its part.
#[track_caller]
fn assert_each_contains(texts: &[String], parts: &[&str]) {
    let holds = texts.len() == parts.len() && texts.iter().zip(parts).all(|(text, part)| text.contains(part));
    assert!(holds, "{texts:#?} do not hold {parts:#?}");
}
