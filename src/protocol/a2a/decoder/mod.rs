//! Follows each exchange with an A2A peer, and reports what it shows about attempts and tasks.

mod acp_runs;

use std::collections::HashMap;

use serde_json::Value;

use super::chunks::ChunkChecker;
use super::outcome::DispatchError;
use super::parse_response::Kind;
use super::{Dialect, Op, ParsedRequest, ParsedResponse, PeerError, ResponseHead, search, task};
use crate::engine::{
    AbandonReason, CallEvent, CallIndex, Cause, ChunkRef, Key, MessageRef, Outcome, RecordRef, TaskId, TaskPhase,
    TaskUpdate, Time,
};
use crate::journal::{End, ExchangeEnding, ExchangeId, Frame, LinkId, Response, Shape};
use crate::net::MAX_FRAME_BYTES;
use crate::protocol::jsonrpc::texts_of;
use crate::util::json::parse_bounded;
use crate::util::text::{excerpt, size};

#[derive(Debug)]
pub enum Signal {
    Event(CallIndex, CallEvent),
    /// An update that applies to every call on this peer that has the task.
    TaskUpdate(TaskId, TaskUpdate),
    /// A task's history holds the message with this key.
    TaskHasKey(TaskId, Key),
}

/// Whose request an exchange carries.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The call that the request is an attempt of, or is made for.
    pub call: CallIndex,
    pub attempt: Option<usize>,
    /// The request is a tapped client's, so that client receives the answer, and no decision of ours is on record.
    pub is_tapped: bool,
}

/// A send that failed with an error which a read may show to be a refusal.
struct SuspectedRefusal {
    attempt: usize,
    dialect: Dialect,
    error: DispatchError,
    answer: Option<MessageRef>,
}

struct Exchange {
    /// For a send, the error that the send failed with. For a read, the send whose error the read tests.
    suspected_refusal: Option<SuspectedRefusal>,
    op: Op,
    dialect: Dialect,
    origin: Origin,
    source: u64,
    /// The task that the exchange is about, and whether the task was last reported as working.
    task: Option<(TaskId, bool)>,
    /// The request answers a task, so the stream may open with the question that was answered.
    is_answer: bool,
    head: Option<ResponseHead>,
    has_responded: bool,
    /// The exchange has reported a task's status.
    has_reported_status: bool,
    chunks: ChunkChecker,
    /// The status that the exchange's task stopped in, if that is held back until the task is fetched.
    pending_status: Option<(TaskId, TaskUpdate)>,
    /// The text of the latest event, if that event is a message where an update was due.
    last_message: Option<String>,
    /// Part of the response was malformed, so artifacts built from the rest would have a gap.
    is_corrupt: bool,
    /// The start of a truncated body, which is the peer's fault only if the connection held.
    truncated_body: Option<String>,
    /// The exchange has reported its task's end.
    is_complete: bool,
    /// An injected fault keeps the response from the tapped client.
    is_muted: bool,
}

/// Call `sent`, `responded`, `received`, `ended` and `closed` in the order of the recording.
#[derive(Default)]
pub struct Decoder {
    exchanges: HashMap<(LinkId, ExchangeId), Exchange>,
    suspected_refusals: HashMap<CallIndex, SuspectedRefusal>,
    /// The end of a call's subscription, which counts if the task then cannot be fetched.
    pending_statuses: HashMap<CallIndex, (TaskId, TaskUpdate)>,
}

impl Decoder {
    pub fn origin(&self, link: LinkId, exchange: ExchangeId) -> Option<Origin> {
        self.exchanges.get(&(link, exchange)).map(|state| state.origin)
    }

    /// Whether anything more that comes on an exchange would count.
    pub fn is_listening(&self, link: LinkId, exchange: ExchangeId) -> bool {
        self.exchanges.get(&(link, exchange)).is_some_and(|state| !state.is_corrupt && !state.is_complete)
    }

