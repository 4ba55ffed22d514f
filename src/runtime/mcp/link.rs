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

use super::http::{Exchange, Http};
use crate::config::{Address, Endpoint};
use crate::engine::{CallId, Cause, Leave};
use crate::journal::{self, Close, Event, Frame, LinkId, Open, Shape, Unsent};
use crate::net::http::Client;
use crate::net::stdio::{Output, Process, Program};
use crate::net::{Gate, Inlet, Piece};
use crate::protocol::jsonrpc::Ticket;
use crate::protocol::mcp::request::{self, Outgoing, Request};
use crate::protocol::mcp::{Era, Server, Signal, Update, elicitation};
use crate::runtime::auth::credentials::Credentials;
use crate::runtime::recording::recorder::Recorder;
use crate::util::text::excerpt;

/// How long a closing link waits for answers that are still owed, since a late one settles a doubt.
const LINGER: Duration = Duration::from_secs(2);
/// How long a server that owes nothing gets to exit, or to hear that its session is over.
const FAREWELL: Duration = Duration::from_millis(500);
/// How much of a server's latest stderr is searched for why it died.
const STDERR_TAIL_BYTES: usize = 8 << 10;

/// How many announcements a subscriber may fall behind. It then takes its resource for changed.
const MAX_UPDATES: usize = 64;

/// What goes with a link that a tap lends to the host.
#[derive(Clone)]
pub struct Lease {
    /// Starts the id of each of our requests, so that none can be mistaken for the agent's.
    pub tag: String,
    /// Is told what else comes back on one of our HTTP exchanges, such as progress.
    pub overhear: Rc<dyn Fn(&str)>,
}

pub enum Wire {
    Process(Process),
    /// The stdin of a tapped server, whose output the tap records.
    Pipe(Arc<Inlet>),
    Http(Rc<Http>),
}

/// A request that is out.
struct Flight {
    /// It is null for a request that is not JSON-RPC, which only hanging up can cancel.
    id: Value,
    gate: Gate,
    hang_up: Rc<Notify>,
}

impl Flight {
    fn new(id: Value) -> Flight {
        Flight { id, gate: Gate::default(), hang_up: Rc::default() }
    }
}

