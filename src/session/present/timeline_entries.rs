//! A call's events, in order and in words.

use crate::engine::guard::{ClientRequest, GuardResponse, OnDoubt};
use crate::engine::{
    Attempt, Call, CancelState, Explainer, Intervention, Outcome, Pause, PausePoint, Question, StopReason, Task,
    TaskPhase, Time, VerifyPurpose, VerifyVerdict,
};
use crate::util::text::{duration, plural};

/// How serious an entry is. A theme maps each severity to a style.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Plain,
    Good,
    Doubt,
    Bad,
}

/// The kind of event that an entry describes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EntryKind {
    Attempt,
    Baseline,
    Verify,
    ClientRequest,
    ClientRetry,
    Task,
    Cancel,
    Input,
    Fault,
    Pause,
    Operator,
    User,
    Hold,
    Stop,
}

impl EntryKind {
    fn label(self) -> &'static str {
        match self {
            EntryKind::Attempt => "attempt",
            EntryKind::Baseline => "baseline",
            EntryKind::Verify => "verify",
            EntryKind::ClientRequest => "agent",
            EntryKind::ClientRetry => "retry",
            EntryKind::Task => "task",
            EntryKind::Cancel => "cancel",
            EntryKind::Input => "input",
            EntryKind::Fault => "fault",
            EntryKind::Pause => "paused",
            EntryKind::Operator => "operator",
            EntryKind::User => "user",
            EntryKind::Hold => "held",
            EntryKind::Stop => "stopped",
        }
    }
}

/// One step in a call's story.
pub struct TimelineEntry {
    pub from: Time,
    pub to: Time,
    pub label: String,
    pub text: String,
    pub severity: Severity,
    /// The index of the attempt, if the entry is one.
    pub attempt: Option<usize>,
    pub(super) kind: EntryKind,
}

impl TimelineEntry {
    fn new(kind: EntryKind, from: Time, to: Time, text: String, severity: Severity) -> TimelineEntry {
        TimelineEntry { from, to, label: kind.label().into(), text, severity, attempt: None, kind }
    }

    fn instant(kind: EntryKind, at: Time, text: String, severity: Severity) -> TimelineEntry {
        TimelineEntry::new(kind, at, at, text, severity)
    }
}

pub fn timeline_entries(call: &Call, now: Time) -> Vec<TimelineEntry> {
    let mut entries = Vec::new();
    for (index, attempt) in call.attempts.iter().enumerate() {
        entries.push(attempt_entry(call, index, attempt, now));
    }
    entries.extend(decision_entries(call, now));
    for verification in call.verifications() {
        let is_baseline = verification.run.purpose == VerifyPurpose::Baseline;
        let kind = if is_baseline { EntryKind::Baseline } else { EntryKind::Verify };
        let severity = match verification.verdict {
            VerifyVerdict::Baseline | VerifyVerdict::Absent => Severity::Plain,
            VerifyVerdict::Found { .. } => Severity::Good,
            _ => Severity::Doubt,
        };
        let text = Explainer::new(call).verification(verification);
        entries.push(TimelineEntry::new(kind, verification.started, verification.finished, text, severity));
    }
    for (index, request) in call.client_requests().iter().enumerate() {
        let is_retry = index > 0 || call.generation > 0;
        // A first request that simply got its answer needs no entry.
        if is_retry || !matches!(request.response, None | Some((_, GuardResponse::Own))) {
            let kind = if is_retry { EntryKind::ClientRetry } else { EntryKind::ClientRequest };
            let to = request.ended().unwrap_or(now);
            let action = match (call.intervention(index), request.terms.on_doubt) {
                (Some(Intervention::Blocked), _) => "blocked · ",
                (Some(Intervention::Challenged), _) => "challenged · ",
                (None, OnDoubt::Resend) => "resent after a challenge · ",
                (None, _) => "",
            };
            let text = format!("{action}{}", describe_client_request(request));
            entries.push(TimelineEntry::new(kind, request.matched_at, to, text, Severity::Plain));
        }
    }
    for task in call.tasks() {
        entries.push(task_entry(call, task, now));
        entries.extend(cancel_entry(task));
    }
    entries.extend(call.questions().iter().map(|question| question_entry(call, question, now)));
    for fault in call.faults() {
        let to = fault.released.or(fault.withheld).unwrap_or(fault.at);
        entries.push(TimelineEntry::new(EntryKind::Fault, fault.at, to, fault.describe(), Severity::Doubt));
    }
    entries.extend(call.pauses().iter().map(|pause| pause_entry(pause, now)));
    entries.sort_by_key(|entry| entry.from);
    merge_repeats(entries)
}

