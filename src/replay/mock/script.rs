//! Which recorded attempt answers a request.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Notifier;
use crate::engine::{Attempt, AttemptEnd, Call, CallIndex, CallKind, Digest, MessageRef, Outcome, Time};
use crate::journal;
use crate::protocol::mcp::key::KeyPath;
use crate::protocol::{a2a, mcp};
use crate::replay::json_diff::Differences;
use crate::replay::normalize;
use crate::secrets::mask;
use crate::session::Session;
use crate::session::state::kind_of;
use crate::util::json::{self, Sorted, digest_of};
use crate::util::progress;
use crate::util::text::{nearest, plural, truncate};

/// How many recorded requests are read in search of the nearest one.
const MAX_CANDIDATES: usize = 1_000;
/// How many differences from the nearest request an error names.
const NAMED_DIFFERENCES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum ResponseKind {
    /// The peer's answer, and whether that was a success.
    Answer(MessageRef, bool),
    /// An imported trace says how the attempt with this index ended, and does not hold the answer.
    NotInTrace(usize),
    /// The caller gave up before anything came.
    NoResponse,
    /// The connection broke.
    Disconnect,
}

/// The response that one attempt got.
#[derive(Clone, Copy, Debug)]
pub struct RecordedResponse {
    pub call: CallIndex,
    pub kind: ResponseKind,
    /// The index of the call's task that the attempt started.
    pub task: Option<usize>,
    at: Time,
    /// The request was a guard's own lookup, which the client never made.
    is_guard_lookup: bool,
}

#[derive(Default)]
struct ResponseQueue {
    responses: Vec<RecordedResponse>,
    served: usize,
}

pub struct Request<'a> {
    pub method: &'a str,
    pub name: &'a str,
    /// The arguments without ids, keys and `_meta`. If a trace does not hold them, they are null and match any others.
    pub arguments: Value,
}

impl Request<'_> {
    fn kind(&self) -> CallKind {
        kind_of(self.method)
    }

    fn digest(&self) -> Digest {
        digest_of(&(self.method, self.name, Sorted(&self.arguments)))
    }

    fn title(&self) -> String {
        let brief = if self.kind() == CallKind::Send { a2a::message::brief(&self.arguments.to_string()) } else { None };
        let brief = brief.unwrap_or_else(|| json::brief(&self.arguments.to_string(), &["uri".into()]));
        truncate(format!("{} {brief}", if self.name.is_empty() { self.method } else { self.name }).trim_end(), 120)
    }
}

pub struct ResponseIndex {
    queues: HashMap<Digest, ResponseQueue>,
    /// The first call of each distinct request, oldest first.
    pub first_calls: Vec<CallIndex>,
    /// The first call of each request that was recorded with a mask, which any value matches.
    masked: Vec<(Digest, CallIndex)>,
    /// Where each tool was seen to take a key.
    pub key_paths: HashMap<Box<str>, KeyPath>,
    notify: Notifier,
}

impl ResponseIndex {
    pub fn new(session: &Session, peer: &str, notify: Notifier) -> Result<ResponseIndex, journal::Error> {
        let mut index = ResponseIndex {
            queues: HashMap::new(),
            first_calls: Vec::new(),
            masked: Vec::new(),
            key_paths: HashMap::new(),
            notify,
        };
        let calls = progress::track("Indexing calls", session.calls().iter_indexed());
        for (call_index, call) in calls.filter(|(_, call)| *call.target.peer == *peer && !call.attempts.is_empty()) {
            let responses = recorded_responses(session, call_index, call);
            if responses.is_empty() {
                continue;
            }
            if call.claims.key_argument && !index.key_paths.contains_key(&call.target.name) {
                index.key_paths.insert(call.target.name.clone(), normalize::arguments(session, call)?.1);
            }
            let request = request(session, call)?;
            let queue = index.queues.entry(request.digest()).or_default();
            if queue.responses.is_empty() && request.arguments.to_string().contains(mask::PREFIX) {
                index.masked.push((request.digest(), call_index));
            }
            if queue.responses.is_empty() {
                index.first_calls.push(call_index);
            }
            queue.responses.extend(responses);
        }
        for ResponseQueue { responses, .. } in index.queues.values_mut() {
            if responses.iter().any(|response| !response.is_guard_lookup) {
                responses.retain(|response| !response.is_guard_lookup);
            }
            responses.sort_by_key(|response| response.at);
        }
        Ok(index)
    }

