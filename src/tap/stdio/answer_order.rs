//! Keeps a server's notifications behind a guarded answer that came before them.
//!
//! The relay's thread writes a notification at once, while an answer goes by way of the runtime.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

/// How long a notification waits. The guard may hold an answer for longer, as when it verifies a doubt.
const MAX_WAIT: Duration = Duration::from_millis(250);

/// Stands for an answer on its way to the client, until it is dropped.
pub struct AnswerInTransit {
    _sender: Sender<()>,
}

#[derive(Default)]
pub struct AnswerOrder(Option<(Sender<()>, Receiver<()>)>);

impl AnswerOrder {
    pub fn begin_answer(&mut self) -> AnswerInTransit {
        AnswerInTransit { _sender: self.0.get_or_insert_with(channel).0.clone() }
    }

    /// Waits until the answers so far have been written.
    pub fn wait_for_answers(&mut self) {
        if let Some((sender, receiver)) = self.0.take() {
            drop(sender);
            _ = receiver.recv_timeout(MAX_WAIT);
        }
    }
}
