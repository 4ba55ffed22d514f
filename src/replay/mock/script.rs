//! Which recorded attempt answers a request.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Tell;
use crate::engine::{Attempt, Call, Digest, End, Outcome, Reply, Time};
use crate::journal;
use crate::protocol::mcp;
use crate::protocol::mcp::key::Slot;
use crate::replay::json_diff::Differences;
use crate::replay::normalize;
use crate::secrets::mask;
use crate::session::Session;
use crate::util::json::{self, Sorted, digest_of};
use crate::util::text::{fit, nearest, plural};

/// How many recorded requests are read in search of the nearest one.
const MAX_CANDIDATES: usize = 1_000;
/// How many differences from it an error names.
const NAMED_DIFFERENCES: usize = 3;

#[derive(Clone, Copy, Debug)]
pub enum Turn {
    /// What the peer said, and whether that was a success.
    Answer(Reply, bool),
    /// An imported trace says how the attempt with this number ended, and does not hold the answer.
    Untold(usize),
    /// The caller gave up before anything came.
    Silence,
    /// The connection broke.
    Break,
}

/// What one attempt met.
#[derive(Clone, Copy, Debug)]
pub struct Take {
    pub call: usize,
    pub turn: Turn,
    /// Which of its call's tasks it started.
    pub task: Option<usize>,
    at: Time,
    /// It was a guard's own lookup, which the agent never made.
    is_guards: bool,
}

#[derive(Default)]
struct Cue {
    takes: Vec<Take>,
    asked: usize,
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
        fit(format!("{} {brief}", if self.name.is_empty() { self.method } else { self.name }).trim_end(), 120)
    }
}

pub struct Script {
    cues: HashMap<Digest, Cue>,
    /// The first call of each distinct request, oldest first.
    pub firsts: Vec<usize>,
    /// The first call of each request that was recorded with a mask, which any value matches.
    masked: Vec<(Digest, usize)>,
    /// Where each tool was seen to take a key.
    pub slots: HashMap<Box<str>, Slot>,
    tell: Tell,
}

impl Script {
    pub fn new(session: &Session, peer: &str, tell: Tell) -> Result<Script, journal::Error> {
        let mut script =
            Script { cues: HashMap::new(), firsts: Vec::new(), masked: Vec::new(), slots: HashMap::new(), tell };
        let calls = session.calls().iter().enumerate();
        for (number, call) in calls.filter(|(_, call)| *call.subject.peer == *peer && !call.attempts.is_empty()) {
            let takes = takes(session, number, call);
            if takes.is_empty() {
                continue;
            }
            if call.claims.key_argument && !script.slots.contains_key(&call.subject.name) {
                script.slots.insert(call.subject.name.clone(), normalize::arguments(session, call)?.1);
            }
            let request = request(session, call)?;
            let cue = script.cues.entry(request.digest()).or_default();
            if cue.takes.is_empty() && request.arguments.to_string().contains(mask::PREFIX) {
                script.masked.push((request.digest(), number));
            }
            script.firsts.extend(cue.takes.is_empty().then_some(number));
            cue.takes.extend(takes);
        }
        for Cue { takes, .. } in script.cues.values_mut() {
            if takes.iter().any(|take| !take.is_guards) {
                takes.retain(|take| !take.is_guards);
            }
            takes.sort_by_key(|take| take.at);
        }
        Ok(script)
    }

    pub fn has(&self, request: &Request<'_>) -> bool {
        self.cues.contains_key(&request.digest())
    }

    /// The next take of a request, and the last one again once they have run out. Without any, the
    /// JSON-RPC error that says so.
    pub fn next(&mut self, session: &Session, request: &Request<'_>) -> Result<Take, Value> {
        let unknown = Request { arguments: Value::Null, ..*request };
        let digest = if self.has(request) {
            request.digest()
        } else {
            self.masked_match(session, request).unwrap_or_else(|| unknown.digest())
        };
        let Some(cue) = self.cues.get_mut(&digest) else { return Err(self.miss(session, request)) };
        cue.asked += 1;
        let take = cue.takes[cue.asked.min(cue.takes.len()) - 1];
        if cue.asked == cue.takes.len() + 1 && session.calls()[take.call].is_write() {
            let recorded = plural(cue.takes.len(), "time");
            (self.tell)(&format!("`{}` was recorded {recorded}, so its last answer is repeated.", request.title()));
        }
        if matches!(take.turn, Turn::Silence | Turn::Break) {
            (self.tell)(&format!("`{}` gets no answer, as in the recording.", request.title()));
        }
        Ok(take)
    }

    /// The recorded request that differs from this one only by its masks: the first that has takes left, or else the last.
    fn masked_match(&self, session: &Session, asked: &Request<'_>) -> Option<Digest> {
        let mut last = None;
        for (digest, number) in &self.masked {
            let call = &session.calls()[*number];
            let is_kin = &*call.subject.method == asked.method
                && (asked.method == mcp::READ || &*call.subject.name == asked.name);
            let Some(recorded) = is_kin.then(|| request(session, call).ok()).flatten() else { continue };
            let mut differences = Differences::default();
            differences.compare(&recorded.arguments, &asked.arguments, &[]);
            if differences.is_empty() {
                last = Some(*digest);
                if self.cues.get(digest).is_some_and(|cue| cue.asked < cue.takes.len()) {
                    break;
                }
            }
        }
        last
    }

