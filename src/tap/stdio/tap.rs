//! The async side of a stdio tap: the requests that the relay hands to the guard, to a fault or to the operator.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::answer_order::AnswerInTransit;
use super::faults::FaultedRequest;
use super::relay::{Relay, RelayEvent};
use crate::engine::{Call, CallIndex};
use crate::journal::{Event, FaultStep};
use crate::net::SendGate;
use crate::protocol::mcp::{ClientChannel, request};
use crate::runtime::{BorrowedLink, Connection, Error, IdInUse, Link, LinkTransport, TapControl};
use crate::tap::classify::RequestClass;
use crate::tap::faults::{self, Injection, Kind};
use crate::tap::guard::{Guard, GuardedToolCall, Served, Upstream};
use crate::tap::pending::{IdScope, PendingRequest};
use crate::tap::reply::{self, Reply};
use crate::tap::session::TapSession;
use crate::tap::setup::Setup;

pub(super) struct StdioTap {
    pub relay: Arc<Relay>,
    pub session: Option<Rc<TapSession>>,
    pub lent: Option<(Rc<Connection>, Rc<Link>)>,
    pub guard: Option<Rc<Guard>>,
    /// How many of the client's requests the guard or a fault has taken and not yet dealt with.
    in_progress: watch::Sender<usize>,
    /// The server's answers that the guard has yet to pass on, each with a request that waits for it.
    in_transit: RefCell<Vec<(Rc<PendingRequest>, AnswerInTransit)>>,
    /// Once the client has gone: until when an answer that a fault holds back may still go out.
    pub deadline: watch::Sender<Option<Instant>>,
    pub was_signalled: Cell<bool>,
}

impl StdioTap {
    pub fn new(
        setup: &Rc<Setup>,
        tap_session: Option<Rc<TapSession>>,
        relay: Arc<Relay>,
    ) -> Result<Rc<StdioTap>, Error> {
        let borrowed = BorrowedLink { ids: relay.ids.clone(), listener: None };
        let lent = tap_session
            .as_ref()
            .map(|tap_session| tap_session.lend(LinkTransport::Pipe(relay.server.clone()), borrowed))
            .transpose()?;
        if let Some((connection, _)) = &lent {
            // A stdio tap has one client, so its caller is hashed only once.
            connection.set_client(connection.caller());
        }
        let guard = setup.options.is_guard.then(|| Guard::new(setup, tap_session.clone()));
        let tap = Rc::new(StdioTap {
            relay,
            session: tap_session,
            lent,
            guard,
            in_progress: watch::Sender::default(),
            in_transit: RefCell::default(),
            deadline: watch::Sender::default(),
            was_signalled: Cell::default(),
        });
        if let Some(tap_session) = &tap.session {
            tap_session.live.tap.replace(Some(tap.clone()));
        }
        Ok(tap)
    }

    pub fn handle_event(self: &Rc<StdioTap>, event: RelayEvent, tasks: &mut JoinSet<()>) {
        while tasks.try_join_next().is_some() {}
        match (event, self.guard.clone()) {
            (RelayEvent::OwnAnswer(call, answer), guard) => {
                self.read_new_records();
                if let Some(pending) = guard.and_then(|guard| guard.requests.waiting_for(call).pop()) {
                    self.in_transit.borrow_mut().push((pending, answer));
                }
            }
            (RelayEvent::OwnProgress(request, progress), guard) => {
                self.read_new_records();
                if let Some(guard) = guard {
                    guard.requests.share_progress(request.call, request.requester.as_ref(), &progress);
                }
            }
            (RelayEvent::Hangup(how), _) => {
                // The hang-up is noted at once, ahead of any request that has yet to be served.
                self.note_hang_up(how);
                tasks.spawn_local(self.clone().linger());
            }
            (RelayEvent::OutputClosed, _) => _ = tasks.spawn_local(self.clone().handle_closed_output()),
            (RelayEvent::Request(RequestClass::Refuse(problem), line), _) => self.refuse(&line, problem),
            (RelayEvent::Request(RequestClass::Cancel, line), Some(guard))
                if guard.requests.cancel(&String::from_utf8_lossy(&line), &IdScope::Only, None) => {}
            (RelayEvent::Request(RequestClass::Answer, line), Some(guard)) => guard.receive_answer(&line, None),
            (RelayEvent::Request(RequestClass::Call, line), Some(guard)) => {
                self.start_guarded(guard, line, None, tasks);
            }
            (RelayEvent::FaultedRequest(faulted, line), Some(guard)) => {
                self.start_guarded(guard, line, Some(*faulted), tasks);
            }
            (RelayEvent::Request(_, line) | RelayEvent::FaultedRequest(_, line), _) => self.forward(line),
            (RelayEvent::FaultedResponse(faulted, answer), _) => {
                self.in_progress.send_modify(|count| *count += 1);
                tasks.spawn_local(self.clone().forward_faulted_response(*faulted, answer));
            }
            (RelayEvent::Disconnected, _) => _ = tasks.spawn_local(self.clone().disconnect()),
            (RelayEvent::Exited(_) | RelayEvent::ExitTimedOut | RelayEvent::Signal(_), _) => {}
        }
    }

