//! Reads the identities under which a call was sent from the heads of its HTTP requests.

use crate::engine::{Call, RecordRef};
use crate::journal::{self, Event, HttpRequest, Identity};
use crate::secrets::redact;
use crate::session::Session;

/// The heads of a call's HTTP requests, up to that of its last attempt.
pub fn request_heads(session: &Session, call: &Call) -> Result<Vec<HttpRequest>, journal::Error> {
    let mut heads = Vec::new();
    let is_process = session.state.peer(call.target.identity).is_some_and(|peer| !peer.record.command.is_empty());
    if is_process {
        return Ok(heads);
    }
    let sent = session.state.call_index(call.id).zip(call.attempts.last());
    let Some((index, last)) = sent else { return Ok(heads) };
    for row in session.rows().about(index).take_while(|row| *row < session.rows().count()) {
        let (at, head) = session.rows().read(RecordRef(row as u32), |record| {
            (
                session.state.moment(record.t).steady,
                if let Event::Send(frame) = record.event { frame.http } else { None },
            )
        })?;
        let is_last = at > last.started.steady || (at == last.started.steady && head.is_some());
        heads.extend(head.map(|head| *head));
        if is_last {
            break;
        }
    }
    Ok(heads)
}

/// Each identity that a call's attempts carried, the latest last.
pub fn identities(session: &Session, call: &Call) -> Result<Vec<Identity>, journal::Error> {
    Ok(identities_in(&request_heads(session, call)?))
}

/// A call's identities and its session header, as labelled lines for a person. Their text is not escaped.
pub fn identity_lines(session: &Session, call: &Call) -> Result<Vec<(&'static str, String)>, journal::Error> {
    let heads = request_heads(session, call)?;
    let mut lines = Vec::new();
    for identity in identities_in(&heads) {
        lines.push(("identity", identity.summary()));
        let Identity { issuer, audience, actors, .. } = identity;
        if !actors.is_empty() {
            lines.push(("acting", actors.join(", for ")));
        }
        if !audience.is_empty() {
            lines.push(("audience", audience.join(", ")));
        }
        lines.extend(issuer.map(|issuer| ("issuer", issuer)));
    }
    let session = heads.iter().flat_map(|head| &head.headers).find(|(_, value)| redact::is_own_session(value));
    lines.extend(session.map(|(name, value)| ("header", format!("{name}: {value}"))));
    Ok(lines)
}

fn identities_in(heads: &[HttpRequest]) -> Vec<Identity> {
    let mut identities: Vec<Identity> = heads.iter().filter_map(|head| head.identity.clone()).collect();
    identities.dedup();
    identities
}
