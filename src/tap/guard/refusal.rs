//! What a client is told of a request that is not sent and belongs to no call. An LLM reads these texts.

use crate::engine::guard::GuardResponse;
use crate::engine::retry::{Likeness, Match, PriorCall, Reason, Response, Status};
use crate::engine::{Call, CallId, Relation, State};
use crate::journal;
use crate::secrets::mask::Reveal;
use crate::session::Session;
use crate::tap::reply;

pub struct Refusal {
    pub response: GuardResponse,
    pub text: String,
    /// The call that it is about, if that is the caller's own.
    pub call: Option<CallId>,
    /// The earlier calls that it challenges the client about. A refusal that is no challenge has none.
    pub challenged: Vec<CallId>,
}

impl Refusal {
    pub fn new(response: GuardResponse, text: impl Into<String>) -> Refusal {
        Refusal { response, text: text.into(), call: None, challenged: Vec::new() }
    }
}

pub fn not_compared() -> Refusal {
    Refusal::new(
        GuardResponse::NotRun,
        "This call was not sent, because its time ran out before the guard could compare it with earlier calls. Send it again.",
    )
}

pub fn in_flight_elsewhere(call: CallId) -> Refusal {
    let refusal = Refusal::new(
        GuardResponse::Unknown,
        "An equal call is still under way in another tap, so this one was not sent, and its outcome is unknown. \
         Send it again later to get that outcome.",
    );
    Refusal { call: Some(call), ..refusal }
}

pub fn refused_credential() -> Refusal {
    Refusal::new(
        GuardResponse::NotRun,
        "This call was not sent, because the server does not accept its credential or its session.",
    )
}

/// The challenge or block of a request that matches a call in the session `holder`.
pub fn for_match(
    found: &Match,
    earlier: &PriorCall,
    holder: &Session,
    challenged: Vec<CallId>,
) -> Result<Refusal, journal::Error> {
    let refusal = match holder.call(earlier.id) {
        Some(call) if found.relation == Relation::Same => {
            Refusal { call: Some(call.id), ..about_own_call(found, earlier, holder, call)? }
        }
        _ => about_unknown_callers_call(found),
    };
    Ok(if found.response == Response::Challenge { Refusal { challenged, ..refusal } } else { refusal })
}

/// The refusal of a request that repeats a call about which its user was asked, unless that call did not run.
pub fn after_question(call: &Call) -> Option<Refusal> {
    let (response, outcome) = match call.idle_state() {
        State::NotRun => return None,
        State::Done => (GuardResponse::AlreadyRan, "already ran"),
        _ => (GuardResponse::Unknown, "may have run"),
    };
    let text = format!(
        "This call was not sent, because it repeats call {}, which {outcome}. {} Do not send it again.",
        call.id,
        reply::why(call)
    );
    Some(Refusal { call: Some(call.id), ..Refusal::new(response, text) })
}

/// The refusal of a retry, after the operator has made an equal call.
pub fn for_call_by_hand(retried: &PriorCall, by_hand: &PriorCall, relation: Relation, why: &str) -> Refusal {
    let (response, advice) = match (by_hand.status, retried.status) {
        (Status::Open, _) => (GuardResponse::Unknown, "Its outcome is not known yet."),
        (Status::InDoubt, _) => (GuardResponse::Unknown, "Do not send it again. Tell the user, who can settle it."),
        (_, Status::InDoubt) => (GuardResponse::AlreadyRan, "An earlier attempt of yours may have run too."),
        _ => (GuardResponse::AlreadyRan, "If you mean to run it once more, send it again."),
    };
    if relation != Relation::Same {
        let text = "This was not sent, because the operator has made an equal call, which may have run. \
                    Check with a read whether it took effect, and tell the user.";
        return Refusal::new(response, text);
    }
    let text =
        format!("This was not sent, because the operator has made the equal call {}. {why} {advice}", by_hand.id);
    Refusal { call: Some(by_hand.id), ..Refusal::new(response, text) }
}

fn about_own_call(
    found: &Match,
    earlier: &PriorCall,
    holder: &Session,
    call: &Call,
) -> Result<Refusal, journal::Error> {
    let id = call.id;
    let subject = if found.likeness == Likeness::Equal {
        format!("an equal call ({id})")
    } else {
        format!("a similar call ({id}, with {})", holder.payloads().argument_summary_for_model(call))
    };
    let why = reply::why(call);
    if found.response == Response::Block {
        let text = format!(
            "This call was not sent, because {subject} may have run. {why} Check with a read whether it took effect, \
             and do not get round this with other arguments or tools. Tell the user that call {id} is in doubt, since \
             only the user can settle it."
        );
        return Ok(Refusal::new(GuardResponse::Unknown, text));
    }
    if matches!(found.reason, Reason::InDoubt | Reason::Failed) || earlier.status == Status::Open {
        let text = format!(
            "This call was not sent, because {subject} may have run. {why} Check with a read whether it took effect. \
             If it did not, or if you mean this call as well, send this call again unchanged."
        );
        return Ok(Refusal::new(GuardResponse::Unknown, text));
    }
    let outcome = holder.with_reveal(Reveal::Everything, || reply::outcome(holder, call))?;
    let text = format!(
        "This call was not sent, because {subject} already ran.{outcome}If you mean this call as well, send it again unchanged."
    );
    Ok(Refusal::new(GuardResponse::AlreadyRan, text))
}

/// The text names nothing of the earlier call, which may be another user's.
fn about_unknown_callers_call(found: &Match) -> Refusal {
    let subject = if found.likeness == Likeness::Equal { "an equal call" } else { "a similar call" };
    let text = if found.response == Response::Block {
        format!(
            "This call was not sent, because {subject} may have run, and the guard could not confirm that both come \
             from the same caller. Do not send it again. Check with a read whether it took effect, and tell the user."
        )
    } else {
        format!(
            "This call was not sent, because {subject} may have run, and the guard cannot tell whether it was yours. \
             If it was, check with a read whether it took effect. If you mean this call, send it again."
        )
    };
    Refusal::new(GuardResponse::Unknown, text)
}