    fn start_guarded(
        self: &Rc<StdioTap>,
        guard: Rc<Guard>,
        line: Vec<u8>,
        faulted: Option<FaultedRequest>,
        tasks: &mut JoinSet<()>,
    ) {
        let text = String::from_utf8(line).unwrap_or_default();
        let client = self.relay.client.clone();
        let pending = PendingRequest::new(&text, IdScope::Only, None, move |message| {
            _ = client.queue(message.into_bytes(), &SendGate::default());
        });
        guard.identify_client(&pending, &text, &ClientChannel::Pipe);
        // The request is registered at once, since its cancellation may be the very next line.
        let has_room = guard.requests.pending.add(&pending);
        self.in_progress.send_modify(|count| *count += 1);
        tasks.spawn_local(self.clone().serve(guard, text, pending, has_room, faulted));
    }

    fn read_new_records(&self) {
        if let Some(tap_session) = &self.session {
            tap_session.read_new_records();
        }
    }

    fn refuse(&self, line: &[u8], problem: &str) {
        let refusal = reply::refusal(line, problem).into_bytes();
        self.relay.record(line, |frame| Event::Ask(frame));
        self.relay.record(&refusal, |frame| Event::Tell(frame));
        self.relay.client.queue(refusal, &SendGate::default());
    }

    fn forward(&self, line: Vec<u8>) {
        if self.guard.is_some() && self.relay.ids.observe_client(&line).is_err() {
            return self.refuse(&line, IdInUse::PROBLEM);
        }
        self.relay.record(&line, |frame| Event::Send(frame));
        self.relay.server.queue(line, &SendGate::default());
    }

    async fn serve(
        self: Rc<StdioTap>,
        guard: Rc<Guard>,
        text: String,
        pending: Rc<PendingRequest>,
        has_room: bool,
        mut faulted: Option<FaultedRequest>,
    ) {
        let upstream = self.lent.clone().map(|(connection, link)| Upstream { connection, link, headers: Vec::new() });
        let upstream = upstream.ok_or(Error::Refused("nothing can be recorded".into()));
        let tool_call = GuardedToolCall::new(&guard, &self.relay.ids, &text, &pending);
        let injection = faulted.as_ref().map(|faulted| &faulted.injection);
        let mut served = faults::track_target(injection, &pending, tool_call.serve(upstream, has_room)).await;
        if matches!(served, Served::Answer { .. })
            && let Some(faulted) = faulted.take()
            && !self.apply_response_fault(faulted).await
        {
            served = Served::Gone;
        }
        guard.requests.pending.remove(&pending);
        match served {
            Served::Forward => {
                if let Some(faulted) = faulted {
                    self.relay.faults.register_fault(faulted);
                }
                self.forward(text.into_bytes());
            }
            Served::Gone => {}
            Served::Answer { reply, .. } => {
                let line = match reply {
                    Reply::Composed(json) => json.into_bytes(),
                    Reply::ServersAnswer(answer) => answer.into_bare(),
                    Reply::ServersHttpError => unreachable!("only a proxy lets a request get an HTTP error"),
                };
                // A client may hang up as soon as it has its answer, and has seen that answer then.
                let was_listening = !guard.is_hung_up.get() || pending.is_piped.get();
                guard.delivered(&pending, self.write(line).await && was_listening);
            }
        }
        self.in_transit.borrow_mut().retain(|(waiting, _)| !Rc::ptr_eq(waiting, &pending));
        self.in_progress.send_modify(|count| *count -= 1);
    }