    pub fn has(&self, request: &Request<'_>) -> bool {
        self.queues.contains_key(&request.digest())
    }

    /// The next response to a request, or the last response again once they have run out. A request that was not
    /// recorded gets a JSON-RPC error.
    pub fn next(&mut self, session: &Session, request: &Request<'_>) -> Result<RecordedResponse, Value> {
        let unknown = Request { arguments: Value::Null, ..*request };
        let digest = if self.has(request) {
            request.digest()
        } else {
            self.masked_match(session, request).unwrap_or_else(|| unknown.digest())
        };
        let Some(queue) = self.queues.get_mut(&digest) else { return Err(self.not_recorded_error(session, request)) };
        queue.served += 1;
        let response = queue.responses[queue.served.min(queue.responses.len()) - 1];
        if queue.served == queue.responses.len() + 1 && session.calls()[response.call].is_write() {
            let recorded = plural(queue.responses.len(), "time");
            (self.notify)(&format!("`{}` was recorded {recorded}, so its last answer is repeated.", request.title()));
        }
        if matches!(response.kind, ResponseKind::NoResponse | ResponseKind::Disconnect) {
            (self.notify)(&format!("`{}` gets no answer, as in the recording.", request.title()));
        }
        Ok(response)
    }

    /// The recorded request that differs from `incoming` only by its masks. Of several, the first with responses left
    /// is chosen, or else the last.
    fn masked_match(&self, session: &Session, incoming: &Request<'_>) -> Option<Digest> {
        let mut last = None;
        for (digest, call_index) in &self.masked {
            let call = &session.calls()[*call_index];
            let is_same_target = &*call.target.method == incoming.method
                && (incoming.method == mcp::READ || &*call.target.name == incoming.name);
            if !is_same_target {
                continue;
            }
            let Ok(recorded) = request(session, call) else { continue };
            let mut differences = Differences::default();
            differences.compare(&recorded.arguments, &incoming.arguments, &[]);
            if differences.is_empty() {
                last = Some(*digest);
                if self.queues.get(digest).is_some_and(|queue| queue.served < queue.responses.len()) {
                    break;
                }
            }
        }
        last
    }

    fn not_recorded_error(&self, session: &Session, incoming: &Request<'_>) -> Value {
        let mut message = format!("`{}` is not in the recording, and nothing was run.", incoming.title());
        let mut data = json!({"nearest": null});
        if let Some((call, near, differences)) = self.nearest(session, incoming) {
            message += &format!(" The nearest is `{}` (call {})", near.title(), call.id);
            let named = differences
                .kept
                .iter()
                .take(NAMED_DIFFERENCES)
                .map(|difference| format!("; {}", difference.describe()));
            message.extend(named.chain([".".into()]));
            data["nearest"] =
                json!({"call": call.id, "method": near.method, "name": near.name, "arguments": near.arguments});
        }
        (self.notify)(&message);
        let is_known = matches!(incoming.kind(), CallKind::Tool | CallKind::Fetch | CallKind::Send);
        json!({"code": if is_known { -32602 } else { -32601 }, "message": message, "data": data})
    }

