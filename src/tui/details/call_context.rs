//! What a call's story needs from the recording besides its answer: who sent it, and what to do about a doubt.

use crate::engine::{Call, State};
use crate::journal;
use crate::session::{Session, VerifySuggestion, identity_lines, verify_suggestion};

#[derive(Default)]
pub struct CallContext {
    /// The identity that the call was sent with, as labels and unsanitized text.
    pub identity: Vec<(&'static str, String)>,
    pub suggestion: Option<VerifySuggestion>,
    pub lacks_arguments: bool,
}

impl CallContext {
    pub fn of(session: &Session, call: &Call) -> Result<CallContext, journal::Error> {
        Ok(CallContext {
            identity: identity_lines(session, call)?,
            suggestion: if call.state() == State::InDoubt { verify_suggestion(session, call) } else { None },
            lacks_arguments: session.withheld().lacks_arguments(call)?,
        })
    }
}
