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
use super::own_ids::OwnIds;
use crate::config::{Address, Endpoint};
use crate::engine::{AbandonReason, CallId, CallIndex, Cause};
use crate::journal::{self, Close, Event, Frame, LinkId, Open, Unsent};
use crate::net::http::{Client, Reuse};
use crate::net::stdio::{Output, Process, Program};
use crate::net::{self, PipeWriter, SendGate};
use crate::protocol::jsonrpc::{AttemptRef, Message};
use crate::protocol::mcp::request::{self, Outgoing, Request};
use crate::protocol::mcp::{ProtocolGeneration, Server, Signal, Update, elicitation};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::exchange::{Effect, reuse_for_method, unpack};
use crate::runtime::recording::recorder::Recorder;
use crate::runtime::response_copy::{ResponseCopy, ResponseListener};
use crate::util::text::excerpt;

/// How long a closing link waits for outstanding answers, since a late one settles a doubt.
const LATE_ANSWER_GRACE: Duration = Duration::from_secs(2);
/// How long a server with no outstanding request gets to exit, or to be told that its session is over.
const SHUTDOWN_GRACE: Duration = Duration::from_millis(500);
/// How much of a server's latest stderr is searched for why it died.
const STDERR_TAIL_BYTES: usize = 8 << 10;

/// How many announcements a subscriber may fall behind. Beyond that, its resource counts as changed.
const MAX_UPDATES: usize = 64;

/// The settings of a link that a tap lends to the runtime.
#[derive(Clone)]
pub struct BorrowedLink {
    pub ids: Arc<OwnIds>,
    /// Present if the link serves one HTTP request of a guarded client.
    pub listener: Option<ClientListener>,
}

#[derive(Clone)]
pub struct ClientListener {
    pub responses: ResponseListener,
    /// Receives each event of a stream that nobody reads through `responses`.
    pub on_event: EventHandler,
}

pub type EventHandler = Rc<dyn Fn(&[u8], Carrier)>;

/// The request on whose response an event came.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Carrier {
    /// An attempt for the client's request.
    Attempt,
    /// A list or a lookup, which the client knows nothing of.
    OwnRead,
}

pub enum LinkTransport {
    Process(Process),
    /// The stdin of a tapped server, whose output the tap records.
    Pipe(Arc<PipeWriter>),
    Http(Rc<HttpTransport>),
}

