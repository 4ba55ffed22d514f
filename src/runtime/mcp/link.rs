//! One connection to a peer. Every frame is recorded before it leaves and as soon as it arrives.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde_json::Value;
use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::timeout;
use url::Url;

use super::http::{HttpTransport, PreparedRequest};
use crate::config::{Address, Endpoint};
use crate::engine::{AbandonReason, CallId, Cause};
use crate::journal::{self, Close, Event, Frame, LinkId, Open, Unsent};
use crate::net::http::Client;
use crate::net::stdio::{Output, Process, Program};
use crate::net::{PipeWriter, SendGate};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::request::{self, Outgoing, Request};
use crate::protocol::mcp::{ProtocolGeneration, Server, Signal, Update, elicitation};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::exchange::{Effect, unpack};
use crate::runtime::recording::recorder::Recorder;
use crate::util::text::excerpt;

/// How long a closing link waits for answers that are still owed, since a late one settles a doubt.
const LATE_ANSWER_GRACE: Duration = Duration::from_secs(2);
/// How long a server that owes nothing gets to exit, or to hear that its session is over.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
/// How much of a server's latest stderr is searched for why it died.
const STDERR_TAIL_BYTES: usize = 8 << 10;

/// How many announcements a subscriber may fall behind. It then takes its resource for changed.
const MAX_UPDATES: usize = 64;

/// What goes with a link that a tap lends to the host.
#[derive(Clone)]
pub struct BorrowedLink {
    /// Starts the id of each of our requests, so that none can be mistaken for the agent's.
    pub id_prefix: String,
    /// Is told what else comes back on one of our HTTP exchanges, such as progress.
    pub on_message: Rc<dyn Fn(&str)>,
}

pub enum LinkTransport {
    Process(Process),
    /// The stdin of a tapped server, whose output the tap records.
    Pipe(Arc<PipeWriter>),
    Http(Rc<HttpTransport>),
}

/// A request that is out.
struct InFlight {
    /// It is null for a request that is not JSON-RPC, which only hanging up can cancel.
    id: Value,
    gate: SendGate,
    disconnect: Rc<Notify>,
}

impl InFlight {
    fn new(id: Value) -> InFlight {
        InFlight { id, gate: SendGate::default(), disconnect: Rc::default() }
    }
}

/// A frame that is recorded, and has yet to leave.
struct OutgoingFrame {
    body: Vec<u8>,
    exchange: Option<PreparedRequest>,
}

pub struct Link {
    pub id: LinkId,
    pub recorder: Rc<Recorder>,
    /// What the handshake learned. Calls use a link only once it has this.
    pub server: Cell<Option<Server>>,
    /// Counts the server's announcements that its tools have changed.
    pub tool_changes: watch::Sender<u64>,
    /// Is there once someone listens for changes to resources.
    updates: OnceCell<broadcast::Sender<Update>>,
    /// What the server is told when it asks for our roots.
    pub roots: RefCell<Arc<[Url]>>,
    pub borrowed: Option<BorrowedLink>,
    transport: LinkTransport,
    last_id: Cell<u64>,
    in_flight: RefCell<BTreeMap<AttemptRef, InFlight>>,
    /// It takes no new requests, because it is closing or its session has expired.
    is_retired: Cell<bool>,
    is_closed: watch::Sender<bool>,
}

impl Link {
    pub fn open(
        recorder: &Rc<Recorder>,
        address: &Address,
        credentials: &Rc<Credentials>,
    ) -> Result<Result<Rc<Link>, Box<Cause>>, journal::Error> {
        let id = recorder.session().state.next_link();
        recorder.record(Event::Open(Open { link: id, peer: address.identity }))?;
        tracing::debug!(link = id.0, "opening a link");
        let opened = match address.endpoint.clone() {
            Endpoint::Http { url, headers } => Client::new(&url, &address.access.network).map(|client| {
                (
                    LinkTransport::Http(HttpTransport::new(
                        client,
                        url,
                        headers,
                        Rc::default(),
                        Some(credentials.clone()),
                    )),
                    None,
                )
            }),
            Endpoint::Process { command, env, unset, cwd } => Process::spawn(&Program { command, env, unset, cwd })
                .map(|(process, outputs)| (LinkTransport::Process(process), Some(outputs)))
                .map_err(|error| format!("cannot start `{}`: {error}", address.redacted[0])),
        };
        let (wire, outputs) = match opened {
            Ok(opened) => opened,
            Err(reason) => {
                recorder.record(Event::Close(Close { link: id, reason: reason.clone() }))?;
                return Ok(Err(Cause::permanent(reason)));
            }
        };
        let link = Link::new(recorder, id, wire, None);
        if let Some(outputs) = outputs {
            spawn_local(link.clone().read_output(outputs));
        }
        Ok(Ok(link))
    }