/// Makes one entry of consecutive verifications that all found the same, or retries that were all told the same.
fn merge_repeats(entries: Vec<TimelineEntry>) -> Vec<TimelineEntry> {
    let mut merged: Vec<(TimelineEntry, usize)> = Vec::new();
    for entry in entries {
        if let Some((last, count)) = merged.last_mut()
            && last.label == entry.label
            && last.text == entry.text
        {
            last.to = entry.to;
            *count += 1;
        } else {
            merged.push((entry, 1));
        }
    }
    let with_count = |(mut entry, count): (TimelineEntry, usize)| {
        if count > 1 {
            let noun = if entry.kind == EntryKind::ClientRetry { "time" } else { "look" };
            entry.text = format!("{} ({})", entry.text, plural(count, noun));
        }
        entry
    };
    merged.into_iter().map(with_count).collect()
}

/// Describes the outcome of a guarded client's request.
pub fn describe_client_request(request: &ClientRequest) -> String {
    let Some((_, response)) = request.response else {
        if request.is_open() {
            return "the agent waits for what is already under way".into();
        }
        let waited = request.ended().unwrap_or(request.matched_at).since(request.received_at);
        return format!("the agent gave up after {}", duration(waited));
    };
    let given = match response {
        GuardResponse::Own => "the outcome of a new attempt with the same key",
        GuardResponse::HandedOver => "the earlier outcome, and nothing was sent",
        GuardResponse::AlreadyRan => "an error: it already ran, and was not sent again",
        GuardResponse::Unknown => "an error: its outcome is unknown",
        GuardResponse::NotRun => "an error: it did not run",
    };
    format!("the guard gave the agent {given}")
}

fn attempt_entry(call: &Call, index: usize, attempt: &Attempt, now: Time) -> TimelineEntry {
    let from = attempt.started.steady;
    let to = attempt.end().map_or(now, |(at, _)| at);
    let start = if matches!(attempt.result(), Some(Outcome::NotSent(_))) {
        "not sent"
    } else if call.gaps.sending {
        "asked for"
    } else {
        "sent"
    };
    let mut steps = vec![start.to_owned()];
    if attempt.has_progressed() && !attempt.succeeded() {
        steps.push(attempt.progress.map_or("progress".into(), |done| format!("progress {:.0}%", done * 100.0)));
    }
    steps.push(match attempt.end() {
        None => format!("waiting {}, silent {}", duration(now.since(from)), duration(now.since(attempt.last_activity))),
        Some(_) => attempt.describe_outcome(),
    });
    if attempt.cancel_requested.is_some() {
        steps.push("cancel requested".into());
    }
    TimelineEntry {
        label: format!("attempt {}", index + 1),
        attempt: Some(index),
        ..TimelineEntry::new(EntryKind::Attempt, from, to, steps.join(" · "), attempt_severity(attempt))
    }
}

fn attempt_severity(attempt: &Attempt) -> Severity {
    if attempt.is_awaited() || attempt.never_ran() {
        return Severity::Plain;
    }
    match attempt.result() {
        Some(Outcome::Success | Outcome::Accepted) => Severity::Good,
        Some(Outcome::Deferred) => Severity::Plain,
        Some(Outcome::Failure(_)) => Severity::Bad,
        _ => Severity::Doubt,
    }
}

fn task_entry(call: &Call, task: &Task, now: Time) -> TimelineEntry {
    let is_awaited = call.is_active() || call.is_watched();
    let (to, status, severity) = match task.phase {
        TaskPhase::Working if is_awaited => (now, task.phase.predicate(), Severity::Plain),
        TaskPhase::Working => {
            (task.last_update.unwrap_or(task.named_at), "was working when last heard of", Severity::Doubt)
        }
        TaskPhase::Completed => (task.since, task.phase.predicate(), Severity::Good),
        TaskPhase::Failed | TaskPhase::Rejected => (task.since, task.phase.predicate(), Severity::Bad),
        TaskPhase::Canceled => (task.since, task.phase.predicate(), Severity::Plain),
        _ => (task.since, task.phase.predicate(), Severity::Doubt),
    };
    let mut steps = vec![format!("{} {status}", task.id)];
    steps.extend(task.status_text.as_deref().map(str::to_owned));
    steps.extend(task.poll_failure.as_ref().map(|(_, cause, _)| format!("out of reach: {}", cause.text)));
    steps.extend(task.continued_by.map(|later| format!("answered by call {later}")));
    TimelineEntry::new(EntryKind::Task, task.named_at, to, steps.join(" · "), severity)
}