struct InFlight {
    /// The id is null for a request that is not JSON-RPC, which only disconnecting can cancel.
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
    /// The server's description from the handshake. Calls use a link only once this is set.
    pub server: Cell<Option<Server>>,
    /// Counts the server's announcements that its tools have changed.
    pub tool_changes: watch::Sender<u64>,
    /// Created when the first subscriber listens for changes to resources.
    updates: OnceCell<broadcast::Sender<Update>>,
    /// The answer to the server's `roots/list`.
    pub roots: RefCell<Arc<[Url]>>,
    pub borrowed: Option<BorrowedLink>,
    transport: LinkTransport,
    last_id: Cell<u64>,
    in_flight: RefCell<BTreeMap<AttemptRef, InFlight>>,
    /// The link takes no new requests, because it is closing or its session has expired.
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
        let (transport, outputs) = match open_transport(address, credentials) {
            Ok(opened) => opened,
            Err(error) => {
                recorder.record(Event::Close(Close { link: id, reason: error.to_string() }))?;
                return Ok(Err(Cause::permanent(error.to_string())));
            }
        };
        let link = Link::new(recorder, id, transport, None);
        if let Some(outputs) = outputs {
            spawn_local(link.clone().read_output(outputs));
        }
        Ok(Ok(link))
    }

    pub fn new(
        recorder: &Rc<Recorder>,
        id: LinkId,
        transport: LinkTransport,
        borrowed: Option<BorrowedLink>,
    ) -> Rc<Link> {
        Rc::new(Link {
            id,
            recorder: recorder.clone(),
            server: Cell::new(None),
            tool_changes: watch::Sender::new(0),
            updates: OnceCell::new(),
            roots: RefCell::default(),
            borrowed,
            transport,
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

    pub(super) fn listener(&self) -> Option<&ClientListener> {
        self.borrowed.as_ref()?.listener.as_ref()
    }

    pub fn is_usable(&self) -> bool {
        let has_closed_stdin = matches!(&self.transport, LinkTransport::Process(process) if !process.is_listening());
        !self.is_retired.get() && !has_closed_stdin
    }

    /// Whether any of the link's requests can still be answered.
    pub fn is_busy(&self) -> bool {
        self.drop_completed();
        !self.in_flight.borrow().is_empty()
    }

    /// Whether the link has a request in flight that nobody has cancelled.
    pub fn has_open_attempt(&self) -> bool {
        let session = self.recorder.session();
        self.in_flight
            .borrow()
            .keys()
            .any(|attempt_ref| session.calls()[attempt_ref.call].open_attempt() == Some(attempt_ref.attempt))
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
        mut request: Request<'_>,
        generation: ProtocolGeneration,
        effect: Effect,
    ) -> Result<AttemptRef, journal::Error> {
        let serial = self.last_id.get() + 1;
        self.last_id.set(serial);
        let (id, token) = match &self.borrowed {
            Some(borrowed) => borrowed.ids.issue(call, request.template),
            None => (serial.into(), Some(serial.into())),
        };
        request.progress_token = token;
        let listener = self.listener().filter(|_| request.template.is_some());
        let outgoing = request.encode(generation, &id, !self.roots.borrow().is_empty());
        let mut frame = self.record_outgoing(Method::POST, outgoing, Some(call))?;
        if let Some(exchange) = &mut frame.exchange {
            // Each attempt of a tool is on record, so even a read's is never repeated unseen.
            if effect == Effect::Write || exchange.reuse == Reuse::Exclusive {
                exchange.reuse = effect.reuse();
            }
            exchange.copy = ResponseCopy::new(listener.map(|listener| listener.responses.clone()));
        }
        let in_flight = InFlight::new(id);
        let link = self.clone();
        let gate = in_flight.gate.clone();
        let disconnect = in_flight.disconnect.clone();
        let attempt_ref = self.track(call, in_flight);
        let send = move || {
            if !link.dispatch(frame, gate, disconnect) {
                link.withdraw(attempt_ref, "the server is not reading its input")?;
            }
            Ok(())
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
        Ok(attempt_ref)
    }

    /// Starts an attempt of `call` that is not JSON-RPC, and whose frame has been recorded.
    pub fn start_recorded(self: &Rc<Link>, call: CallId, exchange: PreparedRequest) {
        let in_flight = InFlight::new(Value::Null);
        exchange.start(self.clone(), in_flight.gate.clone(), in_flight.disconnect.clone());
        self.track(call, in_flight);
    }

    fn track(&self, call: CallId, in_flight: InFlight) -> AttemptRef {
        let session = self.recorder.session();
        let index = session.state.call_index(call).expect("a recorded request belongs to its call");
        let attempt_ref = AttemptRef { call: index, attempt: session.calls()[index].attempts.len().saturating_sub(1) };
        self.drop_completed();
        self.in_flight.borrow_mut().insert(attempt_ref, in_flight);
        attempt_ref
    }

    /// Sends something that expects no answer.
    pub fn notify(self: &Rc<Link>, method: Method, outgoing: Outgoing) -> Result<(), journal::Error> {
        self.record_outgoing(method, outgoing, None)
            .map(|frame| _ = self.dispatch(frame, SendGate::default(), Rc::default()))
    }

    /// Records a frame before it leaves. A crash after this then reads as "unknown", and not as a call nobody made.
    fn record_outgoing(
        &self,
        method: Method,
        outgoing: Outgoing,
        call: Option<CallId>,
    ) -> Result<OutgoingFrame, journal::Error> {
        let body = outgoing.body.clone();
        let mut exchange = self.http().map(|http| http.prepare(method, outgoing));
        if let Some(exchange) = &mut exchange
            && let [Message { method: Some(method), .. }] =
                &Message::parse(str::from_utf8(&body).unwrap_or_default())[..]
        {
            exchange.reuse = reuse_for_method(method);
        }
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
        disconnect: Rc<Notify>,
    ) -> bool {
        match &self.transport {
            LinkTransport::Process(process) => return process.send(body, &gate),
            LinkTransport::Pipe(writer) => return writer.queue(body, &gate).is_some(),
            LinkTransport::Http(_) => {}
        }
        if let Some(exchange) = exchange {
            exchange.start(self.clone(), gate, disconnect);
        }
        true
    }

    /// Withdraws an attempt if no byte of it has left, and otherwise asks the peer to cancel it.
    pub fn cancel(self: &Rc<Link>, attempt_ref: AttemptRef, why: AbandonReason) -> Result<(), journal::Error> {
        self.drop_completed();
        let in_flight = self
            .in_flight
            .borrow()
            .get(&attempt_ref)
            .map(|in_flight| (in_flight.id.clone(), in_flight.disconnect.clone()));
        let Some((id, disconnect)) = in_flight else { return Ok(()) };
        if self.is_closed() {
            return Ok(());
        }
        let is_withdrawn = self.withdraw(attempt_ref, "the server had not taken it yet")?;
        if why == AbandonReason::Kept && !is_withdrawn {
            return Ok(());
        }
        if is_withdrawn || id.is_null() || (self.http().is_some() && self.era() == ProtocolGeneration::Modern) {
            disconnect.notify_one();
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

    /// The attempts of a call that are in flight on this link.
    pub fn attempts_in_flight(&self, call: CallIndex) -> Vec<AttemptRef> {
        self.drop_completed();
        self.in_flight.borrow().keys().copied().filter(|attempt_ref| attempt_ref.call == call).collect()
    }

    fn withdraw(&self, attempt_ref: AttemptRef, reason: &str) -> Result<bool, journal::Error> {
        let is_unsent = self.in_flight.borrow().get(&attempt_ref).is_some_and(|in_flight| in_flight.gate.seal());
        if is_unsent {
            let call = self.recorder.call(attempt_ref.call).id;
            let attempt = Some(attempt_ref.attempt);
            self.recorder.record(Event::Unsent(Unsent { call, attempt, reason: reason.into(), again_ms: Some(0) }))?;
        }
        Ok(is_unsent)
    }

    fn drop_completed(&self) {
        let session = self.recorder.session();
        let is_out = |sent: &AttemptRef| {
            session.calls()[sent.call].attempts.get(sent.attempt).is_some_and(|attempt| attempt.outcome.is_none())
        };
        for (_, ended) in self.in_flight.borrow_mut().extract_if(.., |attempt_ref, _| !is_out(attempt_ref)) {
            if let Some(borrowed) = &self.borrowed {
                borrowed.ids.end(&ended.id);
            }
        }
    }

    /// Handles the signals that a record from this link raised.
    pub fn handle_signals(self: &Rc<Link>, signals: Result<Vec<Signal>, journal::Error>) {
        // A failure to record is sticky, and every call that is waiting reports it.
        for signal in signals.unwrap_or_default() {
            // A tapped server's requests are for the client, and so is its session.
            if self.borrowed.is_some() {
                if matches!(signal, Signal::SessionLost) {
                    self.is_retired.set(true);
                }
                continue;
            }
            match signal {
                Signal::ServerRequest { id, method, .. } => {
                    let answer = elicitation::unattended(&method, &self.roots.borrow());
                    _ = self.notify(Method::POST, request::reply(self.era(), &id, answer));
                }
                Signal::Updated(update) => {
                    if let Some(sender) = self.updates.get() {
                        _ = sender.send(update);
                    }
                }
                Signal::ToolsChanged => self.tool_changes.send_modify(|changes| *changes += 1),
                Signal::SessionLost if !self.is_retired.replace(true) => _ = spawn_local(self.clone().expire()),
                _ => {}
            }
        }
    }

    async fn read_output(self: Rc<Link>, mut outputs: mpsc::Receiver<Output>) {
        let mut tail = String::new();
        let mut ending = "was stopped".to_owned();
        while let Some(output) = outputs.recv().await {
            match output {
                Output::Line(segment) => {
                    let (bytes, shape) = unpack(segment);
                    self.handle_signals(
                        self.recorder.record_frame(self.id, &bytes, |frame| Event::Recv(Frame { shape, ..frame })),
                    );
                }
                Output::Stderr(segment) => {
                    let (bytes, shape) = unpack(segment);
                    self.handle_signals(
                        self.recorder.record_frame(self.id, &bytes, |frame| Event::Stderr(Frame { shape, ..frame })),
                    );
                    tail += &format!("\n{}", self.recorder.mask(&bytes));
                    tail.drain(..tail.floor_char_boundary(tail.len().saturating_sub(STDERR_TAIL_BYTES)));
                }
                Output::Ended(how) => ending = how,
            }
        }
        let is_withheld = self.recorder.withholds(self.recorder.session().state.peer_on_link(self.id));
        let reason = if self.is_retired.get() {
            "indoubt closed the connection".into()
        } else if !is_withheld && let Some(line) = last_error_line(&tail) {
            format!("the server {ending} (last on its stderr: {line})")
        } else {
            format!("the server {ending}")
        };
        self.finish(reason);
    }

    /// Requests that are in flight on an expired session may still be answered.
    async fn expire(self: Rc<Link>) {
        _ = self.recorder.until(|session| !self.has_unanswered_work(session)).await;
        self.disconnect("the session expired").await;
    }

    fn has_unanswered_work(&self, session: &crate::session::Session) -> bool {
        self.in_flight.borrow().keys().map(|attempt_ref| (&session.calls()[attempt_ref.call], attempt_ref.attempt)).any(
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
            let attempt_refs: Vec<AttemptRef> = self.in_flight.borrow().keys().copied().collect();
            for attempt_ref in attempt_refs {
                _ = self.withdraw(attempt_ref, &reason);
            }
            // Many links that a proxy lends share one id, which is the proxy's to close.
            if self.borrowed.is_none() || self.http().is_none() {
                _ = self.recorder.record(Event::Close(Close { link: self.id, reason }));
            }
        }
    }
}

/// Why a link could not be opened.
#[derive(Debug, thiserror::Error)]
enum OpenError {
    #[error(transparent)]
    Client(#[from] net::Error),
    #[error("cannot start `{program}`: {cause}")]
    Spawn { program: String, cause: std::io::Error },
}

/// The transport to an address, and the output of the server if one was started.
fn open_transport(
    address: &Address,
    credentials: &Rc<Credentials>,
) -> Result<(LinkTransport, Option<mpsc::Receiver<Output>>), OpenError> {
    match address.endpoint.clone() {
        Endpoint::Http { url, headers } => {
            let client = Client::new(&url, &address.access.network)?;
            let http = HttpTransport::new(client, url, headers, Rc::default(), Some(credentials.clone()));
            Ok((LinkTransport::Http(http), None))
        }
        Endpoint::Process { command, env, unset, cwd } => {
            let (process, outputs) = Process::spawn(&Program { command, env, unset, cwd })
                .map_err(|cause| OpenError::Spawn { program: address.redacted[0].clone(), cause })?;
            Ok((LinkTransport::Process(process), Some(outputs)))
        }
    }
}

/// The line of some stderr that most likely says what went wrong.
fn last_error_line(stderr: &str) -> Option<String> {
    let mut lines = stderr.lines().rev().filter(|line| !line.trim().is_empty());
    lines.clone().take(40).find(|line| line.contains("Error")).or(lines.next()).map(excerpt)
}
