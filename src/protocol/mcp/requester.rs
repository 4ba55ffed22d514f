//! The id and the progress token by which a guard's client knows its request. The server sees others.

use std::sync::{Mutex, PoisonError};

use serde_json::Value;

use super::{Id, ParsedRequest};
use crate::protocol::jsonrpc::Message;
use crate::protocol::wire_message::WireMessage;

/// Shared with the threads of a stdio tap, which pass progress on without waiting for the runtime.
#[derive(Debug)]
pub struct Requester {
    pub id: Id,
    pub token: Option<Id>,
    /// Progress up to this figure is not passed on.
    progress_floor: Mutex<Option<f64>>,
}

impl Requester {
    pub fn of(request: &str) -> Requester {
        let messages = Message::parse(request);
        Requester {
            id: messages.first().and_then(|message| message.id).map_or_else(Id::null, Id::of),
            token: messages.first().and_then(|message| ParsedRequest::new(message).progress_token()).map(Id::of),
            progress_floor: Mutex::default(),
        }
    }

    /// Progress has to increase, so the server's must not fall behind a figure that the guard has reported.
    pub fn skip_progress_up_to(&self, progress: f64) {
        let mut floor = self.progress_floor.lock().unwrap_or_else(PoisonError::into_inner);
        *floor = Some(floor.map_or(progress, |floor| floor.max(progress)));
    }

    /// The client has cancelled the request, and would take more progress for an error of the server's.
    pub fn stop_progress(&self) {
        self.skip_progress_up_to(f64::INFINITY);
    }

    /// A server's progress notification under the client's token, if the client is to get it.
    pub fn translate_progress(&self, notification: WireMessage) -> Option<WireMessage> {
        let token = self.token.as_ref()?;
        let floor = *self.progress_floor.lock().unwrap_or_else(PoisonError::into_inner);
        if floor.is_some_and(|floor| progress_in(&notification).is_none_or(|progress| progress <= floor)) {
            return None;
        }
        Some(notification.replace(&["params", "progressToken"], token.json(), |_| true))
    }
}

/// The figure that a progress notification reports.
pub fn progress_in(notification: &WireMessage) -> Option<f64> {
    let json = notification.json();
    let params: Value = Message::parse(&json).first()?.params_value().ok()?;
    params["progress"].as_f64()
}