    /// Whether a read that fails as this call's send did would show that the send never ran.
    pub fn has_suspected_refusal(&self, call: CallIndex) -> bool {
        self.suspected_refusals.contains_key(&call)
    }

    /// Forgets a suspected refusal once a call's run has stopped. A later read may fail for a new reason, such as an
    /// expired token.
    pub fn drop_suspected_refusal(&mut self, call: CallIndex) {
        self.suspected_refusals.remove(&call);
    }

    /// The status that was held back from a call that is not going to fetch its task after all.
    pub fn take_pending_status(&mut self, call: CallIndex) -> Option<(TaskId, TaskUpdate)> {
        self.pending_statuses.remove(&call)
    }

    /// The exchanges on which a tapped client waits for a call.
    pub fn tapped_exchanges(&self, call: CallIndex) -> impl Iterator<Item = (ExchangeId, Option<usize>)> {
        let open = self.exchanges.iter().filter(move |(_, state)| state.origin.call == call && state.origin.is_tapped);
        open.map(|((_, exchange), state)| (*exchange, state.origin.attempt))
    }

    pub fn sent(
        &mut self,
        at: (LinkId, ExchangeId),
        request: &ParsedRequest<'_>,
        origin: Origin,
        body: RecordRef,
    ) -> Vec<Signal> {
        // Only the very next request can put an error to the test.
        let suspected_refusal = self.suspected_refusals.remove(&origin.call);
        let exchange = Exchange {
            suspected_refusal: if request.op == Op::Get { suspected_refusal } else { None },
            op: request.op,
            dialect: request.dialect,
            origin,
            source: if request.op.is_stream() { body.0.into() } else { ChunkRef::ANSWER },
            task: request.task.clone().map(|task| (task, false)),
            is_answer: request.is_answer(),
            head: None,
            has_responded: false,
            has_reported_status: false,
            chunks: ChunkChecker::default(),
            pending_status: None,
            last_message: None,
            is_corrupt: false,
            truncated_body: None,
            is_complete: false,
            is_muted: false,
        };
        self.exchanges.insert(at, exchange);
        if request.op == Op::Cancel
            && origin.is_tapped
            && let Some(task) = &request.task
        {
            return vec![Signal::TaskUpdate(task.clone(), TaskUpdate::CancelRequested)];
        }
        Vec::new()
    }

    /// Sets whether an injected fault keeps an exchange's response from the tapped client.
    pub fn set_muted(&mut self, at: (LinkId, ExchangeId), is_muted: bool) {
        if let Some(exchange) = self.exchanges.get_mut(&at) {
            exchange.is_muted = is_muted;
        }
    }

    pub fn responded(&mut self, response: &Response, wall: Time) -> Vec<Signal> {
        let mut signals = Vec::new();
        if let Some(exchange) = self.exchanges.get_mut(&(response.link, response.exchange)) {
            let head = *exchange.head.insert(ResponseHead::of(response, wall));
            if !head.is_failure() {
                exchange.handle_run_header(response, &mut signals);
            } else if let Origin { call, attempt: Some(attempt), .. } = exchange.origin {
                signals.push(Signal::Event(call, CallEvent::HttpErrorReceived { attempt }));
            }
        }
        signals
    }

