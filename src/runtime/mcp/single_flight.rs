//! Shares one run of a future among concurrent callers.

use std::cell::RefCell;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use tokio::task::spawn_local;

use crate::engine::Cause;
use crate::journal;
use crate::runtime::error::CauseResult;

/// Work that any number of calls may be waiting for, and that goes on if they all leave.
pub struct SingleFlight<T>(RefCell<Option<Shared<LocalBoxFuture<'static, CauseResult<T>>>>>);

impl<T> Default for SingleFlight<T> {
    fn default() -> SingleFlight<T> {
        SingleFlight(RefCell::default())
    }
}

impl<T: Clone + 'static> SingleFlight<T> {
    /// Waits for the run that is under way, or else starts `work`.
    pub fn join(
        &self,
        work: impl Future<Output = Result<CauseResult<T>, journal::Error>> + 'static,
    ) -> Shared<LocalBoxFuture<'static, CauseResult<T>>> {
        let mut slot = self.0.borrow_mut();
        slot.take_if(|running| running.peek().is_some());
        let start = || {
            let work = work.map(|done| done.unwrap_or_else(|error| Err(Cause::permanent(error.to_string()))));
            let shared = work.boxed_local().shared();
            spawn_local(shared.clone());
            shared
        };
        slot.get_or_insert_with(start).clone()
    }
}
