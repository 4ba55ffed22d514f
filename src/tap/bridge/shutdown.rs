//! How a bridge ends: it answers a script, waits briefly for the writes in flight, and ends its session.

use std::rc::Rc;
use std::time::Duration;

use tokio::task::yield_now;
use tokio::time::timeout;

use super::client::StdioClient;
use super::open_request::{Author, OpenRequest};
use super::relay::Relay;
use crate::engine::retry::HangUp;
use crate::journal::{Close, Event, Hangup};
use crate::platform;
use crate::protocol::mcp;
use crate::tap::guard::Guard;
use crate::tap::session::TapSession;
use crate::util::poll;

/// How long a script that has closed its input waits for its answers.
const SCRIPT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long the answers to calls in flight are waited for after the client has gone, since a retry needs them.
const LINGER: Duration = Duration::from_secs(5);
/// How long the last errors for the client and the end of the session may each take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const WRITE_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub struct Shutdown<'a> {
    pub relay: &'a Relay,
    pub client: &'a StdioClient,
    pub session: Option<&'a TapSession>,
    pub guard: Option<Rc<Guard>>,
}

impl Shutdown<'_> {
    /// The client has closed its input. Waits for what is still worth waiting for.
    pub async fn linger(&self, how: HangUp) {
        if self.awaited().iter().all(|request| how.still_awaits(request.received_at.elapsed())) {
            let answered = async {
                while !self.awaited().is_empty() && !platform::is_stdout_closed() {
                    poll::pause().await;
                }
            };
            _ = timeout(SCRIPT_TIMEOUT, answered).await;
        }
        // A last cancellation may still be on its way to the guard.
        let notified = async {
            while self.awaited().iter().any(|open| !open.message.is_request() && !open.is_recorded.get()) {
                poll::pause().await;
            }
        };
        _ = timeout(CLOSE_TIMEOUT, notified).await;
        self.hang_up().await;
        let settled = async {
            while self.has_call_in_flight() {
                poll::pause().await;
            }
        };
        _ = timeout(LINGER, settled).await;
    }

    pub async fn finish(&self) {
        self.hang_up().await;
        for request in self.client.open_requests() {
            request.stop();
        }
        let told = async {
            yield_now().await;
            while !self.client.open_requests().is_empty() && !platform::is_stdout_closed() {
                poll::pause().await;
            }
        };
        _ = tokio::join!(timeout(CLOSE_TIMEOUT, told), timeout(CLOSE_TIMEOUT, self.relay.sessions.end()));
        if let Some(session) = self.session {
            let reason = "the tap was stopped".into();
            _ = session.recorder.record(Event::Close(Close { link: session.link, reason }));
            session.close().await;
            if let Some(credentials) = &session.credentials {
                _ = timeout(LINGER, credentials.refresh_ended()).await;
            }
        }
    }

    /// Records that the client has gone, once, and keeps its remaining requests from being sent.
    async fn hang_up(&self) {
        if self.client.has_hung_up.get() {
            return;
        }
        // A client can read an answer and hang up before the writing thread has reported. That answer was seen.
        let is_being_written = |open: &Rc<OpenRequest>| open.message.is_request() && open.is_answered();
        let written = async {
            while self.client.open_requests().iter().any(is_being_written) && !self.client.is_closed() {
                tokio::time::sleep(WRITE_POLL_INTERVAL).await;
            }
        };
        _ = timeout(CLOSE_TIMEOUT, written).await;
        // The guard then has to record the delivery.
        yield_now().await;
        self.client.has_hung_up.set(true);
        for request in self.client.open_requests() {
            request.is_abandoned.set(true);
        }
        if let Some(guard) = &self.guard {
            guard.is_hung_up.set(true);
            guard.requests.abandon_all();
        }
        if let Some(session) = self.session {
            _ = session.recorder.record(Event::Hangup(Hangup { link: session.link, how: HangUp::Disconnect }));
        }
    }

    /// The client's messages that are still on their way. A subscription never ends by itself.
    fn awaited(&self) -> Vec<Rc<OpenRequest>> {
        let mut open = self.client.open_requests();
        open.retain(|request| {
            request.author == Author::Client && !request.is_cancelled.get() && request.message.method != mcp::LISTEN
        });
        open
    }

    fn has_call_in_flight(&self) -> bool {
        let Some(session) = self.session else { return false };
        // A plain tap reads its recording only if it has to.
        if self.guard.is_none() && self.awaited().is_empty() {
            return false;
        }
        session.read_new_records();
        session.recorder.session().calls().with_open_attempts().any(|call| call.target.is_work())
    }
}