    fn miss(&self, session: &Session, asked: &Request<'_>) -> Value {
        let mut message = format!("`{}` is not in the recording, and nothing was run.", asked.title());
        let mut data = json!({"nearest": null});
        if let Some((call, near, differences)) = self.nearest(session, asked) {
            message += &format!(" The nearest is `{}` (call {})", near.title(), call.id);
            let named = differences.kept.iter().take(NAMED_DIFFERENCES).map(|it| format!("; {}", it.describe()));
            message.extend(named.chain([".".into()]));
            data["nearest"] =
                json!({"call": call.id, "method": near.method, "name": near.name, "arguments": near.arguments});
        }
        (self.tell)(&message);
        let is_known = mcp::is_work(asked.method) || asked.method == crate::protocol::a2a::SEND;
        json!({"code": if is_known { -32602 } else { -32601 }, "message": message, "data": data})
    }

    /// Of the requests with the nearest name, the one whose arguments differ the least.
    fn nearest<'a>(&self, session: &'a Session, asked: &Request<'_>) -> Option<(&'a Call, Request<'a>, Differences)> {
        let all = || self.firsts.iter().map(|number| &session.calls()[*number]);
        let has_method = all().any(|call| &*call.subject.method == asked.method);
        let kin =
            || all().filter(|it| if has_method { &*it.subject.method == asked.method } else { it.subject.is_work() });
        let name = kin().map(|call| &*call.subject.name).find(|name| *name == asked.name);
        let name = name.or_else(|| nearest(asked.name, kin().take(MAX_CANDIDATES).map(|call| &*call.subject.name)))?;
        let title = asked.title();
        let weigh = |call: &'a Call| {
            let (near, mut differences) = (request(session, call).ok()?, Differences::default());
            differences.compare(&near.arguments, &asked.arguments, &[]);
            Some((call, near, differences))
        };
        let candidates = kin().filter(|call| &*call.subject.name == name).take(MAX_CANDIDATES).filter_map(weigh);
        candidates.min_by_key(|(_, near, it)| (it.kept.len() + it.more, strsim::levenshtein(&title, &near.title())))
    }
}

fn request<'a>(session: &Session, call: &'a Call) -> Result<Request<'a>, journal::Error> {
    Ok(Request { method: &call.subject.method, name: &call.subject.name, arguments: normalize::asked(session, call)? })
}

/// What each attempt of a call met, as its caller saw it.
fn takes(session: &Session, number: usize, call: &Call) -> Vec<Take> {
    let is_guards = session.fold.is_tap && call.subject.is_work() && !call.is_own_work();
    let take = |turn: Turn, task: Option<usize>, at: Time| Take { call: number, turn, task, at, is_guards };
    // The task of a lost reply is one that only a search has named.
    let mut found = call.tasks().iter().enumerate().filter(|(_, task)| task.attempt.is_none()).map(|(at, _)| at);
    let mut takes = Vec::new();
    for (at, attempt) in call.attempts.iter().enumerate() {
        let is_inherited = call.generation > 0 && attempt.started.wall.0 < session.started().as_microsecond();
        // A refusal that a later attempt got past was about a session or a login, and we have neither.
        let is_passed_over = attempt.is_void() && (attempt.answer.is_none() || at + 1 < call.attempts.len());
        if !is_inherited && !is_passed_over {
            let task = call.tasks().iter().position(|task| task.attempt == Some(at)).or_else(|| found.next());
            // An injected fault was the tap's doing, and the peer did answer.
            let struck = attempt.answer.filter(|_| call.faults().iter().any(|fault| fault.attempt() == Some(at)));
            let turn = struck.map_or_else(
                || turn(at, attempt, call.gaps.frames || !call.rules.finds_tasks()),
                |reply| Turn::Answer(reply, attempt.succeeded()),
            );
            takes.push(take(turn, task, attempt.started.steady));
        }
    }
    // A retry that a guard answered never reached the peer, and gets the answer that the peer gave.
    if let Some(reply) = call.answer() {
        let turn = Turn::Answer(reply, call.task().is_some() || call.attempts.iter().any(Attempt::succeeded));
        let task = call.task().and_then(|lead| call.tasks().iter().position(|task| task.id == lead.id));
        takes.extend(call.absorbed().map(|visit| take(turn, task, visit.at)));
    }
    takes
}

fn turn(number: usize, attempt: &Attempt, may_be_untold: bool) -> Turn {
    // Whoever leaves a task's stream has had the answer that began it.
    let is_heard =
        matches!((&attempt.outcome, attempt.left), (Some((at, Outcome::Accepted)), Some((left, _))) if *at <= left);
    match (attempt.end(), attempt.answer) {
        (None | Some((_, End::TimedOut | End::Abandoned)), _) if !is_heard => Turn::Silence,
        (_, Some(reply)) => Turn::Answer(reply, attempt.succeeded()),
        (_, None) if attempt.answered_at().is_some() && may_be_untold => Turn::Untold(number),
        (_, None) => Turn::Break,
    }
}
