//! Wakes those who wait for one call only when that call changes.
//!
//! If every record woke them all, the work of a group would grow with the square of the calls in flight.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use tokio::sync::Notify;

use crate::engine::CallIndex;
use crate::session::Session;

#[derive(Default)]
pub(super) struct CallWaiters(RefCell<HashMap<CallIndex, Rc<Notify>>>);

impl CallWaiters {
    pub async fn changed(&self, call: CallIndex) {
        let notify = self.0.borrow_mut().entry(call).or_default().clone();
        notify.notified().await;
    }

    /// Wakes the waiters of the calls that have changed since the session had so many records.
    pub fn wake_changed(&self, session: &Session, records: usize) {
        let mut waiters = self.0.borrow_mut();
        if waiters.is_empty() {
            return;
        }
        for call in session.state.calls_changed_since(records) {
            if let Some(notify) = waiters.remove(&call) {
                notify.notify_waiters();
            }
        }
    }

    pub fn wake_all(&self) {
        for notify in self.0.take().values() {
            notify.notify_waiters();
        }
    }
}
