//! How a stdio tap ends: the client hangs up, the server exits or closes its output, or a fault disconnects them.

use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::relay::RelayEvent;
use super::tap::StdioTap;
use crate::engine::retry::HangUp;
use crate::journal::{CallOnly, Event};
use crate::platform;
use crate::util::poll;

/// How long a guard keeps the server's input open for its writes, after the client has hung up.
const LINGER: Duration = Duration::from_secs(5);
/// How long the output of a server that has exited may be quiet before it is taken to be over.
/// A process that the server left behind may hold it open for ever.
const QUIET: Duration = Duration::from_millis(200);
/// How long a server that has closed its output gets to exit, which is the better thing to report.
const EXIT_GRACE: Duration = Duration::from_millis(500);
/// How long a server gets to exit once a fault has broken the client's connection. Some clients
/// notice only when the process ends.
const DISCONNECT_GRACE: Duration = Duration::from_secs(1);

impl StdioTap {
    pub fn note_hang_up(&self, how: HangUp) {
        let how = if platform::is_stdout_closed() { HangUp::Disconnect } else { how };
        if let Some(guard) = &self.guard {
            guard.is_hung_up.set(true);
            guard.requests.hang_up(how);
        }
        self.relay.record_hangup(how);
    }

    /// The client has hung up. Closes the server's input once the server has had time to answer.
    pub async fn linger(self: Rc<StdioTap>) {
        self.deadline.send_replace(Some(Instant::now() + LINGER));
        // Some servers abandon a call when their input ends, and its answer is what a retry needs.
        if let Some(tap_session) = &self.session
            && self.guard.is_some()
        {
            _ = tap_session.recorder.catch_up();
            let answered = async {
                self.wait_until_idle().await;
                _ = tap_session.recorder.until(|_| !self.lent.iter().any(|(_, link)| link.has_open_attempt())).await;
            };
            _ = timeout(LINGER, answered).await;
        } else {
            _ = timeout(LINGER, self.wait_until_idle()).await;
        }
        if let Some(guard) = &self.guard {
            guard.requests.abandon_unless_piped();
            // Such a request waits for an earlier call, and no longer than any retry does.
            while guard.requests.has_unmatched_piped() {
                poll::pause_or(self.wait_until_idle()).await;
            }
        }
        self.relay.server.close();
    }

    pub fn abandon_pending(&self) {
        if let Some(guard) = &self.guard {
            guard.requests.abandon_all();
        }
    }

    /// The server has exited. Its remaining output goes to the client, and then the guard's remaining answers.
    pub async fn handle_exit(self: Rc<StdioTap>, status: ExitStatus, outputs: [JoinHandle<()>; 2]) {
        let mut last_stdout = 0;
        let mut quiet = Duration::ZERO;
        while quiet < QUIET && !outputs.iter().all(JoinHandle::is_finished) {
            sleep(QUIET / 100).await;
            let stdout = self.relay.stdout_activity.load(Relaxed);
            let stderr = self.relay.stderr_activity.load(Relaxed);
            // Only stdout restarts the wait, since a process that was left behind may log for ever.
            if stdout != last_stdout || stdout % 2 == 1 {
                quiet = Duration::ZERO;
            } else if stderr.is_multiple_of(2) {
                quiet += QUIET / 100;
            }
            last_stdout = stdout;
        }
        self.handle_lost_server(format!("the server {}", platform::describe_exit(Some(status)))).await;
    }

    /// The server lives on with its output closed. The client has to see that end too, or it waits for ever.
    pub async fn handle_closed_output(self: Rc<StdioTap>) {
        sleep(EXIT_GRACE).await;
        self.handle_lost_server("the server closed its output".into()).await;
        self.close_output();
    }

    /// To the client the server has died, and to the server the client has hung up.
    pub async fn disconnect(self: Rc<StdioTap>) {
        // The hang-up is recorded before the client can learn of it.
        self.note_hang_up(HangUp::Disconnect);
        self.close_output();
        self.clone().linger().await;
        sleep(DISCONNECT_GRACE).await;
        _ = self.relay.events.send(RelayEvent::ExitTimedOut).await;
    }

    fn close_output(&self) {
        self.relay.client.close();
        platform::close_stdout();
    }

    async fn handle_lost_server(&self, reason: String) {
        let Some((tap_session, (_, link))) = self.session.as_ref().zip(self.lent.as_ref()) else { return };
        if self.was_signalled.get() {
            self.deadline.send_replace(Some(Instant::now()));
            self.abandon_pending();
        }
        if tap_session.recorder.is_tracking() {
            _ = tap_session.recorder.catch_up();
        }
        link.finish(reason);
        let held: Vec<_> = tap_session.recorder.session().held_calls().map(|call| call.id).collect();
        for call in held {
            _ = tap_session.recorder.record(Event::Cancel(CallOnly { call }));
        }
        // A write that was lost with the server is verified through a server of the guard's own.
        self.wait_until_idle().await;
    }
}
