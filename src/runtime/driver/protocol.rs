//! The interface through which the driver loop talks to a peer.

use std::time::Duration;

use super::CallDriver;
use crate::engine::decide::TaskOp;
use crate::engine::{StopReason, VerifyPurpose};
use crate::journal::Error;

/// Carries out the engine's commands for one call, in one protocol.
///
/// A method reports its outcome only by recording it, and the loop then asks the engine again. So each method must
/// record something or wait for something, or the loop would spin. It may send at most one attempt. An error means
/// that the recording has failed: a peer's failure is recorded, and is not returned.
pub(in crate::runtime) trait ProtocolDriver {
    /// The protocol-neutral state of the call.
    fn driver(&self) -> &CallDriver;

    /// Learns what the peer claims about the call, and completes its arguments.
    async fn prepare(&self) -> Result<(), Error>;

    /// Sends one attempt if the peer is connected, and otherwise only connects. Connecting takes time, after which the
    /// engine has to decide again.
    async fn send(&self, budget: Option<Duration>) -> Result<(), Error>;

    /// Looks once for the call's effect.
    async fn verify(&self, _purpose: VerifyPurpose, _budget: Option<Duration>) -> Result<(), Error> {
        self.stop_unsupported()
    }

    /// Refreshes, follows or cancels one of the call's tasks.
    async fn operate_on_task(&self, _task: usize, _op: TaskOp) -> Result<(), Error> {
        self.stop_unsupported()
    }

    /// Sends the operator's answer to one of the peer's questions.
    async fn reply(&self, _question: usize, _budget: Option<Duration>) -> Result<(), Error> {
        self.stop_unsupported()
    }

    /// Fetches the tool's definition again, after the peer refused a request that was built from it.
    async fn relist(&self) -> Result<(), Error> {
        self.stop_unsupported()
    }

    /// Runs after an attempt has been abandoned.
    fn after_abandon(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Runs once before a finished call stops, to fetch any part of its result that is missing.
    async fn before_finish(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Runs after the engine has stopped.
    fn after_stop(&self) -> Result<(), Error> {
        Ok(())
    }

    /// Stops the run on a command that the protocol has no request for.
    fn stop_unsupported(&self) -> Result<(), Error> {
        self.driver().record_stop(StopReason::Doubt)
    }
}