/// A frame that is recorded, and has yet to leave.
struct Parcel {
    body: Vec<u8>,
    exchange: Option<Exchange>,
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
    pub lease: Option<Lease>,
    wire: Wire,
    last_id: Cell<u64>,
    flights: RefCell<BTreeMap<Ticket, Flight>>,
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
        let id = recorder.session().fold.next_link();
        recorder.record(Event::Open(Open { link: id, peer: address.identity }))?;
        let opened = match address.endpoint.clone() {
            Endpoint::Http { url, headers } => Client::new(&url, &address.access.network).map(|client| {
                (Wire::Http(Http::new(client, url, headers, Rc::default(), Some(credentials.clone()))), None)
            }),
            Endpoint::Process { command, env, unset, cwd } => Process::spawn(&Program { command, env, unset, cwd })
                .map(|(process, outputs)| (Wire::Process(process), Some(outputs)))
                .map_err(|error| format!("cannot start `{}`: {error}", address.shown[0])),
        };
        let (wire, outputs) = match opened {
            Ok(opened) => opened,
            Err(reason) => {
                recorder.record(Event::Close(Close { link: id, reason: reason.clone() }))?;
                return Ok(Err(Cause::lasting(reason)));
            }
        };
        let link = Link::new(recorder, id, wire, None);
        if let Some(outputs) = outputs {
            spawn_local(link.clone().listen(outputs));
        }
        Ok(Ok(link))
    }

    pub fn new(recorder: &Rc<Recorder>, id: LinkId, wire: Wire, lease: Option<Lease>) -> Rc<Link> {
        Rc::new(Link {
            id,
            recorder: recorder.clone(),
            server: Cell::new(None),
            tool_changes: watch::Sender::new(0),
            updates: OnceCell::new(),
            roots: RefCell::default(),
            lease,
            wire,
            last_id: Cell::new(0),
            flights: RefCell::default(),
            is_retired: Cell::new(false),
            is_closed: watch::Sender::new(false),
        })
    }

    pub fn http(&self) -> Option<&Rc<Http>> {
        match &self.wire {
            Wire::Http(http) => Some(http),
            Wire::Process(_) | Wire::Pipe(_) => None,
        }
    }

    pub fn is_usable(&self) -> bool {
        let is_deaf = matches!(&self.wire, Wire::Process(process) if !process.is_listening());
        !self.is_retired.get() && !is_deaf
    }

    /// Whether any of its requests can still be answered.
    pub fn is_busy(&self) -> bool {
        self.forget_landed();
        !self.flights.borrow().is_empty()
    }

    /// Whether it has a request out that nobody has cancelled.
    pub fn is_keeping(&self) -> bool {
        let session = self.recorder.session();
        self.flights.borrow().keys().any(|ticket| session.calls()[ticket.call].open_attempt() == Some(ticket.attempt))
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

    pub fn era(&self) -> Era {
        self.server.get().map_or(Era::Legacy(None), |server| server.era)
    }

    /// Sends one attempt of `call`. If it `is_write`, its record is on disk first.
    pub fn request(
        self: &Rc<Link>,
        call: CallId,
        request: Request<'_>,
        era: Era,
        is_write: bool,
    ) -> Result<Ticket, journal::Error> {
        let number = self.last_id.get() + 1;
        self.last_id.set(number);
        let id = self.lease.as_ref().map_or(number.into(), |lease| format!("{}{call}-{number}", lease.tag).into());
        let outgoing = request.encode(era, &id, !self.roots.borrow().is_empty());
        let (parcel, flight) = (self.pack(Method::POST, outgoing, Some(call))?, Flight::new(id));
        let (link, gate, hang_up) = (self.clone(), flight.gate.clone(), flight.hang_up.clone());
        let ticket = self.track(call, flight);
        let send = move || match link.dispatch(parcel, gate, hang_up) {
            true => Ok(()),
            false => link.withdraw(ticket, "the server is not reading its input").map(drop),
        };
        if !is_write {
            send()?;
        } else if self.recorder.session().fold.active.len() == 1 {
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
    pub fn launch(self: &Rc<Link>, call: CallId, exchange: Exchange) {
        let flight = Flight::new(Value::Null);
        exchange.start(self.clone(), flight.gate.clone(), flight.hang_up.clone());
        self.track(call, flight);
    }

    fn track(&self, call: CallId, flight: Flight) -> Ticket {
        let session = self.recorder.session();
        let number = session.fold.number(call).expect("a recorded request belongs to its call");
        let ticket = Ticket { call: number, attempt: session.calls()[number].attempts.len().saturating_sub(1) };
        self.forget_landed();
        self.flights.borrow_mut().insert(ticket, flight);
        ticket
    }

    /// Sends something that expects no answer.
    pub fn tell(self: &Rc<Link>, method: Method, outgoing: Outgoing) -> Result<(), journal::Error> {
        self.pack(method, outgoing, None).map(|parcel| _ = self.dispatch(parcel, Gate::default(), Rc::default()))
    }

    /// Records a frame before it leaves. A crash after this then reads as "unknown", and not as a call nobody made.
    fn pack(&self, method: Method, outgoing: Outgoing, call: Option<CallId>) -> Result<Parcel, journal::Error> {
        let body = outgoing.body.clone();
        let exchange = self.http().map(|http| http.prepare(method, outgoing));
        self.recorder.record_frame(self.id, &body, |frame| {
            let (exchange, http) = exchange.as_ref().map(|exchange| exchange.describe()).unzip();
            Event::Send(Frame { call, exchange, http, ..frame })
        })?;
        Ok(Parcel { body, exchange })
    }

    /// Returns false if the frame could not even be queued.
    fn dispatch(self: &Rc<Link>, Parcel { body, exchange }: Parcel, gate: Gate, hang_up: Rc<Notify>) -> bool {
        match &self.wire {
            Wire::Process(process) => return process.send(body, &gate),
            Wire::Pipe(inlet) => return inlet.queue(body, &gate).is_some(),
            Wire::Http(_) => {}
        }
        exchange.into_iter().for_each(|exchange| exchange.start(self.clone(), gate.clone(), hang_up.clone()));
        true
    }

    /// Withdraws an attempt if no byte of it has left, and otherwise asks the peer to cancel it.
    pub fn cancel(self: &Rc<Link>, ticket: Ticket, why: Leave) -> Result<(), journal::Error> {
        self.forget_landed();
        let flight = self.flights.borrow().get(&ticket).map(|flight| (flight.id.clone(), flight.hang_up.clone()));
        let Some((id, hang_up)) = flight.filter(|_| !self.is_closed()) else { return Ok(()) };
        let is_withdrawn = self.withdraw(ticket, "the server had not taken it yet")?;
        if why == Leave::Kept && !is_withdrawn {
            return Ok(());
        }
        if is_withdrawn || id.is_null() || (self.http().is_some() && self.era() == Era::Modern) {
            hang_up.notify_one();
            return Ok(());
        }
        let reason = match why {
            Leave::Timeout | Leave::Budget => "Request timed out",
            Leave::Unanswered => "There is nobody to answer the request for input",
            Leave::Cancel => "The operator cancelled the request",
            _ => "The caller cancelled the request",
        };
        self.tell(Method::POST, request::cancelled(self.era(), &id, reason))
    }

    /// The attempts of a call that are out on this link.
    pub fn tickets(&self, call: usize) -> Vec<Ticket> {
        self.forget_landed();
        self.flights.borrow().keys().copied().filter(|ticket| ticket.call == call).collect()
    }

    fn withdraw(&self, ticket: Ticket, reason: &str) -> Result<bool, journal::Error> {
        let is_unsent = self.flights.borrow().get(&ticket).is_some_and(|flight| flight.gate.seal());
        if is_unsent {
            let (call, attempt) = (self.recorder.call(ticket.call).id, Some(ticket.attempt));
            self.recorder.record(Event::Unsent(Unsent { call, attempt, reason: reason.into(), again_ms: Some(0) }))?;
        }
        Ok(is_unsent)
    }

    fn forget_landed(&self) {
        let session = self.recorder.session();
        let is_out =
            |it: &Ticket| session.calls()[it.call].attempts.get(it.attempt).is_some_and(|a| a.outcome.is_none());
        self.flights.borrow_mut().retain(|ticket, _| is_out(ticket));
    }

    /// Acts on what a record from this link asked for.
    pub fn heed(self: &Rc<Link>, signals: Result<Vec<Signal>, journal::Error>) {
        // A failure to record is sticky, and every call that is waiting reports it.
        for signal in signals.unwrap_or_default() {
            match signal {
                // A tapped server's requests are for the agent, and so is its session.
                Signal::SessionLost if self.lease.is_some() => self.is_retired.set(true),
                _ if self.lease.is_some() => {}
                Signal::Asked { id, method, .. } => {
                    let answer = elicitation::unattended(&method, &self.roots.borrow());
                    _ = self.tell(Method::POST, request::reply(self.era(), &id, answer));
                }
                Signal::Updated(update) => self.updates.get().into_iter().for_each(|it| _ = it.send(update.clone())),
                Signal::ToolsChanged => self.tool_changes.send_modify(|changes| *changes += 1),
                Signal::SessionLost if !self.is_retired.replace(true) => _ = spawn_local(self.clone().expire()),
                _ => {}
            }
        }
    }

    async fn listen(self: Rc<Link>, mut outputs: mpsc::Receiver<Output>) {
        let (mut tail, mut ending) = (String::new(), "was stopped".to_owned());
        while let Some(output) = outputs.recv().await {
            match output {
                Output::Line(piece) => {
                    let (bytes, shape) = unpack(piece, None);
                    self.heed(self.recorder.record_frame(self.id, &bytes, |it| Event::Recv(Frame { shape, ..it })));
                }
                Output::Stderr(piece) => {
                    let (bytes, shape) = unpack(piece, None);
                    self.heed(self.recorder.record_frame(self.id, &bytes, |it| Event::Stderr(Frame { shape, ..it })));
                    tail += &format!("\n{}", self.recorder.mask(&bytes));
                    tail.drain(..tail.floor_char_boundary(tail.len().saturating_sub(STDERR_TAIL_BYTES)));
                }
                Output::Ended(how) => ending = how,
            }
        }
        self.finish(
            match complaint(&tail).filter(|_| !self.recorder.withholds(self.recorder.session().fold.peer_on(self.id))) {
                _ if self.is_retired.get() => "indoubt closed the connection".into(),
                Some(complaint) => format!("the server {ending} (last on its stderr: {complaint})"),
                None => format!("the server {ending}"),
            },
        );
    }

    /// Requests that are still out on an expired session may yet be answered.
    async fn expire(self: Rc<Link>) {
        _ = self.recorder.until(|session| !self.owes(session)).await;
        self.hang_up("the session expired").await;
    }

    fn owes(&self, session: &crate::session::Session) -> bool {
        self.flights.borrow().keys().map(|ticket| (&session.calls()[ticket.call], ticket.attempt)).any(
            |(call, attempt)| {
                call.subject.is_work() && call.attempts.get(attempt).is_some_and(|attempt| attempt.outcome.is_none())
            },
        )
    }

    pub async fn close(self: &Rc<Link>, reason: &str) {
        let was_retired = self.is_retired.replace(true);
        match &self.wire {
            Wire::Process(process) => {
                process.stop(if self.owes(&self.recorder.session()) { LINGER } else { FAREWELL });
                self.closed().await;
            }
            Wire::Pipe(_) => self.finish(reason.into()),
            Wire::Http(http) => {
                _ = timeout(LINGER, self.recorder.until(|session| !self.owes(session))).await;
                if http.has_session() && !was_retired {
                    _ = self.tell(Method::DELETE, request::bodiless(self.era()));
                }
                _ = timeout(FAREWELL, http.errands_done()).await;
                self.hang_up(reason).await;
            }
        }
    }

    async fn hang_up(&self, reason: &str) {
        if let Some(http) = self.http() {
            http.hang_up().await;
        }
        self.finish(reason.into());
    }

    pub fn finish(&self, reason: String) {
        self.is_retired.set(true);
        if !self.is_closed.send_replace(true) {
            self.forget_landed();
            let tickets: Vec<Ticket> = self.flights.borrow().keys().copied().collect();
            tickets.into_iter().for_each(|ticket| _ = self.withdraw(ticket, &reason));
            // Many links that a proxy lends share one id, which is the proxy's to close.
            if self.lease.is_none() || self.http().is_none() {
                _ = self.recorder.record(Event::Close(Close { link: self.id, reason }));
            }
        }
    }
}

/// A piece's bytes, and its shape, which is `whole` unless it was cut.
pub fn unpack(piece: Piece, whole: Option<Shape>) -> (Vec<u8>, Option<Shape>) {
    match piece {
        Piece::Whole(bytes) => (bytes, whole),
        Piece::Cut(bytes) => (bytes, Some(Shape::Cut)),
    }
}

/// The line of some stderr that most likely says what went wrong.
fn complaint(stderr: &str) -> Option<String> {
    let mut lines = stderr.lines().rev().filter(|line| !line.trim().is_empty());
    lines.clone().take(40).find(|line| line.contains("Error")).or(lines.next()).map(excerpt)
}