    pub fn received(&mut self, frame: &Frame<'_>, body: RecordRef) -> Vec<Signal> {
        let mut signals = Vec::new();
        let Some(exchange) = frame.exchange.and_then(|id| self.exchanges.get_mut(&(frame.link, id))) else {
            return signals;
        };
        let head = exchange.head.unwrap_or(ResponseHead::plain(200));
        if frame.shape == Some(Shape::Cut) && !head.is_failure() {
            let or_too_large = if head.is_grpc { " or too large once decoded" } else { "" };
            let problem = format!("is over the limit of {}{or_too_large}, and was cut", size(MAX_FRAME_BYTES as u64));
            exchange.handle_malformed(problem, None, &mut signals);
        }
        for (text, index) in texts_of(frame).0.iter().zip(0..u16::MAX) {
            if exchange.is_corrupt {
                break;
            }
            let reply = (body, index);
            match PeerError::classify(text, head) {
                None if head.is_grpc => {
                    exchange.handle_malformed("is not the protobuf message that was due".into(), None, &mut signals);
                }
                None if frame.shape.is_none() && is_truncated_json(text) => {
                    exchange.truncated_body = Some(excerpt(text));
                }
                None => {
                    exchange.handle_malformed(format!("is not a JSON object: {}", excerpt(text)), None, &mut signals);
                }
                Some(Ok(result)) => exchange.handle_result(result, reply, &mut signals),
                Some(Err(error)) => exchange.handle_error(&error, Some(reply), &mut signals),
            }
        }
        if let Some((call, refusal)) = exchange.take_suspected_refusal() {
            self.suspected_refusals.insert(call, refusal);
        }
        if let Some(status) = exchange.pending_status.take() {
            self.pending_statuses.insert(exchange.origin.call, status);
        }
        signals
    }

    pub fn ended(&mut self, end: &End) -> Vec<Signal> {
        let mut signals = Vec::new();
        let Some(mut exchange) = self.exchanges.remove(&(end.link, end.exchange)) else { return signals };
        let Origin { call, attempt, .. } = exchange.origin;
        if end.how == ExchangeEnding::Left
            && let Some(attempt) = attempt
        {
            signals.push(Signal::Event(call, CallEvent::Abandoned { attempt, why: AbandonReason::Disconnect }));
        }
        if !exchange.has_responded
            && let Some(head) = exchange.head
            && let Some(Err(error)) = PeerError::classify("", head)
        {
            exchange.handle_error(&error, None, &mut signals);
            if let Some((call, refusal)) = exchange.take_suspected_refusal() {
                self.suspected_refusals.insert(call, refusal);
            }
        }
        if let Some(start) = exchange.truncated_body.take()
            && end.how == ExchangeEnding::Complete
        {
            exchange.handle_malformed(format!("is not a JSON object: {start}"), None, &mut signals);
        }
        if exchange.op == Op::Get
            && let Some((task, update)) = self.pending_statuses.remove(&call)
            && !exchange.has_reported_status
        {
            signals.push(Signal::TaskUpdate(task, update));
        }
        // On the SDKs of 0.3, a message ends the peer's work, and its task is then working for ever.
        if let (Some(message), Some((task, true))) = (exchange.last_message.take(), exchange.task.clone())
            && end.how == ExchangeEnding::Complete
            && !exchange.origin.is_tapped
        {
            let text = format!("its stream ended with a message, and with no final state: {message}");
            signals.push(Signal::TaskUpdate(task, TaskUpdate::PollFailed(Cause::permanent(text))));
        }
        let reason = end.reason.as_deref().unwrap_or("no reason given");
        let outcome = match end.how {
            ExchangeEnding::Unsent => Outcome::NotSent(Cause::transient(reason)),
            ExchangeEnding::Refused => Outcome::Refused(Cause::transient("the server refused its HTTP/2 stream")),
            ExchangeEnding::Broken => {
                Outcome::Lost(Cause::transient(format!("the connection broke with no answer ({reason})")))
            }
            _ => Outcome::Lost(Cause::transient("the connection closed with no answer")),
        };
        exchange.finish(outcome, &mut signals);
        signals
    }

    pub fn closed(&mut self, link: LinkId, reason: &str) -> Vec<Signal> {
        let mut signals = Vec::new();
        for (_, exchange) in self.exchanges.extract_if(|(exchange_link, _), _| *exchange_link == link) {
            exchange.finish(Outcome::Lost(Cause::transient(reason)), &mut signals);
        }
        signals
    }
}

impl Exchange {
    /// Whether a tapped client receives this exchange's response.
    fn reaches_client(&self) -> bool {
        self.origin.is_tapped && !self.is_muted
    }

