//! Reads the HTTP status that each attempt of a call was answered with.

use std::collections::HashMap;

use crate::engine::{CallIndex, RecordRef};
use crate::journal::{self, Event};
use crate::session::Session;

/// The status of the response to each attempt's request, by the attempt's index. An attempt has none if it was not
/// sent on HTTP, got no response, or was copied from another session.
pub fn of_attempts(session: &Session, call: CallIndex) -> Result<Vec<Option<u16>>, journal::Error> {
    let attempts = &session.calls()[call].attempts;
    let rows = session.rows();
    let span = rows.span(call);
    let mut statuses = vec![None; attempts.len()];
    // The attempt of each exchange that has had no response yet.
    let mut awaited = HashMap::new();
    let mut next_attempt = 0;
    for row in span.clone() {
        if awaited.is_empty() && next_attempt == attempts.len() {
            break;
        }
        // A frame that holds a batch is attributed only to the last call in it.
        let is_own = row == span.start || rows.call_at(row) == Some(call);
        if !is_own && awaited.is_empty() {
            continue;
        }
        rows.read(RecordRef(row as u32), |record| match record.event {
            Event::Send(frame) if is_own => {
                let sent_at = session.state.moment(record.t).steady;
                let begun = (next_attempt..attempts.len()).find(|attempt| attempts[*attempt].started.steady == sent_at);
                let Some(attempt) = begun else { return };
                next_attempt = attempt + 1;
                awaited.extend(frame.exchange.map(|exchange| ((frame.link, exchange), attempt)));
            }
            Event::Observed(_) if is_own => next_attempt = attempts.len().min(next_attempt + 1),
            Event::Response(response) => {
                if let Some(attempt) = awaited.remove(&(response.link, response.exchange)) {
                    statuses[attempt] = Some(response.status);
                }
            }
            Event::End(end) => _ = awaited.remove(&(end.link, end.exchange)),
            _ => {}
        })?;
    }
    Ok(statuses)
}
