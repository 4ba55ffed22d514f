//! Which recorded attempt answers a request.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Notifier;
use crate::engine::{Attempt, AttemptEnd, Call, Digest, MessageRef, Outcome, Time};
use crate::journal;
use crate::protocol::mcp;
use crate::protocol::mcp::key::KeyPath;
use crate::replay::json_diff::Differences;
use crate::replay::normalize;
use crate::secrets::mask;
use crate::session::Session;
use crate::util::json::{self, Sorted, digest_of};
use crate::util::text::{nearest, plural, truncate};

/// How many recorded requests are read in search of the nearest one.
const MAX_CANDIDATES: usize = 1_000;
/// How many differences from it an error names.
const NAMED_DIFFERENCES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum ResponseKind {
    /// What the peer said, and whether that was a success.
    Answer(MessageRef, bool),
    /// An imported trace says how the attempt with this number ended, and does not hold the answer.
    NotInTrace(usize),
    /// The caller gave up before anything came.
    NoResponse,
    /// The connection broke.
    Disconnect,
}

/// What one attempt met.
#[derive(Clone, Copy, Debug)]
pub struct RecordedResponse {
    pub call: usize,
    pub kind: ResponseKind,
    /// Which of its call's tasks it started.
    pub task: Option<usize>,
    at: Time,
    /// It was a guard's own lookup, which the agent never made.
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
    /// Without ids, keys and `_meta`. Where a trace does not hold them they are null, and any match.
    pub arguments: Value,
}

impl Request<'_> {
    fn digest(&self) -> Digest {
        digest_of(&(self.method, self.name, Sorted(&self.arguments)))
    }

    fn title(&self) -> String {
        let brief = crate::protocol::a2a::message::brief(&self.arguments.to_string())
            .filter(|_| self.method == crate::protocol::a2a::SEND);
        let brief = brief.unwrap_or_else(|| json::brief(&self.arguments.to_string(), &["uri".into()]));
        truncate(format!("{} {brief}", if self.name.is_empty() { self.method } else { self.name }).trim_end(), 120)
    }
}

pub struct ResponseIndex {
    queues: HashMap<Digest, ResponseQueue>,
    /// The first call of each distinct request, oldest first.
    pub first_calls: Vec<usize>,
    /// The first call of each request that was recorded with a mask, which any value matches.
    masked: Vec<(Digest, usize)>,
    /// Where each tool was seen to take a key.
    pub key_paths: HashMap<Box<str>, KeyPath>,
    notify: Notifier,
}

impl ResponseIndex {
    pub fn new(session: &Session, peer: &str, tell: Notifier) -> Result<ResponseIndex, journal::Error> {
        let mut script = ResponseIndex {
            queues: HashMap::new(),
            first_calls: Vec::new(),
            masked: Vec::new(),
            key_paths: HashMap::new(),
            notify: tell,
        };
        let calls = session.calls().iter().enumerate();
        for (number, call) in calls.filter(|(_, call)| *call.target.peer == *peer && !call.attempts.is_empty()) {
            let takes = recorded_responses(session, number, call);
            if takes.is_empty() {
                continue;
            }
            if call.claims.key_argument && !script.key_paths.contains_key(&call.target.name) {
                script.key_paths.insert(call.target.name.clone(), normalize::arguments(session, call)?.1);
            }
            let request = request(session, call)?;
            let cue = script.queues.entry(request.digest()).or_default();
            if cue.responses.is_empty() && request.arguments.to_string().contains(mask::PREFIX) {
                script.masked.push((request.digest(), number));
            }
            script.first_calls.extend(cue.responses.is_empty().then_some(number));
            cue.responses.extend(takes);
        }
        for ResponseQueue { responses: takes, .. } in script.queues.values_mut() {
            if takes.iter().any(|take| !take.is_guard_lookup) {
                takes.retain(|take| !take.is_guard_lookup);
            }
            takes.sort_by_key(|take| take.at);
        }
        Ok(script)
    }

    pub fn has(&self, request: &Request<'_>) -> bool {
        self.queues.contains_key(&request.digest())
    }

    /// The next take of a request, and the last one again once they have run out. Without any, the
    /// JSON-RPC error that says so.
    pub fn next(&mut self, session: &Session, request: &Request<'_>) -> Result<RecordedResponse, Value> {
        let unknown = Request { arguments: Value::Null, ..*request };
        let digest = if self.has(request) {
            request.digest()
        } else {
            self.masked_match(session, request).unwrap_or_else(|| unknown.digest())
        };
        let Some(cue) = self.queues.get_mut(&digest) else { return Err(self.not_recorded_error(session, request)) };
        cue.served += 1;
        let take = cue.responses[cue.served.min(cue.responses.len()) - 1];
        if cue.served == cue.responses.len() + 1 && session.calls()[take.call].is_write() {
            let recorded = plural(cue.responses.len(), "time");
            (self.notify)(&format!("`{}` was recorded {recorded}, so its last answer is repeated.", request.title()));
        }
        if matches!(take.kind, ResponseKind::NoResponse | ResponseKind::Disconnect) {
            (self.notify)(&format!("`{}` gets no answer, as in the recording.", request.title()));
        }
        Ok(take)
    }

    /// The recorded request that differs from this one only by its masks: the first that has takes left, or else the last.
    fn masked_match(&self, session: &Session, asked: &Request<'_>) -> Option<Digest> {
        let mut last = None;
        for (digest, number) in &self.masked {
            let call = &session.calls()[*number];
            let is_kin =
                &*call.target.method == asked.method && (asked.method == mcp::READ || &*call.target.name == asked.name);
            let Some(recorded) = is_kin.then(|| request(session, call).ok()).flatten() else { continue };
            let mut differences = Differences::default();
            differences.compare(&recorded.arguments, &asked.arguments, &[]);
            if differences.is_empty() {
                last = Some(*digest);
                if self.queues.get(digest).is_some_and(|cue| cue.served < cue.responses.len()) {
                    break;
                }
            }
        }
        last
    }

