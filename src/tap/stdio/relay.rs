//! The threads that carry a stdio tap's bytes. This is the hot path: a read, one write to the
//! recording, and a write onward, with no runtime in between.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Sender;

use super::answer_order::{AnswerInTransit, AnswerOrder};
use super::chunks::{Chunk, Chunks, READ_BYTES, without_newline};
use super::faults::{FaultedRequest, PendingFaults};
use crate::engine::retry::HangUp;
use crate::engine::{CallId, FaultEffect};
use crate::journal::{self, Event, FaultTarget, Frame, Hangup, LinkId, Shape};
use crate::net::{PipeWriter, SendGate};
use crate::protocol::jsonrpc::Message;
use crate::protocol::wire_message::WireMessage;
use crate::runtime::{IdInUse, JournalSink, OwnIds, OwnMessage, OwnRequest};
use crate::tap::classify::{Classifier, RequestClass};
use crate::tap::faults::{Failure, decode_lenient, error_response};
use crate::tap::warnings::warn_recording_failed;

/// A script closes its input this soon after its last line. A client that gives up or quits takes longer.
pub const END_OF_SCRIPT: Duration = Duration::from_millis(25);
/// A longer line of stderr is recorded in pieces.
const MAX_STDERR_LINE_BYTES: usize = 1 << 20;

/// An event that the relay's threads leave to the async side.
pub enum RelayEvent {
    /// A line from the client that has been neither recorded nor forwarded.
    Request(RequestClass, Vec<u8>),
    /// The server has answered a request of our own for this call. The answer has been recorded.
    OwnAnswer(CallId, AnswerInTransit),
    /// The server's progress on a request of our own. It has been recorded, and passed to that request's client.
    OwnProgress(OwnRequest, WireMessage),
    /// A line for the guard, whose answer is to get a fault.
    FaultedRequest(Box<FaultedRequest>, Vec<u8>),
    /// The server's answer to a faulted request. The answer has been recorded.
    FaultedResponse(Box<FaultedRequest>, Vec<u8>),
    /// A fault has broken the client's connection.
    Disconnected,
    /// The server is still running, a while after the disconnect.
    ExitTimedOut,
    Hangup(HangUp),
    /// The server has closed its output.
    OutputClosed,
    Exited(std::process::ExitStatus),
    Signal(crate::platform::Signal),
}

pub struct Relay {
    pub sink: Option<(Arc<JournalSink>, LinkId)>,
    pub server: Arc<PipeWriter>,
    pub client: Arc<PipeWriter>,
    pub events: Sender<RelayEvent>,
    pub ids: Arc<OwnIds>,
    pub faults: PendingFaults,
    /// Incremented before and after each chunk from the server, so it is odd while one is being relayed.
    pub stdout_activity: AtomicU64,
    /// Incremented before and after each chunk from the server's stderr.
    pub stderr_activity: AtomicU64,
    pub has_warned: AtomicBool,
    /// The client has closed its input as a script does, and is taken to be reading still.
    pub is_piped: AtomicBool,
}

impl Relay {
    /// Carries the client's lines to the server. With a classifier, some go to the guard instead.
    pub fn upstream(&self, from: File, classifier: Option<&Classifier>) {
        let pass = |lines: &[u8]| self.pass(lines);
        let mut lines = Chunks::new(from);
        let mut idle_since = Instant::now();
        while let Some(chunk) = lines.next() {
            // An operator's requests through a plain tap need the type of the client's ids too.
            if let (Chunk::Lines(lines), None, false) = (&chunk, classifier, self.ids.knows_client()) {
                _ = self.ids.observe_client(lines.split(|byte| *byte == b'\n').next().unwrap_or_default());
            }
            match (chunk, classifier) {
                (Chunk::Lines(lines), _) if self.faults.wants_requests() => {
                    for line in lines.split_inclusive(|byte| *byte == b'\n') {
                        self.handle_with_faults(
                            line,
                            classifier.map_or(RequestClass::Pass, |classifier| self.classify(classifier, line)),
                        );
                    }
                }
                (Chunk::Lines(lines), None) => pass(lines),
                (Chunk::Lines(lines), Some(classifier)) => split(
                    lines,
                    pass,
                    |line| match self.classify(classifier, line) {
                        RequestClass::Pass => None,
                        class => Some(RelayEvent::Request(class, without_newline(line).to_vec())),
                    },
                    &self.events,
                ),
                (Chunk::Oversized, None) => self.pass_oversized(&mut lines, &self.server, |frame| Event::Send(frame)),
                (Chunk::Oversized, Some(_)) => {
                    let start = lines.start().to_vec();
                    _ = lines.drain_line(&mut io::sink());
                    _ = self.events.blocking_send(RelayEvent::Request(
                        RequestClass::Refuse("it is over the limit of 64 MiB"),
                        start,
                    ));
                }
            }
            idle_since = Instant::now();
        }
        let how = if idle_since.elapsed() < END_OF_SCRIPT { HangUp::EndOfScript } else { HangUp::Disconnect };
        _ = self.events.blocking_send(RelayEvent::Hangup(how));
    }