    pub fn new(recorder: &Rc<Recorder>, id: LinkId, wire: LinkTransport, lease: Option<BorrowedLink>) -> Rc<Link> {
        Rc::new(Link {
            id,
            recorder: recorder.clone(),
            server: Cell::new(None),
            tool_changes: watch::Sender::new(0),
            updates: OnceCell::new(),
            roots: RefCell::default(),
            borrowed: lease,
            transport: wire,
            last_id: Cell::new(0),
            in_flight: RefCell::default(),
            is_retired: Cell::new(false),
            is_closed: watch::Sender::new(false),
        })
    }

    pub fn http(&self) -> Option<&Rc<HttpTransport>> {
        match &self.transport {
            LinkTransport::Http(http) => Some(http),
            LinkTransport::Process(_) | LinkTransport::Pipe(_) => None,
        }
    }

    pub fn is_usable(&self) -> bool {
        let is_deaf = matches!(&self.transport, LinkTransport::Process(process) if !process.is_listening());
        !self.is_retired.get() && !is_deaf
    }

    /// Whether any of its requests can still be answered.
    pub fn is_busy(&self) -> bool {
        self.drop_completed();
        !self.in_flight.borrow().is_empty()
    }

    /// Whether it has a request out that nobody has cancelled.
    pub fn has_open_attempt(&self) -> bool {
        let session = self.recorder.session();
        self.in_flight.borrow().keys().any(|ticket| session.calls()[ticket.call].open_attempt() == Some(ticket.attempt))
    }

    pub fn is_closed(&self) -> bool {
        *self.is_closed.borrow()
    }