    fn not_recorded_error(&self, session: &Session, asked: &Request<'_>) -> Value {
        let mut message = format!("`{}` is not in the recording, and nothing was run.", asked.title());
        let mut data = json!({"nearest": null});
        if let Some((call, near, differences)) = self.nearest(session, asked) {
            message += &format!(" The nearest is `{}` (call {})", near.title(), call.id);
            let named = differences.kept.iter().take(NAMED_DIFFERENCES).map(|it| format!("; {}", it.describe()));
            message.extend(named.chain([".".into()]));
            data["nearest"] =
                json!({"call": call.id, "method": near.method, "name": near.name, "arguments": near.arguments});
        }
        (self.notify)(&message);
        let is_known = mcp::is_work(asked.method) || asked.method == crate::protocol::a2a::SEND;
        json!({"code": if is_known { -32602 } else { -32601 }, "message": message, "data": data})
    }

    /// Of the requests with the nearest name, the one whose arguments differ the least.
    fn nearest<'a>(&self, session: &'a Session, asked: &Request<'_>) -> Option<(&'a Call, Request<'a>, Differences)> {
        let all = || self.first_calls.iter().map(|number| &session.calls()[*number]);
        let has_method = all().any(|call| &*call.target.method == asked.method);
        let kin =
            || all().filter(|it| if has_method { &*it.target.method == asked.method } else { it.target.is_work() });
        let name = kin().map(|call| &*call.target.name).find(|name| *name == asked.name);
        let name = name.or_else(|| nearest(asked.name, kin().take(MAX_CANDIDATES).map(|call| &*call.target.name)))?;
        let title = asked.title();
        let weigh = |call: &'a Call| {
            let (near, mut differences) = (request(session, call).ok()?, Differences::default());
            differences.compare(&near.arguments, &asked.arguments, &[]);
            Some((call, near, differences))
        };
        let candidates = kin().filter(|call| &*call.target.name == name).take(MAX_CANDIDATES).filter_map(weigh);
        candidates.min_by_key(|(_, near, it)| (it.kept.len() + it.more, strsim::levenshtein(&title, &near.title())))
    }
}

fn request<'a>(session: &Session, call: &'a Call) -> Result<Request<'a>, journal::Error> {
    Ok(Request { method: &call.target.method, name: &call.target.name, arguments: normalize::request(session, call)? })
}

/// What each attempt of a call met, as its caller saw it.
fn recorded_responses(session: &Session, number: usize, call: &Call) -> Vec<RecordedResponse> {
    let is_guards = session.state.is_tap && call.target.is_work() && !call.is_own_work();
    let take = |turn: ResponseKind, task: Option<usize>, at: Time| RecordedResponse {
        call: number,
        kind: turn,
        task,
        at,
        is_guard_lookup: is_guards,
    };
    // The task of a lost reply is one that only a search has named.
    let mut found = call.tasks().iter().enumerate().filter(|(_, task)| task.attempt.is_none()).map(|(at, _)| at);
    let mut takes = Vec::new();
    for (at, attempt) in call.attempts.iter().enumerate() {
        let is_inherited = call.generation > 0 && attempt.started.wall.0 < session.started().as_microsecond();
        // A refusal that a later attempt got past was about a session or a login, and we have neither.
        let is_passed_over = attempt.never_ran() && (attempt.answer.is_none() || at + 1 < call.attempts.len());
        if !is_inherited && !is_passed_over {
            let task = call.tasks().iter().position(|task| task.attempt == Some(at)).or_else(|| found.next());
            // An injected fault was the tap's doing, and the peer did answer.
            let struck = attempt.answer.filter(|_| call.faults().iter().any(|fault| fault.attempt() == Some(at)));
            let turn = struck.map_or_else(
                || response_kind(at, attempt, call.gaps.frames || !call.rules.finds_tasks()),
                |reply| ResponseKind::Answer(reply, attempt.succeeded()),
            );
            takes.push(take(turn, task, attempt.started.steady));
        }
    }
    // A retry that a guard answered never reached the peer, and gets the answer that the peer gave.
    if let Some(reply) = call.answer() {
        let turn = ResponseKind::Answer(reply, call.task().is_some() || call.attempts.iter().any(Attempt::succeeded));
        let task = call.task().and_then(|lead| call.tasks().iter().position(|task| task.id == lead.id));
        takes.extend(call.absorbed_retries().map(|visit| take(turn, task, visit.matched_at)));
    }
    takes
}

fn response_kind(number: usize, attempt: &Attempt, may_be_untold: bool) -> ResponseKind {
    // Whoever leaves a task's stream has had the answer that began it.
    let is_heard = matches!((&attempt.outcome, attempt.abandoned), (Some((at, Outcome::Accepted)), Some((left, _))) if *at <= left);
    match (attempt.end(), attempt.answer) {
        (None | Some((_, AttemptEnd::TimedOut | AttemptEnd::Abandoned)), _) if !is_heard => ResponseKind::NoResponse,
        (_, Some(reply)) => ResponseKind::Answer(reply, attempt.succeeded()),
        (_, None) if attempt.answered_at().is_some() && may_be_untold => ResponseKind::NotInTrace(number),
        (_, None) => ResponseKind::Disconnect,
    }
}
