//! What a call's story needs from the recording besides its answer: who sent it, what to do about a doubt,
//! and the requests that may have been its retries.

use crate::engine::State;
use crate::journal;
use crate::replay::side_by_side::LinkedStories;
use crate::session::{CallRef, Timeline, VerifySuggestion, identity_lines, verify_suggestion};

#[derive(Default)]
pub struct CallContext {
    /// The identity that the call was sent with, as labels and unsanitized text.
    pub identity: Vec<(&'static str, String)>,
    /// The command, path or task of a coding agent's own tool, with a label for it.
    pub subject: Option<(&'static str, String)>,
    pub suggestion: Option<VerifySuggestion>,
    pub lacks_arguments: bool,
    pub linked: LinkedStories,
}

impl CallContext {
    pub fn of(timeline: &Timeline, call_ref: CallRef) -> Result<CallContext, journal::Error> {
        let (session, call) = timeline.get(call_ref);
        Ok(CallContext {
            identity: identity_lines(session, call)?,
            subject: session.payloads().subject(call)?,
            suggestion: if call.state() == State::InDoubt { verify_suggestion(session, call) } else { None },
            lacks_arguments: session.withheld().lacks_arguments(call)?,
            linked: LinkedStories::of(timeline, call_ref, &|_, arguments| arguments),
        })
    }
}
