//! Reads a conversation with a model from the recording.

use super::{Answer, Session};
use crate::call::Call;
use crate::journal;

impl Session {
    pub(super) fn turn_answer(&self, _turn: &Call) -> Result<Option<Answer>, journal::Error> {
        Ok(None)
    }
}
