//! One-line summaries of arguments and records, cached so that a frame reads nothing twice.

use std::collections::HashMap;

use crate::engine::{Call, RecordRef};
use crate::protocol::mcp::READ;
use crate::session::{CallRef, Direction, Session, WireLine, wire_line};
use crate::util::text::size;

/// How many one-line summaries are remembered: several screens' worth.
const MAX_CACHED: usize = 2_048;

/// A record larger than this is read only after the selection has stayed on it for a moment.
pub const LARGE_BYTES: usize = 1 << 20;

/// Shown in place of a hashed payload, whose hash tells a person nothing.
pub const WITHHELD: &str = "(withheld)";

#[derive(Default)]
pub struct Summaries {
    /// By session and record.
    arguments: HashMap<(u32, u32), String>,
    /// By session and row. `None` marks a record that can no longer be read.
    records: HashMap<(usize, usize), Option<WireLine>>,
}

impl Summaries {
    pub fn arguments(&mut self, session: &Session, call_ref: CallRef) -> &str {
        if self.arguments.len() > MAX_CACHED {
            self.arguments.clear();
        }
        let call = &session.calls()[call_ref.call];
        self.arguments.entry((call_ref.session, call.arguments.0)).or_insert_with(|| {
            // The name of a read is already its URI.
            if &*call.target.method == READ {
                return String::new();
            }
            let bytes = session.rows().size_of(call.arguments);
            if bytes > LARGE_BYTES { format!("({})", size(bytes as u64)) } else { argument_summary(session, call) }
        })
    }

    pub fn record(&mut self, session: &Session, number: usize, row: usize) -> Option<&WireLine> {
        if self.records.len() > MAX_CACHED {
            self.records.clear();
        }
        let read = || large_line(session, row).or_else(|| wire_line(session, row).ok());
        self.records.entry((number, row)).or_insert_with(read).as_ref()
    }
}

/// A call's arguments on one line.
pub fn argument_summary(session: &Session, call: &Call) -> String {
    if session.withheld().lacks_arguments(call).unwrap_or(false) {
        WITHHELD.into()
    } else {
        session.payloads().argument_summary(call)
    }
}

/// The line for a record that is too large to read only because it has scrolled into view.
fn large_line(session: &Session, row: usize) -> Option<WireLine> {
    let record = RecordRef(row as u32);
    let bytes = session.rows().size_of(record);
    if bytes <= LARGE_BYTES {
        return None;
    }
    let is_answer_of =
        |call: &Call| call.attempts.iter().any(|attempt| attempt.answer.is_some_and(|answer| answer.0 == record));
    let index = session.rows().call_at(row);
    let (direction, label) = match index.map(|index| &session.calls()[index]) {
        Some(call) if is_answer_of(call) => (Direction::In, "answer"),
        Some(call) if call.arguments == record && call.engine_run.is_none() => (Direction::Out, &*call.target.method),
        _ => (Direction::Other, "record"),
    };
    let preview = format!("({}; open it to read it)", size(bytes as u64));
    Some(WireLine {
        wall: session.rows().time_of(row)?,
        direction,
        label: label.into(),
        is_failure: false,
        preview,
        call: index,
    })
}
