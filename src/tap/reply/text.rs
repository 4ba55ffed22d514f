//! What the guard says about a call. An LLM reads these texts, so each says what to do next, and names no command.

use crate::engine::guard::OnDoubt;
use crate::engine::{Call, State, TaskId, VerifyVerdict};
use crate::journal;
use crate::secrets::mask::{self, Reveal};
use crate::session::{Answer, Session};
use crate::util::commands;
use crate::util::text::size;

/// How much of a lookup's result is quoted as evidence.
const MAX_EVIDENCE_BYTES: usize = 4 << 10;
/// How much of a call's own answer is quoted in a challenge.
const MAX_OUTCOME_BYTES: usize = 16 << 10;

pub const HANDED_OVER: &str =
    "This request repeats one whose answer you did not get. This is that answer, and the tool was not run again.";
pub const MAY_HAVE_RUN_TWICE: &str =
    "This call was sent again after an earlier attempt that may have run. It may have run more than once.";
pub const RESENT_AND_RAN_ONCE: &str = "This call was sent again after an earlier attempt, and it ran only once.";
pub const EDITED: &str = "The operator changed this call before approving it.";
pub const RAN_DESPITE_ERROR: &str =
    "The call ran and succeeded, so do not send it again. It is marked as an error only so that you see this note.";

/// Why a call is in its state, in words that are fit for an LLM.
pub fn why(call: &Call) -> String {
    commands::for_model(&call.explain_idle())
}

/// The sentences that quote how a call ended. Call this within [`Session::with_reveal`], revealing everything.
pub fn outcome(session: &Session, call: &Call) -> Result<String, journal::Error> {
    let is_only_verified = call.idle_state() == State::Done && !call.attempts.iter().any(|attempt| attempt.succeeded());
    Ok(match quote_answer(session, call, MAX_OUTCOME_BYTES)? {
        Some(answer) if !is_only_verified => format!(" Its outcome was:\n{answer}\n"),
        _ => format!(" {}{}\n", why(call), evidence(session, call)?),
    })
}

pub fn unknown(call: &Call, on_doubt: OnDoubt) -> String {
    let advice = if on_doubt == OnDoubt::Challenge {
        "Check with a read whether it took effect. If it did not, or if it does no harm to run twice, send it again."
            .into()
    } else {
        format!(
            "Check with a read whether it took effect, and do not get round this with other arguments or tools. \
             Tell the user that call {} is in doubt, since only the user can settle it. \
             Until then an equal call gets this same answer.",
            call.id
        )
    };
    format!(
        "indoubt: The outcome of this call is unknown, and it was not sent again, because it may have run. {} {advice}",
        why(call)
    )
}

/// Whether only a placeholder is left of an answer, which a client must never be given in its place.
pub fn is_withheld(answer: &Answer) -> bool {
    journal::placeholder::is_withheld(answer.json())
}

pub fn withheld(call: &Call) -> String {
    let status = match call.idle_state() {
        State::Done => "This call ran, and was not sent again. Do not repeat it.".into(),
        _ => format!("This call was sent, and was not sent again. {}", why(call)),
    };
    format!("indoubt: {status} Its answer cannot be handed over, because the user's rules did not let it be kept.")
}

pub fn not_run(call: &Call) -> String {
    format!("indoubt: This call did not run. {}", why(call))
}

pub fn failed(call: &Call) -> String {
    format!("indoubt: This call failed. {}", why(call))
}

pub fn verified(session: &Session, call: &Call) -> Result<String, journal::Error> {
    let evidence = evidence(session, call)?;
    let has_error = call.attempts.last().is_some_and(|last| last.answered_at().is_some());
    let despite = if has_error { "it was answered with an error" } else { "its answer was lost" };
    Ok(format!("indoubt: This call ran, though {despite}. Do not send it again. {}{evidence}", why(call)))
}

pub fn already_ran(session: &Session, call: &Call) -> Result<String, journal::Error> {
    let outcome = outcome(session, call)?;
    Ok(format!(
        "indoubt: An equal call already ran, so this one was not sent.{outcome}\
         If you mean to run it once more, send it again."
    ))
}

pub fn already_accepted(task: &TaskId) -> String {
    format!(
        "indoubt: An equal call was already accepted, as task {task}, and may have run, so this one was not sent. \
         Check whether it took effect. If you mean to run it once more, send it again."
    )
}

fn evidence(session: &Session, call: &Call) -> Result<String, journal::Error> {
    let found =
        call.verifications().iter().rfind(|verification| matches!(verification.verdict, VerifyVerdict::Found { .. }));
    let Some(lookup) = found.and_then(|verification| session.call(verification.run.by?)) else {
        return Ok(String::new());
    };
    let seen = quote_answer(session, lookup, MAX_EVIDENCE_BYTES)?;
    Ok(seen.map(|seen| format!(" The evidence:\n{seen}")).unwrap_or_default())
}

/// The start of a call's answer as text, unless there is none or it was withheld.
fn quote_answer(session: &Session, call: &Call, max_bytes: usize) -> Result<Option<String>, journal::Error> {
    let read = || {
        let answer = session.payloads().answer(call)?.filter(|answer| !is_withheld(answer));
        Ok(answer.map(|answer| mask::describe_ours(&answer.readable())))
    };
    let whole: Option<String> = read()?;
    if whole.as_ref().is_none_or(|text| text.len() <= max_bytes) {
        return Ok(whole);
    }
    // The quotation is recorded, and masking would not find a secret that the cut runs through.
    let masked: Result<Option<String>, journal::Error> = session.with_reveal(Reveal::MarkedMasks, read);
    Ok(masked?.map(|text| match text.split_at(text.floor_char_boundary(max_bytes)) {
        (head, "") => head.to_owned(),
        (head, rest) => format!("{head}\n[indoubt: {} left out here]", size(rest.len() as u64)),
    }))
}