    fn handle_result(&mut self, result: &str, reply: MessageRef, signals: &mut Vec<Signal>) {
        if self.op == Op::List && self.origin.is_tapped {
            let page: Value = parse_bounded(result).unwrap_or_default();
            for task in page["tasks"].as_array().into_iter().flatten() {
                signal_keys_in(task, signals);
            }
        }
        if self.op == Op::List || self.op.is_card() {
            return self.conclude(Outcome::Success, Some(reply), signals);
        }
        if self.dialect == Dialect::ACP {
            return self.handle_run_result(result, reply, signals);
        }
        let response = match ParsedResponse::parse(result) {
            Ok(response) => response,
            Err(problem) => {
                return self.handle_malformed(format!("{problem}: {}", excerpt(result)), Some(reply), signals);
            }
        };
        self.last_message =
            (response.task.is_none() && self.has_responded).then(|| excerpt(&task::output(&response.value())));
        let Some(id) = response.task.clone() else {
            if let Some(message) = &self.last_message {
                let text = format!("the agent put a message in its task's stream: {message}");
                signals.push(Signal::Event(self.origin.call, CallEvent::Noted(text)));
            }
            return self.conclude(Outcome::Success, Some(reply), signals);
        };
        let mut status = if response.kind == Kind::Artifact { None } else { response.status() };
        let is_first = !self.has_responded;
        // A peer may pass on the events of its own subtasks, which are no second run of this call.
        if self.op.is_send() && self.task.is_none() {
            let named = TaskUpdate::Named { attempt: if is_first { self.origin.attempt } else { None } };
            signals.push(Signal::Event(self.origin.call, CallEvent::Task(id.clone(), named)));
        } else if self.origin.is_tapped && response.is_whole() && self.origin.attempt.is_some() {
            signal_keys_in(&parse_bounded(response.json).unwrap_or_default(), signals);
        }
        self.conclude(if self.op.is_send() { Outcome::Accepted } else { Outcome::Success }, Some(reply), signals);
        // The stream of an answer may open with the question that it answers.
        if is_first && response.is_whole() && self.is_answer && self.op == Op::Stream {
            status.take_if(|(phase, _)| phase.is_interrupted());
        }
        let (own, is_working) = self.task.get_or_insert((id.clone(), true));
        if *own == id {
            if self.op.is_stream()
                && let Some(problem) = self.chunks.check(&response)
            {
                signals.push(Signal::Event(self.origin.call, CallEvent::Noted(problem)));
            }
            *is_working = status.as_ref().map_or(*is_working, |(phase, _)| *phase == TaskPhase::Working);
            self.is_complete = status.as_ref().is_some_and(|(phase, _)| phase.is_terminal());
        }
        // A subscription may miss chunks, or repeat one that its snapshot held, as the Python SDK's does.
        // Holding back its last status makes the engine fetch the whole task.
        let is_end = *own == id && !*is_working && response.kind == Kind::Status;
        let update = TaskUpdate::Reported {
            status,
            chunk: ChunkRef { message: reply, source: self.source, is_whole: response.is_whole() },
        };
        if is_end && self.op == Op::Subscribe && !self.origin.is_tapped {
            self.pending_status = Some((id, update));
            self.is_complete = true;
            return;
        }
        self.has_reported_status = true;
        signals.push(Signal::TaskUpdate(id.clone(), update));
        if self.reaches_client() {
            signals.push(Signal::TaskUpdate(id, TaskUpdate::SeenByClient(true)));
        }
    }

    fn take_suspected_refusal(&mut self) -> Option<(CallIndex, SuspectedRefusal)> {
        if !self.op.is_send() {
            return None;
        }
        Some((self.origin.call, self.suspected_refusal.take()?))
    }