    pub async fn closed(&self) {
        _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    pub fn updates(&self) -> broadcast::Receiver<Update> {
        self.updates.get_or_init(|| broadcast::Sender::new(MAX_UPDATES)).subscribe()
    }

    pub fn era(&self) -> ProtocolGeneration {
        self.server.get().map_or(ProtocolGeneration::Legacy(None), |server| server.generation)
    }

    /// Sends one attempt of `call`.
    pub fn request(
        self: &Rc<Link>,
        call: CallId,
        request: Request<'_>,
        era: ProtocolGeneration,
        effect: Effect,
    ) -> Result<AttemptRef, journal::Error> {
        let number = self.last_id.get() + 1;
        self.last_id.set(number);
        let id =
            self.borrowed.as_ref().map_or(number.into(), |lease| format!("{}{call}-{number}", lease.id_prefix).into());
        let outgoing = request.encode(era, &id, !self.roots.borrow().is_empty());
        let (parcel, flight) = (self.record_outgoing(Method::POST, outgoing, Some(call))?, InFlight::new(id));
        let (link, gate, hang_up) = (self.clone(), flight.gate.clone(), flight.disconnect.clone());
        let ticket = self.track(call, flight);
        let send = move || match link.dispatch(parcel, gate, hang_up) {
            true => Ok(()),
            false => link.withdraw(ticket, "the server is not reading its input").map(drop),
        };
        if effect == Effect::Read {
            send()?;
        } else if self.recorder.session().state.active.len() == 1 {
            self.recorder.sync().and_then(|()| send())?;
        } else {
            // Other calls are under way, and their writes may share the fsync.
            let durable = self.recorder.durable();
            // A failure to record is sticky, and every call that is waiting reports it.
            spawn_local(async move { durable.await.and_then(|()| send()) });
        }
        Ok(ticket)
    }

    /// Starts an attempt of `call` that is not JSON-RPC, and whose frame has been recorded.
    pub fn start_recorded(self: &Rc<Link>, call: CallId, exchange: PreparedRequest) {
        let flight = InFlight::new(Value::Null);
        exchange.start(self.clone(), flight.gate.clone(), flight.disconnect.clone());
        self.track(call, flight);
    }

    fn track(&self, call: CallId, flight: InFlight) -> AttemptRef {
        let session = self.recorder.session();
        let number = session.state.call_index(call).expect("a recorded request belongs to its call");
        let ticket = AttemptRef { call: number, attempt: session.calls()[number].attempts.len().saturating_sub(1) };
        self.drop_completed();
        self.in_flight.borrow_mut().insert(ticket, flight);
        ticket
    }

    /// Sends something that expects no answer.
    pub fn notify(self: &Rc<Link>, method: Method, outgoing: Outgoing) -> Result<(), journal::Error> {
        self.record_outgoing(method, outgoing, None)
            .map(|parcel| _ = self.dispatch(parcel, SendGate::default(), Rc::default()))
    }

    /// Records a frame before it leaves. A crash after this then reads as "unknown", and not as a call nobody made.
    fn record_outgoing(
        &self,
        method: Method,
        outgoing: Outgoing,
        call: Option<CallId>,
    ) -> Result<OutgoingFrame, journal::Error> {
        let body = outgoing.body.clone();
        let exchange = self.http().map(|http| http.prepare(method, outgoing));
        self.recorder.record_frame(self.id, &body, |frame| {
            let (exchange, http) = exchange.as_ref().map(|exchange| exchange.describe()).unzip();
            Event::Send(Frame { call, exchange, http, ..frame })
        })?;
        Ok(OutgoingFrame { body, exchange })
    }

    /// Returns false if the frame could not even be queued.
    fn dispatch(
        self: &Rc<Link>,
        OutgoingFrame { body, exchange }: OutgoingFrame,
        gate: SendGate,
        hang_up: Rc<Notify>,
    ) -> bool {
        match &self.transport {
            LinkTransport::Process(process) => return process.send(body, &gate),
            LinkTransport::Pipe(inlet) => return inlet.queue(body, &gate).is_some(),
            LinkTransport::Http(_) => {}
        }
        exchange.into_iter().for_each(|exchange| exchange.start(self.clone(), gate.clone(), hang_up.clone()));
        true
    }

    /// Withdraws an attempt if no byte of it has left, and otherwise asks the peer to cancel it.
    pub fn cancel(self: &Rc<Link>, ticket: AttemptRef, why: AbandonReason) -> Result<(), journal::Error> {
        self.drop_completed();
        let flight = self.in_flight.borrow().get(&ticket).map(|flight| (flight.id.clone(), flight.disconnect.clone()));
        let Some((id, hang_up)) = flight.filter(|_| !self.is_closed()) else { return Ok(()) };
        let is_withdrawn = self.withdraw(ticket, "the server had not taken it yet")?;
        if why == AbandonReason::Kept && !is_withdrawn {
            return Ok(());
        }
        if is_withdrawn || id.is_null() || (self.http().is_some() && self.era() == ProtocolGeneration::Modern) {
            hang_up.notify_one();
            return Ok(());
        }
        let reason = match why {
            AbandonReason::Timeout | AbandonReason::Budget => "Request timed out",
            AbandonReason::Unanswered => "There is nobody to answer the request for input",
            AbandonReason::Cancel => "The operator cancelled the request",
            _ => "The caller cancelled the request",
        };
        self.notify(Method::POST, request::cancelled(self.era(), &id, reason))
    }

    /// The attempts of a call that are out on this link.
    pub fn attempts_in_flight(&self, call: usize) -> Vec<AttemptRef> {
        self.drop_completed();
        self.in_flight.borrow().keys().copied().filter(|ticket| ticket.call == call).collect()
    }

    fn withdraw(&self, ticket: AttemptRef, reason: &str) -> Result<bool, journal::Error> {
        let is_unsent = self.in_flight.borrow().get(&ticket).is_some_and(|flight| flight.gate.seal());
        if is_unsent {
            let (call, attempt) = (self.recorder.call(ticket.call).id, Some(ticket.attempt));
            self.recorder.record(Event::Unsent(Unsent { call, attempt, reason: reason.into(), again_ms: Some(0) }))?;
        }
        Ok(is_unsent)
    }

    fn drop_completed(&self) {
        let session = self.recorder.session();
        let is_out =
            |it: &AttemptRef| session.calls()[it.call].attempts.get(it.attempt).is_some_and(|a| a.outcome.is_none());
        self.in_flight.borrow_mut().retain(|ticket, _| is_out(ticket));
    }

    /// Acts on what a record from this link asked for.
    pub fn handle_signals(self: &Rc<Link>, signals: Result<Vec<Signal>, journal::Error>) {
        // A failure to record is sticky, and every call that is waiting reports it.
        for signal in signals.unwrap_or_default() {
            match signal {
                // A tapped server's requests are for the agent, and so is its session.
                Signal::SessionLost if self.borrowed.is_some() => self.is_retired.set(true),
                _ if self.borrowed.is_some() => {}
                Signal::ServerRequest { id, method, .. } => {
                    let answer = elicitation::unattended(&method, &self.roots.borrow());
                    _ = self.notify(Method::POST, request::reply(self.era(), &id, answer));
                }
                Signal::Updated(update) => self.updates.get().into_iter().for_each(|it| _ = it.send(update.clone())),
                Signal::ToolsChanged => self.tool_changes.send_modify(|changes| *changes += 1),
                Signal::SessionLost if !self.is_retired.replace(true) => _ = spawn_local(self.clone().expire()),
                _ => {}
            }
        }
    }

    async fn read_output(self: Rc<Link>, mut outputs: mpsc::Receiver<Output>) {
        let (mut tail, mut ending) = (String::new(), "was stopped".to_owned());
        while let Some(output) = outputs.recv().await {
            match output {
                Output::Line(piece) => {
                    let (bytes, shape) = unpack(piece, None);
                    self.handle_signals(
                        self.recorder.record_frame(self.id, &bytes, |it| Event::Recv(Frame { shape, ..it })),
                    );
                }
                Output::Stderr(piece) => {
                    let (bytes, shape) = unpack(piece, None);
                    self.handle_signals(
                        self.recorder.record_frame(self.id, &bytes, |it| Event::Stderr(Frame { shape, ..it })),
                    );
                    tail += &format!("\n{}", self.recorder.mask(&bytes));
                    tail.drain(..tail.floor_char_boundary(tail.len().saturating_sub(STDERR_TAIL_BYTES)));
                }
                Output::Ended(how) => ending = how,
            }
        }
        self.finish(
            match last_error_line(&tail)
                .filter(|_| !self.recorder.withholds(self.recorder.session().state.peer_on_link(self.id)))
            {
                _ if self.is_retired.get() => "indoubt closed the connection".into(),
                Some(complaint) => format!("the server {ending} (last on its stderr: {complaint})"),
                None => format!("the server {ending}"),
            },
        );
    }

    /// Requests that are still out on an expired session may yet be answered.
    async fn expire(self: Rc<Link>) {
        _ = self.recorder.until(|session| !self.has_unanswered_work(session)).await;
        self.disconnect("the session expired").await;
    }

    fn has_unanswered_work(&self, session: &crate::session::Session) -> bool {
        self.in_flight.borrow().keys().map(|ticket| (&session.calls()[ticket.call], ticket.attempt)).any(
            |(call, attempt)| {
                call.target.is_work() && call.attempts.get(attempt).is_some_and(|attempt| attempt.outcome.is_none())
            },
        )
    }

    pub async fn close(self: &Rc<Link>, reason: &str) {
        let was_retired = self.is_retired.replace(true);
        match &self.transport {
            LinkTransport::Process(process) => {
                process.stop(if self.has_unanswered_work(&self.recorder.session()) {
                    LATE_ANSWER_GRACE
                } else {
                    SHUTDOWN_GRACE
                });
                self.closed().await;
            }
            LinkTransport::Pipe(_) => self.finish(reason.into()),
            LinkTransport::Http(http) => {
                _ = timeout(LATE_ANSWER_GRACE, self.recorder.until(|session| !self.has_unanswered_work(session))).await;
                if http.has_session() && !was_retired {
                    _ = self.notify(Method::DELETE, request::without_body(self.era()));
                }
                _ = timeout(SHUTDOWN_GRACE, http.notifications_done()).await;
                self.disconnect(reason).await;
            }
        }
    }

    async fn disconnect(&self, reason: &str) {
        if let Some(http) = self.http() {
            http.disconnect().await;
        }
        self.finish(reason.into());
    }

    pub fn finish(&self, reason: String) {
        self.is_retired.set(true);
        if !self.is_closed.send_replace(true) {
            tracing::debug!(link = self.id.0, "link closed");
            self.drop_completed();
            let tickets: Vec<AttemptRef> = self.in_flight.borrow().keys().copied().collect();
            tickets.into_iter().for_each(|ticket| _ = self.withdraw(ticket, &reason));
            // Many links that a proxy lends share one id, which is the proxy's to close.
            if self.borrowed.is_none() || self.http().is_none() {
                _ = self.recorder.record(Event::Close(Close { link: self.id, reason }));
            }
        }
    }
}

/// The line of some stderr that most likely says what went wrong.
fn last_error_line(stderr: &str) -> Option<String> {
    let mut lines = stderr.lines().rev().filter(|line| !line.trim().is_empty());
    lines.clone().take(40).find(|line| line.contains("Error")).or(lines.next()).map(excerpt)
}