    /// Of the requests with the nearest name, the one whose arguments differ the least.
    fn nearest<'a>(
        &self,
        session: &'a Session,
        incoming: &Request<'_>,
    ) -> Option<(&'a Call, Request<'a>, Differences)> {
        let all = || self.first_calls.iter().map(|call_index| &session.calls()[*call_index]);
        let has_method = all().any(|call| &*call.target.method == incoming.method);
        let similar = || {
            all()
                .filter(|call| if has_method { &*call.target.method == incoming.method } else { call.target.is_work() })
        };
        let name = similar().map(|call| &*call.target.name).find(|name| *name == incoming.name);
        let name =
            name.or_else(|| nearest(incoming.name, similar().take(MAX_CANDIDATES).map(|call| &*call.target.name)))?;
        let title = incoming.title();
        let compare = |call: &'a Call| {
            let near = request(session, call).ok()?;
            let mut differences = Differences::default();
            differences.compare(&near.arguments, &incoming.arguments, &[]);
            Some((call, near, differences))
        };
        let candidates = similar().filter(|call| &*call.target.name == name).take(MAX_CANDIDATES).filter_map(compare);
        candidates.min_by_key(|(_, near, differences)| {
            (differences.kept.len() + differences.more, strsim::levenshtein(&title, &near.title()))
        })
    }
}

fn request<'a>(session: &Session, call: &'a Call) -> Result<Request<'a>, journal::Error> {
    Ok(Request { method: &call.target.method, name: &call.target.name, arguments: normalize::request(session, call)? })
}

/// The response to each attempt of a call, as its caller saw it.
fn recorded_responses(session: &Session, call_index: CallIndex, call: &Call) -> Vec<RecordedResponse> {
    let is_guard_lookup = session.state.is_tap && call.target.is_work() && !call.is_own_work();
    let response = |kind: ResponseKind, task: Option<usize>, at: Time| RecordedResponse {
        call: call_index,
        kind,
        task,
        at,
        is_guard_lookup,
    };
    // A task that was found by a search has no attempt, and belongs to one whose reply was lost.
    let mut found = call.tasks().iter().enumerate().filter(|(_, task)| task.attempt.is_none()).map(|(at, _)| at);
    let mut responses = Vec::new();
    for (at, attempt) in call.attempts.iter().enumerate() {
        let is_inherited = call.generation > 0 && attempt.started.wall.0 < session.started().as_microsecond();
        // A refusal that a later attempt got past was about a session or a login, and a mock has neither.
        let is_passed_over = attempt.never_ran() && (attempt.answer.is_none() || at + 1 < call.attempts.len());
        if !is_inherited && !is_passed_over {
            let task = call.tasks().iter().position(|task| task.attempt == Some(at)).or_else(|| found.next());
            // An injected fault was the tap's doing, and the peer did answer.
            let has_fault = call.faults().iter().any(|fault| fault.attempt() == Some(at));
            let kind = match attempt.answer {
                Some(reply) if has_fault => ResponseKind::Answer(reply, attempt.succeeded()),
                _ => response_kind(at, attempt, call.gaps.frames || !call.is_send()),
            };
            responses.push(response(kind, task, attempt.started.steady));
        }
    }
    // A retry that a guard answered never reached the peer, and gets the answer that the peer gave.
    if let Some(reply) = call.answer() {
        let kind = ResponseKind::Answer(reply, call.task().is_some() || call.attempts.iter().any(Attempt::succeeded));
        let task = call.task().and_then(|lead| call.tasks().iter().position(|task| task.id == lead.id));
        responses.extend(call.absorbed_retries().map(|retry| response(kind, task, retry.matched_at)));
    }
    responses
}

fn response_kind(attempt_index: usize, attempt: &Attempt, may_lack_answer: bool) -> ResponseKind {
    // A caller that abandoned a task's stream still got the answer that began it.
    let was_accepted = matches!((&attempt.outcome, attempt.abandoned), (Some((at, Outcome::Accepted)), Some((left, _))) if *at <= left);
    match (attempt.end(), attempt.answer) {
        (None | Some((_, AttemptEnd::TimedOut | AttemptEnd::Abandoned)), _) if !was_accepted => {
            ResponseKind::NoResponse
        }
        (_, Some(reply)) => ResponseKind::Answer(reply, attempt.succeeded()),
        (_, None) if attempt.answered_at().is_some() && may_lack_answer => ResponseKind::NotInTrace(attempt_index),
        (_, None) => ResponseKind::Disconnect,
    }
}
