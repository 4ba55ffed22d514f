//! A call as `--json` prints it. Scripts depend on every field, so fields are only ever added.

use std::time::Duration;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::engine::retry::Likeness;
use crate::engine::{
    AttemptEnd, Call, CallId, CancelState, Contract, ContractSource, Flag, Key, PausePoint, Runs, State, TaskId,
    TaskPhase, Time,
};
use crate::journal::{self, Identity};
use crate::session::{
    Answer, CallProtocol, CallRef, LinkKind, LinkedRequest, Session, Timeline, identities, is_unknown_time, timestamp,
};
use crate::util::json;

/// The most links that a report lists.
const MAX_LINKS: usize = 1_000;

#[derive(Serialize)]
pub struct Report<'a> {
    id: CallId,
    session: &'a str,
    parent: Option<CallId>,
    peer: &'a str,
    protocol: &'a str,
    method: &'a str,
    name: &'a str,
    arguments: Option<Box<RawValue>>,
    key: Option<&'a Key>,
    key_sent: bool,
    contract: Contract,
    contract_source: ContractSource,
    #[serde(skip_serializing_if = "Option::is_none")]
    pack: Option<&'a str>,
    state: State,
    runs: Runs,
    flags: Vec<Flag>,
    why: String,
    rests_on: Vec<&'static str>,
    budget: Option<Budget>,
    waited_ms: u64,
    attempts: Vec<Attempt>,
    notes: &'a [String],
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    protocol_findings: &'a [String],
    #[serde(skip_serializing_if = "Vec::is_empty")]
    questions: Vec<Question<'a>>,
    task: Option<&'a TaskId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tasks: Vec<Task<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    protocol_version: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    binding: Option<&'static str>,
    /// The identity of the latest attempt, and the other identities that came before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    identity: Option<Identity>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    earlier_identities: Vec<Identity>,
    result: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    edited_result: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    paused: Option<PausePoint>,
    #[serde(skip_serializing_if = "Option::is_none")]
    compensates: Option<CallId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    faults: Vec<Fault<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    links: Vec<Link<'a>>,
}

#[derive(Serialize)]
struct Link<'a> {
    kind: LinkKind,
    likeness: Likeness,
    /// Null for a request that a guard did not send.
    call: Option<CallId>,
    session: &'a str,
    started: Option<String>,
}

#[derive(Serialize)]
struct Fault<'a> {
    kind: &'a str,
    attempt: Option<usize>,
    detail: String,
}

#[derive(Serialize)]
struct Question<'a> {
    /// Null where no person is needed.
    asks: Option<&'a str>,
    state: &'static str,
}

#[derive(Serialize)]
struct Task<'a> {
    id: &'a TaskId,
    state: TaskPhase,
    cancel: Option<CancelState>,
    answered_by: Option<CallId>,
}

#[derive(Serialize)]
struct Budget {
    total_ms: u64,
    remaining_ms: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    assumed: bool,
}

#[derive(Serialize)]
struct Attempt {
    /// This field and the next are null where an imported trace does not give them.
    started: Option<String>,
    duration_ms: Option<u64>,
    end: Option<AttemptEnd>,
    detail: String,
    cancel_requested: bool,
}

