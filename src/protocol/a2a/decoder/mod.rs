//! Follows each exchange with an agent, and says what it shows about attempts and tasks.

mod acp_runs;

use std::collections::HashMap;

use serde_json::Value;

use super::chunks::ChunkChecker;
use super::outcome::DispatchError;
use super::parse_response::Kind;
use super::{Dialect, Op, ParsedRequest, ParsedResponse, PeerError, ResponseHead, search, task};
use crate::engine::{
    AbandonReason, CallEvent, Cause, ChunkRef, Key, MessageRef, Outcome, RecordRef, TaskId, TaskPhase, TaskUpdate, Time,
};
use crate::journal::{End, ExchangeEnding, ExchangeId, Frame, LinkId, Response, Shape};
use crate::net::MAX_FRAME_BYTES;
use crate::protocol::acp;
use crate::protocol::jsonrpc::texts_of;
use crate::util::json::parse_bounded;
use crate::util::text::{excerpt, size};

#[derive(Debug)]
pub enum Signal {
    Event(usize, CallEvent),
    /// For every call on this peer that has the task.
    TaskUpdate(TaskId, TaskUpdate),
    /// A task's history holds the message with this key.
    TaskHasKey(TaskId, Key),
}

/// Whose request an exchange carries.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// The call that it is an attempt of, or is made for.
    pub call: usize,
    pub attempt: Option<usize>,
    /// It is a tapped agent's, so that agent hears the answer, and no decision of ours is on record.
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
    /// For a send, the error that it failed with. For a read, the send whose error it puts to the test.
    suspected_refusal: Option<SuspectedRefusal>,
    op: Op,
    dialect: Dialect,
    origin: Origin,
    source: u64,
    /// The task that it is about, and whether that was working when it last said.
    task: Option<(TaskId, bool)>,
    /// It answers a task, so its stream may open with the question that it answers.
    is_answer: bool,
    head: Option<ResponseHead>,
    has_responded: bool,
    /// It has told where a task stands.
    has_reported_status: bool,
    chunks: ChunkChecker,
    /// How its task came to rest, if that is kept back.
    pending_status: Option<(TaskId, TaskUpdate)>,
    /// What its latest event says, if that is a message where an update was due.
    last_message: Option<String>,
    /// Part of it was malformed, so the artifacts that it goes on to build would have a gap.
    is_corrupt: bool,
    /// The start of a body that stops short, which is the agent's fault only if the connection held.
    truncated_body: Option<String>,
    /// It has told of its task's end.
    is_complete: bool,
    /// A fault keeps what it says from the tapped agent that asked.
    is_muted: bool,
}

/// Call `sent`, `responded`, `received`, `ended` and `closed` in the order of the recording.
#[derive(Default)]
pub struct Decoder {
    exchanges: HashMap<(LinkId, ExchangeId), Exchange>,
    suspected_refusals: HashMap<usize, SuspectedRefusal>,
    /// The end of a call's subscription, which counts if the task then cannot be fetched.
    pending_statuses: HashMap<usize, (TaskId, TaskUpdate)>,
}

impl Decoder {
    pub fn origin(&self, link: LinkId, exchange: ExchangeId) -> Option<Origin> {
        self.exchanges.get(&(link, exchange)).map(|it| it.origin)
    }

    /// Whether anything more that comes on an exchange would count.
    pub fn is_listening(&self, link: LinkId, exchange: ExchangeId) -> bool {
        self.exchanges.get(&(link, exchange)).is_some_and(|it| !it.is_corrupt && !it.is_complete)
    }

    /// Whether a read that fails as this call's send did would show that the send never ran.
    pub fn has_suspected_refusal(&self, call: usize) -> bool {
        self.suspected_refusals.contains_key(&call)
    }

    /// Nobody works on a call any more. A later read may fail for a new reason, such as a token that has expired since.
    pub fn drop_suspected_refusal(&mut self, call: usize) {
        self.suspected_refusals.remove(&call);
    }

    /// What was kept back from a call that is not going to fetch its task after all.
    pub fn take_pending_status(&mut self, call: usize) -> Option<(TaskId, TaskUpdate)> {
        self.pending_statuses.remove(&call)
    }