fn cancel_entry(task: &Task) -> Option<TimelineEntry> {
    let cancel = task.cancel.as_ref()?;
    let (status, severity) = match (task.cancel_state()?, &cancel.problem) {
        (CancelState::Confirmed, _) => ("confirmed, which undoes nothing".into(), Severity::Plain),
        (CancelState::TooLate, _) => (format!("too late, it {}", task.phase.predicate()), Severity::Doubt),
        (CancelState::Requested, None) => ("not confirmed".into(), Severity::Doubt),
        (CancelState::Requested, Some(problem)) => (format!("failed: {}", problem.text), Severity::Doubt),
    };
    let text = format!("requested for {:.8} · {status}", task.id);
    Some(TimelineEntry::instant(EntryKind::Cancel, cancel.requested, text, severity))
}

fn question_entry(call: &Call, question: &Question, now: Time) -> TimelineEntry {
    let to = question.decided.map(|(at, _)| at).or(question.closed.map(|(at, _)| at)).unwrap_or(now);
    let waited = duration(to.since(question.asked));
    let who = if question.is_ours { "the operator" } else { "the agent" };
    let cost = if question.is_ours { ", which cost no budget" } else { "" };
    let (status, severity) = match (question.closed, &question.summary) {
        (Some((_, true)), None) => ("answered with no need for a person".into(), Severity::Plain),
        (Some((_, true)), Some(_)) => (format!("{who} answered after {waited}{cost}"), Severity::Plain),
        (Some((_, false)), _) => ("never answered".into(), Severity::Doubt),
        (None, _) => {
            let status = if question.decided.is_some() {
                "its answer has yet to be delivered".into()
            } else if call.is_active() {
                format!("waiting {waited} for {who}")
            } else {
                format!("waits for {who}")
            };
            (status, Severity::Doubt)
        }
    };
    let text = match &question.summary {
        Some(summary) => format!("{summary} · {status}"),
        None => status,
    };
    TimelineEntry::new(EntryKind::Input, question.asked, to, text, severity)
}

fn pause_entry(pause: &Pause, now: Time) -> TimelineEntry {
    let (place, editable) = match pause.point {
        PausePoint::Call => ("before it was sent", "arguments"),
        PausePoint::Result => ("before its result was passed on", "result"),
    };
    let cause = pause.by.as_ref().map_or("while stepping".into(), |filter| format!("at the breakpoint {filter}"));
    let to = pause.until.unwrap_or(now);
    let (status, severity) = match (pause.until, pause.edit) {
        (None, _) => (format!("waiting {}", duration(to.since(pause.since))), Severity::Doubt),
        (Some(_), None) => (format!("for {}", duration(to.since(pause.since))), Severity::Plain),
        (Some(_), Some(_)) => (format!("the operator edited the {editable}"), Severity::Doubt),
    };
    TimelineEntry::new(EntryKind::Pause, pause.since, to, format!("{cause}, {place} · {status}"), severity)
}

fn decision_entries(call: &Call, now: Time) -> Vec<TimelineEntry> {
    let mut entries = Vec::new();
    for resolution in call.resolutions() {
        let text = format!("says that it {}", if resolution.ran { "ran" } else { "did not run" });
        let kind = if resolution.by.is_operator() { EntryKind::Operator } else { EntryKind::User };
        entries.push(TimelineEntry::instant(kind, resolution.at, text, Severity::Plain));
    }
    let Some(run) = &call.engine_run else { return entries };
    let waited = run.waited(now);
    if let Some(at) = call.approved() {
        let mut text = "approved it".to_owned();
        if !waited.is_zero() {
            // A client's own timeout keeps running while it waits.
            let cost = if call.client_requests().is_empty() { ", which cost no budget" } else { "" };
            text += &format!(" after {}{cost}", duration(waited));
        }
        entries.push(TimelineEntry::instant(EntryKind::Operator, at, text, Severity::Plain));
    }
    if let Some(since) = run.held_since
        && call.paused().is_none()
        && !call.is_group()
    {
        let expiry = call.hold_expiry(since, now).map(|at| format!(" · expires in {}", duration(at.since(now))));
        let rule = format!("{:?}", call.rules.approve).to_lowercase();
        let text =
            format!("by the rule approve = \"{rule}\" · waiting {}{}", duration(waited), expiry.unwrap_or_default());
        entries.push(TimelineEntry::new(EntryKind::Hold, since, now, text, Severity::Doubt));
    }
    if let Some((at, reason)) = run.stopped
        && let Some(text) = describe_stop(call, reason)
    {
        entries.push(TimelineEntry::instant(EntryKind::Stop, at, text, Severity::Plain));
    }
    entries
}

fn describe_stop(call: &Call, reason: StopReason) -> Option<String> {
    match reason {
        StopReason::Attempts => Some(format!("no attempt is left of the {} allowed", call.rules.attempts)),
        StopReason::Budget => Some("the budget has no room for more".into()),
        StopReason::Cancelled => Some("the operator cancelled it".into()),
        StopReason::Denied => Some("the operator denied it".into()),
        StopReason::HoldExpired => Some("the hold expired".into()),
        _ => None,
    }
}
