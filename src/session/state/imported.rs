//! The part of the fold that takes another tool's word for what became of a request.

use super::{Link, SessionState};
use crate::engine::{AbandonReason, CallEvent, Cause, Outcome};
use crate::journal::{ReportedOutcome, ReportedOutcomeKind};
use crate::protocol::jsonrpc::AttemptRef;

impl SessionState {
    pub(super) fn hear_fate(&mut self, link: &mut Link, fate: &ReportedOutcome) {
        // An answer may still follow the caller's leaving.
        let is_final = !matches!(
            fate.how,
            ReportedOutcomeKind::Lost
                | ReportedOutcomeKind::TimedOut
                | ReportedOutcomeKind::Quit
                | ReportedOutcomeKind::Noted
        );
        for AttemptRef { call, attempt } in link.decoder.reported(fate, is_final) {
            let cause = || Cause::permanent(fate.text.as_str());
            let outcome = match fate.how {
                ReportedOutcomeKind::Success => Outcome::Success,
                ReportedOutcomeKind::Failure => Outcome::Failure(cause()),
                ReportedOutcomeKind::Unclear => Outcome::Unclear(cause()),
                ReportedOutcomeKind::Lost => Outcome::Lost(cause()),
                ReportedOutcomeKind::Refused => Outcome::Refused(cause()),
                ReportedOutcomeKind::NotSent => Outcome::NotSent(cause()),
                ReportedOutcomeKind::Uncaptured => {
                    // The doubt is ours and not the caller's, so an equal request is no retry.
                    self.withdraw(call);
                    Outcome::Unclear(cause())
                }
                ReportedOutcomeKind::TimedOut | ReportedOutcomeKind::Quit | ReportedOutcomeKind::Noted => {
                    if fate.how != ReportedOutcomeKind::Noted {
                        let why = if fate.how == ReportedOutcomeKind::Quit {
                            AbandonReason::Quit
                        } else {
                            AbandonReason::Timeout
                        };
                        self.tell(call, CallEvent::Abandoned { attempt, why });
                    }
                    if !fate.text.is_empty() {
                        self.tell(call, CallEvent::Noted(fate.text.clone()));
                    }
                    continue;
                }
            };
            self.tell(call, CallEvent::Concluded { attempt, outcome, answer: None });
        }
    }
}
