//! Sends one turn to a model.

use std::time::Duration;

use super::Job;
use crate::journal;

impl Job {
    pub(super) async fn prepare_turn(&self) -> Result<(), journal::Error> {
        self.halted().await
    }

    pub(super) async fn send_turn(&self, _budget: Option<Duration>) -> Result<(), journal::Error> {
        self.halted().await
    }
}