    /// Notes a send's error that may be a refusal, or finds that a read has failed alike.
    fn check_refusal(&mut self, error: &PeerError, answer: Option<MessageRef>, signals: &mut Vec<Signal>) {
        let Origin { call, attempt, is_tapped } = self.origin;
        let dialect = self.dialect;
        if self.has_responded {
            return;
        }
        let Some(dispatch_error) = error.dispatch_error(dialect) else { return };
        if self.op.is_send() {
            // No read follows a tapped client's own send at once, and its credentials may have expired by a later one.
            let can_test = !is_tapped || matches!(dispatch_error, DispatchError::Code(_));
            self.suspected_refusal = match attempt {
                Some(attempt) if can_test => Some(SuspectedRefusal { attempt, dialect, error: dispatch_error, answer }),
                _ => None,
            };
        } else if let Some(send) =
            self.suspected_refusal.take().filter(|send| (send.dialect, send.error) == (dialect, dispatch_error))
        {
            let event =
                CallEvent::Concluded { attempt: send.attempt, outcome: error.confirmed_refusal(), answer: send.answer };
            signals.push(Signal::Event(call, event));
        }
    }

    fn handle_error(&mut self, error: &PeerError, reply: Option<MessageRef>, signals: &mut Vec<Signal>) {
        self.check_refusal(error, reply, signals);
        // On the SDKs of 0.3, a peer that raises leaves its task working for ever.
        if self.has_responded
            && self.op.is_send()
            && let Some((task, true)) = self.task.clone()
        {
            signals.push(Signal::TaskUpdate(task, TaskUpdate::StreamFailed(error.cause().text)));
        }
        if self.has_responded {
            signals.push(Signal::Event(
                self.origin.call,
                CallEvent::Noted(format!("later in a stream, {}", error.cause().text)),
            ));
        }
        if self.origin.is_tapped
            && !self.op.is_send()
            && let Some((task, _)) = self.task.clone()
        {
            if self.op == Op::Cancel {
                signals.push(Signal::TaskUpdate(task.clone(), TaskUpdate::CancelFailed(error.cause())));
            }
            if error.is_not_found() {
                signals.push(Signal::TaskUpdate(task, TaskUpdate::Forgotten));
            }
        }
        let outcome = if self.op.is_send() { error.outcome_of_send(self.dialect) } else { error.outcome(self.dialect) };
        self.conclude(outcome, reply, signals);
    }

    fn handle_malformed(&mut self, problem: String, reply: Option<MessageRef>, signals: &mut Vec<Signal>) {
        let what = if self.op.is_stream() { "an event" } else { "the answer" };
        let operation = if self.dialect == Dialect::ACP { "a run" } else { self.op.name() };
        let text = format!("{what} for {operation} is malformed: it {problem}");
        signals.push(Signal::Event(self.origin.call, CallEvent::Noted(text.clone())));
        self.conclude(Outcome::Unclear(Cause::transient(text)), reply, signals);
        // A tapped client will not ask again, so the rest of its stream is all that there is to go by.
        self.is_corrupt = !self.origin.is_tapped && self.task.is_some();
        self.has_responded = self.task.is_some();
    }

    fn conclude(&mut self, outcome: Outcome, answer: Option<MessageRef>, signals: &mut Vec<Signal>) {
        let is_first = !std::mem::replace(&mut self.has_responded, true);
        if is_first && let Some(attempt) = self.origin.attempt {
            signals.push(Signal::Event(self.origin.call, CallEvent::Concluded { attempt, outcome, answer }));
        }
    }

    fn finish(mut self, outcome: Outcome, signals: &mut Vec<Signal>) {
        self.conclude(outcome, None, signals);
        // A stream that closes while its task works has been lost, however tidily it closed.
        if let Some((task, true)) = self.task.take()
            && self.reaches_client()
            && self.op.is_stream()
        {
            signals.push(Signal::TaskUpdate(task, TaskUpdate::SeenByClient(false)));
        }
    }
}

fn is_truncated_json(text: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof())
}

fn signal_keys_in(task: &Value, signals: &mut Vec<Signal>) {
    let Some(id) = task["id"].as_str().map(TaskId::from) else { return };
    signals.extend(search::keys_in(task).filter_map(|key| Some(Signal::TaskHasKey(id.clone(), key.parse().ok()?))));
}