    fn classify(&self, classifier: &Classifier, line: &[u8]) -> RequestClass {
        match (classifier.classify(line), self.ids.observe_client(line)) {
            (RequestClass::Pass, Err(IdInUse)) => RequestClass::Refuse(IdInUse::PROBLEM),
            (class, _) => class,
        }
    }

    pub fn pass(&self, lines: &[u8]) {
        self.record(lines, |frame| Event::Send(frame));
        _ = self.server.write(lines);
    }

    /// Handles one line from the client while faults are active.
    fn handle_with_faults(&self, line: &[u8], class: RequestClass) {
        if self.faults.is_disconnected() {
            return self.record(line, |frame| Event::Ask(frame));
        }
        let faulted = match class {
            RequestClass::Pass | RequestClass::Call => self.faults.inject(line),
            RequestClass::Cancel | RequestClass::Answer | RequestClass::Refuse(_) => None,
        };
        match (faulted, class) {
            (Some(faulted), _) if faulted.injection.kind().effect() == FaultEffect::Stop => {
                faulted.injection.set_target(FaultTarget::Id(faulted.id.json().into()));
                self.record(line, |frame| Event::Ask(frame));
                self.send_fault_error(&faulted);
            }
            (faulted, RequestClass::Pass) => {
                if let Some(faulted) = faulted {
                    self.faults.register_fault(faulted);
                }
                self.pass(line);
            }
            (Some(faulted), _) => {
                _ = self
                    .events
                    .blocking_send(RelayEvent::FaultedRequest(Box::new(faulted), without_newline(line).to_vec()));
            }
            (None, class) => _ = self.events.blocking_send(RelayEvent::Request(class, without_newline(line).to_vec())),
        }
    }

    /// Sends the client the error that a fault has for it, if the fault has one.
    pub fn send_fault_error(&self, faulted: &FaultedRequest) {
        if let Some(Failure::Error(code)) = faulted.injection.kind().failure() {
            let error = error_response(&faulted.id, code).into_bytes();
            self.record(&error, |frame| Event::Tell(frame));
            self.client.queue(error, &SendGate::default());
        }
    }

    /// Carries the server's lines to the client, apart from the answers that the guard or a fault has to see first.
    pub fn downstream(&self, from: File) {
        let mut lines = Chunks::new(from);
        let mut order = AnswerOrder::default();
        while let Some(chunk) = lines.next() {
            self.stdout_activity.fetch_add(1, Relaxed);
            if self.is_piped.load(Relaxed) && crate::platform::is_stdout_closed() {
                self.record_hangup(HangUp::Disconnect);
            }
            match chunk {
                Chunk::Lines(lines) if self.ids.is_empty() && !self.faults.wants_answers() => {
                    self.pass_to_client(lines);
                }
                // Each line is recorded only once those before it are written, or an answer could overtake them.
                Chunk::Lines(lines) => {
                    for line in lines.split_inclusive(|byte| *byte == b'\n') {
                        self.handle_server_line(line, &mut order);
                    }
                }
                Chunk::Oversized => self.pass_oversized(&mut lines, &self.client, |frame| Event::Recv(frame)),
            }
            self.stdout_activity.fetch_add(1, Relaxed);
        }
        _ = self.events.blocking_send(RelayEvent::OutputClosed);
    }

    fn pass_to_client(&self, lines: &[u8]) {
        self.record(lines, |frame| Event::Recv(frame));
        // A client that has gone leaves the answers to be recorded all the same.
        _ = self.client.write(lines);
    }