    /// The exchanges on which a tapped agent waits for a call.
    pub fn tapped_exchanges(&self, call: usize) -> impl Iterator<Item = (ExchangeId, Option<usize>)> {
        let open = self.exchanges.iter().filter(move |(_, it)| it.origin.call == call && it.origin.is_tapped);
        open.map(|((_, exchange), it)| (*exchange, it.origin.attempt))
    }

    pub fn sent(
        &mut self,
        at: (LinkId, ExchangeId),
        asking: &ParsedRequest<'_>,
        origin: Origin,
        body: RecordRef,
    ) -> Vec<Signal> {
        // Only the very next request can put an error to the test.
        let gated = self.suspected_refusals.remove(&origin.call).filter(|_| asking.op == Op::Get);
        let exchange = Exchange {
            suspected_refusal: gated,
            op: asking.op,
            dialect: asking.dialect,
            origin,
            source: if asking.op.is_stream() { body.0.into() } else { ChunkRef::ANSWER },
            task: asking.task.clone().map(|task| (task, false)),
            is_answer: asking.is_answer(),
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
        let cancelled = asking.task.clone().filter(|_| asking.op == Op::Cancel && origin.is_tapped);
        Vec::from_iter(cancelled.map(|task| Signal::TaskUpdate(task, TaskUpdate::CancelRequested)))
    }

    /// Says whether a fault keeps what comes on an exchange from the tapped agent that asked.
    pub fn set_muted(&mut self, at: (LinkId, ExchangeId), is_muted: bool) {
        self.exchanges.entry(at).and_modify(|exchange| exchange.is_muted = is_muted);
    }

    pub fn responded(&mut self, response: &Response, wall: Time) -> Vec<Signal> {
        let mut signals = Vec::new();
        if let Some(exchange) = self.exchanges.get_mut(&(response.link, response.exchange)) {
            let head = *exchange.head.insert(ResponseHead::of(response, wall));
            let run = response.headers.get(acp::RUN_HEADER).filter(|_| !head.is_failure());
            if let Some(run) = run.filter(|_| exchange.dialect == Dialect::ACP).and_then(|id| acp::run::id(id)) {
                exchange.set_run_id(run, None, &mut signals);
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
            let or_swollen = if head.is_grpc { " or too large once decoded" } else { "" };
            let problem = format!("is over the limit of {}{or_swollen}, and was cut", size(MAX_FRAME_BYTES as u64));
            exchange.handle_malformed(problem, None, &mut signals);
        }
        for (text, member) in texts_of(frame).0.iter().zip(0..u16::MAX) {
            let reply = (body, member);
            match PeerError::classify(text, head) {
                _ if exchange.is_corrupt => {}
                None if head.is_grpc => {
                    exchange.handle_malformed("is not the protobuf message that was due".into(), None, &mut signals);
                }
                None if frame.shape.is_none() && is_truncated_json(text) => {
                    exchange.truncated_body = Some(excerpt(text))
                }
                None => {
                    exchange.handle_malformed(format!("is not a JSON object: {}", excerpt(text)), None, &mut signals)
                }
                Some(Ok(result)) => exchange.handle_result(result, reply, &mut signals),
                Some(Err(fault)) => exchange.handle_error(&fault, Some(reply), &mut signals),
            }
        }
        self.suspected_refusals.extend(exchange.take_suspected_refusal());
        self.pending_statuses.extend(exchange.pending_status.take().map(|news| (exchange.origin.call, news)));
        signals
    }

    pub fn ended(&mut self, end: &End) -> Vec<Signal> {
        let mut signals = Vec::new();
        let Some(mut exchange) = self.exchanges.remove(&(end.link, end.exchange)) else { return signals };
        let Origin { call, attempt, .. } = exchange.origin;
        if let Some(attempt) = attempt.filter(|_| end.how == ExchangeEnding::Left) {
            signals.push(Signal::Event(call, CallEvent::Abandoned { attempt, why: AbandonReason::Disconnect }));
        }
        if let Some(Err(fault)) =
            exchange.head.filter(|_| !exchange.has_responded).and_then(|head| PeerError::classify("", head))
        {
            exchange.handle_error(&fault, None, &mut signals);
            self.suspected_refusals.extend(exchange.take_suspected_refusal());
        }
        if let Some(start) = exchange.truncated_body.take().filter(|_| end.how == ExchangeEnding::Complete) {
            exchange.handle_malformed(format!("is not a JSON object: {start}"), None, &mut signals);
        }
        if exchange.op == Op::Get
            && let Some((task, news)) = self.pending_statuses.remove(&call).filter(|_| !exchange.has_reported_status)
        {
            signals.push(Signal::TaskUpdate(task, news));
        }
        // On the SDKs of 0.3, a message ends the agent's work, and its task is then working for ever.
        if let (Some(words), Some((task, true))) = (exchange.last_message.take(), exchange.task.clone())
            && end.how == ExchangeEnding::Complete
            && !exchange.origin.is_tapped
        {
            let text = format!("its stream ended with a message, and with no final state: {words}");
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
        for (_, exchange) in self.exchanges.extract_if(|(its, _), _| *its == link) {
            exchange.finish(Outcome::Lost(Cause::transient(reason)), &mut signals);
        }
        signals
    }
}

impl Exchange {
    /// Whether a tapped agent hears what it says.
    fn reaches_client(&self) -> bool {
        self.origin.is_tapped && !self.is_muted
    }

    fn handle_result(&mut self, result: &str, reply: MessageRef, signals: &mut Vec<Signal>) {
        if self.op == Op::List && self.origin.is_tapped {
            let page: Value = parse_bounded(result).unwrap_or_default();
            page["tasks"].as_array().into_iter().flatten().for_each(|task| signal_keys_in(task, signals));
        }
        if self.op == Op::List || self.op.is_card() {
            return self.conclude(Outcome::Success, Some(reply), signals);
        }
        if self.dialect == Dialect::ACP {
            return self.handle_run_result(result, reply, signals);
        }
        let said = match ParsedResponse::parse(result) {
            Ok(said) => said,
            Err(problem) => {
                return self.handle_malformed(format!("{problem}: {}", excerpt(result)), Some(reply), signals);
            }
        };
        self.last_message = (said.task.is_none() && self.has_responded).then(|| excerpt(&task::output(&said.value())));
        let Some(id) = said.task.clone() else {
            if let Some(words) = &self.last_message {
                let text = format!("the agent put a message in its task's stream: {words}");
                signals.push(Signal::Event(self.origin.call, CallEvent::Noted(text)));
            }
            return self.conclude(Outcome::Success, Some(reply), signals);
        };
        let (mut status, is_first) = (said.status().filter(|_| said.kind != Kind::Artifact), !self.has_responded);
        // An agent may pass on the events of its own subtasks, which are no second run of this call.
        if self.op.is_send() && self.task.is_none() {
            let named = TaskUpdate::Named { attempt: self.origin.attempt.filter(|_| is_first) };
            signals.push(Signal::Event(self.origin.call, CallEvent::Task(id.clone(), named)));
        } else if self.origin.is_tapped && said.is_whole() && self.origin.attempt.is_some() {
            signal_keys_in(&parse_bounded(said.json).unwrap_or_default(), signals);
        }
        self.conclude(if self.op.is_send() { Outcome::Accepted } else { Outcome::Success }, Some(reply), signals);
        status.take_if(|(phase, _)| {
            phase.is_interrupted() && is_first && said.is_whole() && self.is_answer && self.op == Op::Stream
        });
        let (own, is_working) = self.task.get_or_insert((id.clone(), true));
        if *own == id {
            let problem = self.op.is_stream().then(|| self.chunks.check(&said)).flatten();
            signals.extend(problem.map(|problem| Signal::Event(self.origin.call, CallEvent::Noted(problem))));
            *is_working = status.as_ref().map_or(*is_working, |(phase, _)| *phase == TaskPhase::Working);
            self.is_complete = status.as_ref().is_some_and(|(phase, _)| phase.is_terminal());
        }
        // A subscription may miss chunks, or repeat one that its snapshot held, as the Python SDK's does.
        // Leaving its end unsaid has the whole task fetched.
        let is_end = *own == id && !*is_working && said.kind == Kind::Status;
        let heard = TaskUpdate::Reported {
            status,
            chunk: ChunkRef { message: reply, source: self.source, is_whole: said.is_whole() },
        };
        if is_end && self.op == Op::Subscribe && !self.origin.is_tapped {
            (self.pending_status, self.is_complete) = (Some((id, heard)), true);
            return;
        }
        self.has_reported_status = true;
        signals.push(Signal::TaskUpdate(id.clone(), heard));
        signals.extend(self.reaches_client().then_some(Signal::TaskUpdate(id, TaskUpdate::SeenByClient(true))));
    }

    fn take_suspected_refusal(&mut self) -> Option<(usize, SuspectedRefusal)> {
        self.suspected_refusal.take_if(|_| self.op.is_send()).map(|gated| (self.origin.call, gated))
    }

    /// Notes a send's error that may be a refusal, or finds that a read has failed alike.
    fn check_refusal(&mut self, fault: &PeerError, answer: Option<MessageRef>, signals: &mut Vec<Signal>) {
        let (Origin { call, attempt, is_tapped }, dialect) = (self.origin, self.dialect);
        let Some(gate) = fault.dispatch_error(dialect).filter(|_| !self.has_responded) else { return };
        if self.op.is_send() {
            // No read follows a tapped agent's own send at once, and its credentials may have expired by a later one.
            let can_test = !is_tapped || matches!(gate, DispatchError::Code(_));
            self.suspected_refusal =
                attempt.filter(|_| can_test).map(|attempt| SuspectedRefusal { attempt, dialect, error: gate, answer });
        } else if let Some(send) =
            self.suspected_refusal.take().filter(|send| (send.dialect, send.error) == (dialect, gate))
        {
            let fact =
                CallEvent::Concluded { attempt: send.attempt, outcome: fault.confirmed_refusal(), answer: send.answer };
            signals.push(Signal::Event(call, fact));
        }
    }

    fn handle_error(&mut self, fault: &PeerError, reply: Option<MessageRef>, signals: &mut Vec<Signal>) {
        self.check_refusal(fault, reply, signals);
        // On the SDKs of 0.3, an agent that raises leaves its task working for ever.
        if let Some((task, true)) = self.task.clone().filter(|_| self.has_responded && self.op.is_send()) {
            signals.push(Signal::TaskUpdate(task, TaskUpdate::StreamFailed(fault.cause().text)));
        }
        if self.has_responded {
            signals.push(Signal::Event(
                self.origin.call,
                CallEvent::Noted(format!("later in a stream, {}", fault.cause().text)),
            ));
        }
        if let Some((task, _)) = self.task.clone().filter(|_| self.origin.is_tapped && !self.op.is_send()) {
            signals.extend(
                (self.op == Op::Cancel)
                    .then(|| Signal::TaskUpdate(task.clone(), TaskUpdate::CancelFailed(fault.cause()))),
            );
            signals.extend(fault.is_not_found().then_some(Signal::TaskUpdate(task, TaskUpdate::Forgotten)));
        }
        self.conclude(fault.outcome(self.dialect), reply, signals);
    }

    fn handle_malformed(&mut self, problem: String, reply: Option<MessageRef>, signals: &mut Vec<Signal>) {
        let what = if self.op.is_stream() { "an event" } else { "the answer" };
        let asked = if self.dialect == Dialect::ACP { "a run" } else { self.op.name() };
        let text = format!("{what} for {asked} is malformed: it {problem}");
        signals.push(Signal::Event(self.origin.call, CallEvent::Noted(text.clone())));
        self.conclude(Outcome::Unclear(Cause::transient(text)), reply, signals);
        // A tapped agent will not ask again, so the rest of its stream is all that there is to go by.
        self.is_corrupt = !self.origin.is_tapped && self.task.is_some();
        self.has_responded = self.task.is_some();
    }

    fn conclude(&mut self, outcome: Outcome, answer: Option<MessageRef>, signals: &mut Vec<Signal>) {
        let is_first = !std::mem::replace(&mut self.has_responded, true);
        if let Some(attempt) = self.origin.attempt.filter(|_| is_first) {
            signals.push(Signal::Event(self.origin.call, CallEvent::Concluded { attempt, outcome, answer }));
        }
    }

    fn finish(mut self, outcome: Outcome, signals: &mut Vec<Signal>) {
        self.conclude(outcome, None, signals);
        // A stream that closes while its task works has been lost, however tidily it closed.
        if let Some((task, true)) = self.task.take().filter(|_| self.reaches_client() && self.op.is_stream()) {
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
