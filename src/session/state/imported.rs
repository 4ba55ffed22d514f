//! The part of the fold that takes another tool's word for what became of a request.

use super::{Fold, Link};
use crate::engine::{Cause, Fact, Leave, Outcome};
use crate::journal::{Fate, How};
use crate::protocol::jsonrpc::Ticket;

impl Fold {
    pub(super) fn hear_fate(&mut self, link: &mut Link, fate: &Fate) {
        // An answer may still follow the caller's leaving.
        let is_final = !matches!(fate.how, How::Lost | How::TimedOut | How::Quit | How::Noted);
        for Ticket { call, attempt } in link.decoder.reported(fate, is_final) {
            let cause = || Cause::lasting(fate.text.as_str());
            let outcome = match fate.how {
                How::Success => Outcome::Success,
                How::Failure => Outcome::Failure(cause()),
                How::Unclear => Outcome::Unclear(cause()),
                How::Lost => Outcome::Lost(cause()),
                How::Refused => Outcome::Refused(cause()),
                How::NotSent => Outcome::NotSent(cause()),
                How::Uncaptured => {
                    // The doubt is ours and not the caller's, so an equal request is no retry.
                    self.withdraw(call);
                    Outcome::Unclear(cause())
                }
                How::TimedOut | How::Quit | How::Noted => {
                    if fate.how != How::Noted {
                        let why = if fate.how == How::Quit { Leave::Quit } else { Leave::Timeout };
                        self.tell(call, Fact::Left { attempt, why });
                    }
                    if !fate.text.is_empty() {
                        self.tell(call, Fact::Noted(fate.text.clone()));
                    }
                    continue;
                }
            };
            self.tell(call, Fact::Concluded { attempt, outcome, answer: None });
        }
    }
}
