//! The text that tells the client's user what is in doubt.

use crate::engine::Call;
use crate::journal::{self, placeholder};
use crate::runtime::Recorder;
use crate::secrets::Scope;
use crate::secrets::mask::Reveal;
use crate::session::{Session, format_local_time};
use crate::tap::guard::request::GuardedRequest;
use crate::tap::reply;
use crate::util::text::{excerpt, truncate};

/// How many columns of the arguments, and of the reason, are shown.
const MAX_QUOTE_WIDTH: usize = 1_000;

/// Describes a `call` of the session `holder` that blocks a request.
///
/// The model wrote the arguments and the server wrote its error, so each is kept to one labelled line.
/// Claude Code shows only the first few lines, so the text has at most four.
pub fn describe(
    recorder: &Recorder,
    holder: &Session,
    call: &Call,
    request: &GuardedRequest<'_>,
) -> Result<String, journal::Error> {
    let quote = |text: &str| {
        let masked = recorder.sink.with_masker(|masker| masker.mask_text(text.as_bytes(), Scope::Content))?;
        Ok::<String, journal::Error>(truncate(&masked, MAX_QUOTE_WIDTH))
    };
    let (arguments, _) = holder.with_reveal(Reveal::Nothing, || holder.payloads().arguments(call))?;
    let sent_at = call.attempts.last().map_or(call.opened, |attempt| attempt.started).wall;
    let sent_at = format_local_time(sent_at, "%F %T");
    let (tool, peer) = (excerpt(&call.target.name), excerpt(&call.target.peer));
    let mut lines = vec![
        format!("indoubt: `{tool}` on `{peer}` may have run at {sent_at} (call {}).", call.id),
        format!("Arguments: {}", quote(&arguments)?),
    ];
    if !request.fingerprints.contains(&call.request) || placeholder::is_withheld(&arguments) {
        lines.push(format!("Arguments of the repeat: {}", quote(&request.arguments.to_string())?));
    }
    let still_open = if call.open_attempt().is_some() { "The server may still be working on it. " } else { "" };
    lines.push(format!("Why: {still_open}{}", quote(&reply::why(call))?));
    Ok(lines.join("\n"))
}
