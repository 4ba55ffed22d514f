//! Takes the messages about the runtime's own requests out of a stream that a client opened with a GET.

use std::rc::Rc;
use std::sync::Arc;

use crate::protocol::jsonrpc::Message;
use crate::protocol::wire_message::WireMessage;
use crate::runtime::{OwnIds, OwnMessage, OwnRequest};
use crate::tap::guard::Guard;

pub struct OwnMessages {
    pub ids: Arc<OwnIds>,
    pub guard: Option<Rc<Guard>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamOrigin {
    Opened,
    /// The client gave a `Last-Event-ID`, so the server replays what it missed, perhaps of a guarded write.
    Resumed,
}

impl OwnMessages {
    /// Returns the event as the client is to get it, if at all.
    pub fn filter(&self, event: &[u8], origin: StreamOrigin) -> Option<Vec<u8>> {
        let event = WireMessage::event(event);
        if self.ids.is_empty() {
            return Some(event.bytes);
        }
        let own = Message::parse(&event.json()).first().and_then(|message| self.ids.recognize(message));
        let event = match own {
            None => event,
            Some(OwnMessage::Progress(OwnRequest { call, requester })) => {
                self.guard.as_ref()?.requests.share_progress(call, requester.as_ref(), &event);
                requester?.translate_progress(event)?
            }
            Some(OwnMessage::Answer(OwnRequest { call, requester: Some(requester) }))
                if origin == StreamOrigin::Resumed && self.guard.as_ref()?.requests.record_replayed_answer(call) =>
            {
                self.ids.restore_id(event, &requester.id)
            }
            Some(OwnMessage::Answer(_)) => return None,
        };
        Some(event.bytes)
    }
}
