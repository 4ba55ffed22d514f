//! The requests that a guard challenged or blocked, and that belong to no call.

use crate::engine::{Moment, RecordRef};
use crate::journal::RefusalRecord;

/// A request that was not sent, because of an earlier call that may be in another session.
#[derive(Clone, Copy, Debug)]
pub struct RefusedRequest {
    /// The `ask` record that holds the request.
    pub frame: RecordRef,
    pub at: Moment,
    pub refusal: RefusalRecord,
}

#[derive(Default)]
pub(super) struct Refusals {
    pub requests: Vec<RefusedRequest>,
    /// The refusal whose request is in the next `ask` record.
    pub announced: Option<RefusalRecord>,
}

impl Refusals {
    pub fn add_frame(&mut self, frame: RecordRef, at: Moment) {
        self.requests.extend(self.announced.take().map(|refusal| RefusedRequest { frame, at, refusal }));
    }
}