impl<'a> Report<'a> {
    pub fn without_result(self) -> Report<'a> {
        Report { result: None, ..self }
    }

    /// The report of a call, with its links to the other calls of a timeline.
    pub fn in_timeline(timeline: &'a Timeline, call_ref: CallRef) -> Result<Report<'a>, journal::Error> {
        let (session, call) = timeline.get(call_ref);
        let links = timeline.links(call_ref).take(MAX_LINKS).map(|link| Link {
            kind: link.kind,
            likeness: link.likeness,
            call: match link.other {
                LinkedRequest::Call(other) => Some(timeline.get(other).1.id),
                LinkedRequest::Refused(..) => None,
            },
            session: timeline.sessions[link.other.session() as usize].id(),
            started: format_timestamp(link.at),
        });
        Ok(Report { links: links.collect(), ..Report::new(session, call)? })
    }

    pub fn new(session: &'a Session, call: &'a Call) -> Result<Report<'a>, journal::Error> {
        let now = session.now();
        let (contract, contract_source) = call.contract();
        let (result, error) = match session.payloads().answer(call)? {
            Some(Answer::Result(result)) => (one_line(&result), None),
            Some(Answer::Error(error)) => (None, one_line(&error)),
            None => (None, None),
        };
        let attempts = call.attempts.iter().map(|attempt| Attempt {
            started: format_timestamp(attempt.started.wall),
            duration_ms: (!call.gaps.times)
                .then(|| millis(attempt.end().map_or(now, |(at, _)| at).since(attempt.started.steady))),
            end: attempt.end().map(|(_, end)| end),
            detail: attempt.describe_outcome(),
            cancel_requested: attempt.cancel_requested.is_some()
                || (!attempt.never_ran() && call.tasks().iter().any(|task| task.cancel.is_some())),
        });
        let absorbed = call.absorbed_retries().map(|request| Attempt {
            started: format_timestamp(call.opened.wall + request.matched_at.since(call.opened.steady)),
            duration_ms: Some(millis(request.ended().unwrap_or(now).since(request.matched_at))),
            end: request.ended().map(|_| AttemptEnd::Absorbed),
            detail: super::timeline_entries::describe_client_request(request),
            cancel_requested: false,
        });
        let mut attempts: Vec<Attempt> = attempts.chain(absorbed).collect();
        attempts.sort_by(|a, b| a.started.cmp(&b.started));
        let dialect = session.state.call_index(call.id).and_then(|index| session.state.dialect(index));
        let mut identities = identities(session, call)?;
        Ok(Report {
            id: call.id,
            session: session.id(),
            parent: call.parent,
            peer: &call.target.peer,
            protocol: CallProtocol::of(session, call).name(),
            method: &call.target.method,
            name: call.target.title(),
            arguments: one_line(&session.payloads().arguments(call)?.0),
            key: call.key.as_ref(),
            key_sent: call.sent_key().is_some(),
            contract,
            contract_source,
            pack: call.rules.pack.as_ref().map(|pack| pack.name.as_str()),
            state: call.state(),
            runs: call.runs(),
            flags: call.flags().collect(),
            why: call.explain(),
            rests_on: call.basis().names(),
            budget: call.budget(now).map(|budget| Budget {
                total_ms: millis(budget.total),
                remaining_ms: millis(budget.remaining),
                assumed: budget.is_assumed,
            }),
            waited_ms: call.engine_run.as_ref().map_or(0, |run| millis(run.waited(now))),
            attempts,
            notes: call.notes(),
            protocol_findings: call.violations(),
            questions: call
                .questions()
                .iter()
                .map(|question| Question {
                    asks: question.summary.as_deref(),
                    state: question
                        .closed
                        .map_or("open", |(_, is_answered)| if is_answered { "answered" } else { "dropped" }),
                })
                .collect(),
            task: call.task().map(|task| &task.id),
            tasks: call
                .tasks()
                .iter()
                .map(|task| Task {
                    id: &task.id,
                    state: task.phase,
                    cancel: task.cancel_state(),
                    answered_by: task.continued_by,
                })
                .collect(),
            protocol_version: dialect.map(|dialect| dialect.version.name()),
            binding: dialect.map(|dialect| dialect.binding.name()),
            identity: identities.pop(),
            earlier_identities: identities,
            result,
            error,
            edited_result: session.payloads().edited_result(call)?.and_then(|edit| one_line(edit.json())),
            paused: call.paused(),
            compensates: call.compensates(),
            faults: call
                .faults()
                .iter()
                .map(|fault| Fault { kind: &fault.kind, attempt: fault.attempt(), detail: fault.describe_effect() })
                .collect(),
            links: Vec::new(),
        })
    }
}

fn format_timestamp(wall: Time) -> Option<String> {
    (!is_unknown_time(wall)).then(|| format!("{:.3}", timestamp(wall)))
}

fn one_line(text: &str) -> Option<Box<RawValue>> {
    RawValue::from_string(json::compact(text)).ok()
}

fn millis(span: Duration) -> u64 {
    u64::try_from(span.as_millis()).unwrap_or(u64::MAX)
}
