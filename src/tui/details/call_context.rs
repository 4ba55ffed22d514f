//! What a call's story needs from the recording besides its answer: who sent it,
//! and the requests that may have been its retries.

use crate::journal;
use crate::replay::side_by_side::LinkedStories;
use crate::session::{CallRef, Timeline, identity_lines};

#[derive(Default)]
pub struct CallContext {
    /// The identity that the call was sent with, as labels and unsanitized text.
    pub identity: Vec<(&'static str, String)>,
    /// The command, path or task of a coding agent's own tool, with a label for it.
    pub subject: Option<(&'static str, String)>,
    pub lacks_arguments: bool,
    pub linked: LinkedStories,
}

impl CallContext {
    pub fn of(timeline: &Timeline, call_ref: CallRef) -> Result<CallContext, journal::Error> {
        let (session, call) = timeline.get(call_ref);
        Ok(CallContext {
            identity: identity_lines(session, call)?,
            subject: session.payloads().subject(call)?,
            lacks_arguments: session.withheld().lacks_arguments(call)?,
            linked: LinkedStories::of(timeline, call_ref, &|_, arguments| arguments),
        })
    }
}
