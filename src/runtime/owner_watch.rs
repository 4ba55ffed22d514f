//! Notices when the process that works on a call has been suspended, so that nobody waits for that call for ever.

use std::io;
use std::time::Duration;

use super::control;
use super::error::Error;
use super::operator::request::ControlMessage;
use crate::config::Home;
use crate::session::CallLocator;

const PING_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the owner of a call's session accepts a connection, and then does not answer.
pub(super) async fn until_unresponsive(home: &Home, call: &CallLocator) -> Error {
    loop {
        tokio::time::sleep(PING_INTERVAL).await;
        // Any other failure means that the owner is ending, which its recording will show.
        if let Err(error) = control::send(home, &call.path, &ControlMessage::Ping).await
            && error.kind() == io::ErrorKind::TimedOut
        {
            return Error::OwnerUnresponsive(call.call);
        }
    }
}