    /// Forwards the server's answer to a faulted request, if the fault allows that.
    async fn forward_faulted_response(self: Rc<StdioTap>, faulted: FaultedRequest, answer: Vec<u8>) {
        if self.apply_response_fault(faulted).await {
            self.write(answer).await;
        }
        self.in_progress.send_modify(|count| *count -= 1);
    }

    /// Applies a fault to an answer that is ready. Returns whether the client is to get the answer now.
    async fn apply_response_fault(self: &Rc<StdioTap>, mut faulted: FaultedRequest) -> bool {
        let kind = faulted.injection.kind();
        // Nothing is sent again for a client that is no longer waiting.
        if kind == Kind::Duplicate && faulted.injection.is_abandoned(self.session.as_deref()) {
            faulted.injection.record_step(FaultStep::Missed);
            return true;
        }
        faulted.injection.record_step(FaultStep::Withheld);
        match kind {
            Kind::Delay(delay) => return self.delay_response(&faulted.injection, delay).await,
            Kind::Duplicate => {
                let copy = std::mem::take(&mut faulted.copy);
                let class =
                    self.guard.as_ref().map_or(RequestClass::Pass, |guard| guard.tools.classifier.classify(&copy));
                _ = self.relay.events.send(RelayEvent::Request(class, copy)).await;
            }
            Kind::Disconnect if self.relay.faults.disconnect() => {
                _ = self.relay.events.send(RelayEvent::Disconnected).await;
            }
            _ => self.relay.send_fault_error(&faulted),
        }
        false
    }

    /// A client that has hung up may still be reading, but a long delay must not keep the tap alive.
    async fn delay_response(&self, injection: &Injection, delay: Duration) -> bool {
        let due = Instant::now() + delay;
        let mut deadline = self.deadline.subscribe();
        tokio::select! {
            biased;
            _ = deadline.wait_for(Option::is_some) => injection.record_step(FaultStep::Left),
            () = sleep_until(due) => {
                injection.record_step(FaultStep::Released);
                return true;
            }
        }
        tokio::select! {
            _ = deadline.wait_for(|deadline| deadline.is_some_and(|deadline| deadline < due)) => false,
            () = sleep_until(due) => true,
        }
    }

    /// Writes a line to the client, and returns whether that succeeded.
    async fn write(&self, line: Vec<u8>) -> bool {
        let Some(receipt) = self.relay.client.queue(line, &SendGate::default()) else { return false };
        receipt.await.is_ok()
    }

    pub async fn wait_until_idle(&self) {
        _ = self.in_progress.subscribe().wait_for(|count| *count == 0).await;
    }
}

impl TapControl for StdioTap {
    fn connection(&self, _: &Call) -> Result<Rc<Connection>, Error> {
        let (tap_session, (connection, link)) =
            self.session.as_ref().zip(self.lent.as_ref()).expect("only a session has an owner");
        link.server.set(link.server.get().or_else(|| Some(tap_session.server())));
        connection.peer.replace(tap_session.setup.reload());
        Ok(connection.clone())
    }

    fn set_faults(&self, rules: &[String]) -> Result<String, Error> {
        self.relay.faults.injector.set(rules)
    }

    fn cancel(&self, call: CallIndex) -> Result<(), Error> {
        let (tap_session, (_, link)) =
            self.session.as_ref().zip(self.lent.as_ref()).expect("only a session has an owner");
        for ((_, id), is_awaited) in tap_session.abandon(call)? {
            link.notify(
                Method::POST,
                request::cancelled(link.era(), &id.value(), "The operator cancelled the request"),
            )?;
            if is_awaited {
                let answer = tap_session.record_cancelled(call, &id)?;
                self.relay.client.queue(answer.into_bytes(), &SendGate::default());
            }
        }
        Ok(())
    }
}