    fn handle_server_line(&self, line: &[u8], order: &mut AnswerOrder) {
        let text = decode_lenient(line);
        let messages = Message::parse(&text);
        if messages.iter().any(|message| message.method.is_some()) {
            order.wait_for_answers();
        }
        let event = match messages.first().and_then(|message| self.ids.recognize(message)) {
            Some(OwnMessage::Answer(request)) => RelayEvent::OwnAnswer(request.call, order.begin_answer()),
            Some(OwnMessage::Progress(request)) => {
                RelayEvent::OwnProgress(request, WireMessage::bare(without_newline(line)))
            }
            None => match self.faults.take_answered(line) {
                Some(faulted) => RelayEvent::FaultedResponse(Box::new(faulted), without_newline(line).to_vec()),
                None => return self.pass_to_client(line),
            },
        };
        self.record(line, |frame| Event::Recv(frame));
        if let RelayEvent::OwnProgress(OwnRequest { requester: Some(requester), .. }, _) = &event
            && let Some(progress) = requester.translate_progress(WireMessage::bare(line))
        {
            _ = self.client.write(&progress.bytes);
        }
        _ = self.events.blocking_send(event);
    }

    /// Passes stderr on as it comes, and records it in whole lines, so that no credential is split.
    pub fn stderr(&self, mut from: File) {
        let mut buffer = vec![0; READ_BYTES];
        let mut pending = Vec::new();
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            self.stderr_activity.fetch_add(1, Relaxed);
            pending.extend_from_slice(&buffer[..len]);
            let is_due = len == 0 || pending.len() > MAX_STDERR_LINE_BYTES;
            let whole = if is_due { pending.len() } else { memchr::memrchr(b'\n', &pending).map_or(0, |at| at + 1) };
            if whole > 0 {
                self.record(&pending[..whole], |frame| Event::Stderr(frame));
                pending.drain(..whole);
            }
            write_stderr(&buffer[..len]);
            self.stderr_activity.fetch_add(1, Relaxed);
            if len == 0 {
                return;
            }
        }
    }

    pub fn record(&self, lines: &[u8], describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        if let Some((sink, link)) = &self.sink {
            self.check(sink.append_lines(*link, lines, describe));
        }
    }

    pub fn record_hangup(&self, how: HangUp) {
        self.is_piped.store(how == HangUp::EndOfScript, Relaxed);
        if let Some((sink, link)) = &self.sink {
            self.check(sink.append(Event::Hangup(Hangup { link: *link, how })));
        }
    }

    fn pass_oversized(&self, lines: &mut Chunks, to: &PipeWriter, describe: for<'a> fn(Frame<'a>) -> Event<'a>) {
        if let Some((sink, link)) = &self.sink {
            let cut = Some(Shape::Cut);
            self.check(sink.append(describe(Frame { shape: cut, ..Frame::new(*link, lines.start()) })));
        }
        if to.with_lock(|pipe| lines.drain_line(pipe)).is_err() {
            _ = lines.drain_line(&mut io::sink());
        }
    }

    fn check<T>(&self, recorded: Result<T, journal::Error>) {
        if let Err(error) = recorded
            && !self.has_warned.swap(true, Relaxed)
        {
            warn_recording_failed(&error);
        }
    }
}

/// Writes all of it to our stderr, which we share with a client that may have made it non-blocking.
fn write_stderr(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        match io::stderr().write(bytes) {
            Ok(len @ 1..) => bytes = &bytes[len..],
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                std::thread::sleep(std::time::Duration::from_millis(5));
            }
            _ => return,
        }
    }
}

/// Forwards runs of lines, and sends an event for each line that `take` wants, all in their order.
fn split(lines: &[u8], pass: impl Fn(&[u8]), take: impl Fn(&[u8]) -> Option<RelayEvent>, events: &Sender<RelayEvent>) {
    let mut run = 0;
    let mut from = 0;
    let ends = memchr::memchr_iter(b'\n', lines).map(|at| at + 1);
    for to in ends.chain((!lines.ends_with(b"\n")).then_some(lines.len())) {
        if let Some(event) = take(&lines[from..to]) {
            if run < from {
                pass(&lines[run..from]);
            }
            _ = events.blocking_send(event);
            run = to;
        }
        from = to;
    }
    if run < lines.len() {
        pass(&lines[run..]);
    }
}
