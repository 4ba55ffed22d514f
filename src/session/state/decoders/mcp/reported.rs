//! Applies the outcome that an imported trace reports for a request, where it has no response to decode.

use crate::engine::{AbandonReason, CallEvent, Cause, Outcome};
use crate::journal::{ReportedOutcome, ReportedOutcomeKind as Kind};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::Decoder;
use crate::session::state::context::Context;

pub(super) fn apply(context: &mut Context<'_>, decoder: &mut Decoder, reported: &ReportedOutcome) {
    // An answer may still follow after the caller has left.
    let is_final = !matches!(reported.how, Kind::Lost | Kind::TimedOut | Kind::Quit | Kind::Noted);
    for attempt in decoder.reported(reported, is_final) {
        apply_to_attempt(context, attempt, reported);
    }
}

fn apply_to_attempt(context: &mut Context<'_>, AttemptRef { call, attempt }: AttemptRef, reported: &ReportedOutcome) {
    let cause = || Cause::permanent(reported.text.as_str());
    let outcome = match reported.how {
        Kind::Success => Outcome::Success,
        Kind::Failure => Outcome::Failure(cause()),
        Kind::Unclear => Outcome::Unclear(cause()),
        Kind::Lost => Outcome::Lost(cause()),
        Kind::Refused => Outcome::Refused(cause()),
        Kind::NotSent => Outcome::NotSent(cause()),
        Kind::Uncaptured => {
            // The doubt is ours and not the caller's, so an equal request is no retry.
            context.retries.remove_candidate(context.calls, call);
            Outcome::Unclear(cause())
        }
        Kind::TimedOut | Kind::Quit | Kind::Noted => {
            if reported.how != Kind::Noted {
                let why = if reported.how == Kind::Quit { AbandonReason::Quit } else { AbandonReason::Timeout };
                context.emit(call, CallEvent::Abandoned { attempt, why });
            }
            if !reported.text.is_empty() {
                context.emit(call, CallEvent::Noted(reported.text.clone()));
            }
            return;
        }
    };
    context.emit(call, CallEvent::Concluded { attempt, outcome, answer: None });
}
