//! What it means for an open request when its client closes the input of a tap on stdio.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::BATCH_GAP;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HangUp {
    /// The client has gone, or is about to.
    #[default]
    Disconnect,
    /// The input ended right after its last line, and the output is still open. That is how a script pipes requests.
    EndOfScript,
}

impl HangUp {
    /// Whether the client still waits for the answer to a request that it sent this long before it hung up.
    pub fn still_awaits(self, request_age: Duration) -> bool {
        self == HangUp::EndOfScript && request_age < BATCH_GAP
    }

    pub fn is_disconnect(&self) -> bool {
        *self == HangUp::Disconnect
    }
}
