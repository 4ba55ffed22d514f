//! Applies the outcome that an imported trace reports for a request, where it has no response to decode.

use crate::engine::{AbandonReason, CallEvent, Cause, MessageRef, Outcome};
use crate::journal::{ReportedOutcome, ReportedOutcomeKind as Kind};
use crate::protocol::error_text;
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::Decoder;
use crate::session::state::context::Context;

pub(super) fn apply(context: &mut Context<'_>, decoder: &mut Decoder, reported: &ReportedOutcome) {
    // The importers that wrote these records took most lost replies for failures.
    let is_lost_reply = reported.how == Kind::Failure && error_text::classify(&reported.text).is_lost_reply();
    let how = if is_lost_reply { Kind::Unclear } else { reported.how };
    for attempt in decoder.reported(reported, is_final(how)) {
        apply_to_attempt(context, attempt, how, &reported.text, None);
    }
}

/// Whether nothing can follow an outcome. An answer may still come after the caller has left.
pub(super) fn is_final(how: Kind) -> bool {
    !matches!(how, Kind::Lost | Kind::TimedOut | Kind::Quit | Kind::Noted | Kind::Backgrounded)
}

pub(super) fn apply_to_attempt(
    context: &mut Context<'_>,
    attempt: AttemptRef,
    how: Kind,
    text: &str,
    answer: Option<MessageRef>,
) {
    let AttemptRef { call, attempt } = attempt;
    let earlier = context.calls[call].attempts[..attempt].iter().rposition(|earlier| !earlier.never_ran());
    let cause = || Cause::permanent(text);
    let outcome = match how {
        Kind::Success => Outcome::Success,
        Kind::Failure => Outcome::Failure(cause()),
        Kind::Unclear => Outcome::Unclear(cause()),
        Kind::Lost => Outcome::Lost(cause()),
        Kind::Refused => Outcome::Refused(cause()),
        Kind::NotSent => Outcome::NotSent(cause()),
        Kind::RanOnce | Kind::AlreadyRan if let Some(attempt) = earlier => {
            context.emit(call, CallEvent::Concluded { attempt, outcome: Outcome::Success, answer });
            Outcome::NotSent(cause())
        }
        Kind::RanOnce => Outcome::Success,
        Kind::StillUnknown if earlier.is_none() => Outcome::Unclear(cause()),
        Kind::AlreadyRan | Kind::StillUnknown => Outcome::NotSent(cause()),
        Kind::Uncaptured => {
            // The doubt is ours and not the caller's, so an equal request is no retry.
            context.retries.remove_candidate(context.calls, call);
            context.calls[call].gaps.answer = true;
            Outcome::Unclear(cause())
        }
        Kind::TimedOut | Kind::Quit | Kind::Noted | Kind::Backgrounded => {
            if how == Kind::Backgrounded {
                context.emit(call, CallEvent::Backgrounded { attempt });
            } else if how != Kind::Noted {
                let why = if how == Kind::Quit { AbandonReason::Quit } else { AbandonReason::Timeout };
                context.emit(call, CallEvent::Abandoned { attempt, why });
            }
            if !text.is_empty() {
                context.emit(call, CallEvent::Noted(text.to_owned()));
            }
            return;
        }
    };
    context.emit(call, CallEvent::Concluded { attempt, outcome, answer });
}
