//! Names the session of a file that gives no name of its own.
//!
//! The ids and keys of a session's calls derive from its name, and a file's calls keep their ids in every release.
//! So the text that is hashed here must never change, even if the records do.

use super::lenient_json::quote;
use crate::engine::{Digest, Time};
use crate::journal::{Observed, ReportedRequest};
use crate::protocol::mcp;
use crate::util::json;

/// Derives a name from the start of the session, its first peer and the JSON of its first event.
pub fn derive(format: &str, started: Time, first_peer: Option<&Digest>, first_event: Option<&[u8]>) -> String {
    #[derive(serde::Deserialize)]
    struct ObservedEvent<'a> {
        #[serde(borrow)]
        observed: Observed<'a>,
    }
    let hashed_text = first_event.map(|event| match serde_json::from_slice::<ObservedEvent<'_>>(event) {
        Ok(event) => hashed_text_of(&event.observed),
        Err(_) => String::from_utf8_lossy(event).into_owned(),
    });
    format!("{format}-{:.8}", String::from(json::digest_of(&(started.0, first_peer, hashed_text))))
}

/// The text that format 1 had for an observed call.
fn hashed_text_of(call: &Observed<'_>) -> String {
    let reported = ReportedRequest { gaps: call.gaps, is_read: call.is_read };
    format!(
        r#"{{"send":{{"link":{},"reported":{},"json":{{"jsonrpc":"2.0","id":{},"method":{},"params":{}}}}}}}"#,
        call.link.0,
        serde_json::to_string(&reported).unwrap_or_default(),
        call.id,
        quote(&call.method),
        mcp::observed::parameters(call),
    )
}
