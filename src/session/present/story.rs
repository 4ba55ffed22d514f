//! What happened to a call, in order and in words. The CLI and the TUI both tell it from here.

use crate::engine::guard::{ClientRequest, GuardResponse};
use crate::engine::{
    Attempt, Call, CancelState, Flag, Outcome, Pause, PausePoint, Question, State, StopReason, Task, TaskPhase, Time,
    VerifyPurpose, VerifyVerdict,
};
use crate::util::text::{duration, plural};

/// How a piece of news should feel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Plain,
    Good,
    Doubt,
    Bad,
}

/// One step in a call's story.
pub struct TimelineEntry {
    pub from: Time,
    pub to: Time,
    pub label: String,
    pub text: String,
    pub severity: Severity,
    /// The attempt that this is, if it is one.
    pub attempt: Option<usize>,
}

impl TimelineEntry {
    fn instant(at: Time, label: &str, text: String, tone: Severity) -> TimelineEntry {
        TimelineEntry { from: at, to: at, label: label.into(), text, severity: tone, attempt: None }
    }
}

pub fn timeline_entries(call: &Call, now: Time) -> Vec<TimelineEntry> {
    let attempts = call.attempts.iter().enumerate().map(|(number, attempt)| attempt_entry(call, number, attempt, now));
    let mut beats: Vec<TimelineEntry> = attempts.chain(decision_entries(call, now)).collect();
    beats.extend(call.verifications().iter().map(|sighting| {
        let label = if sighting.run.purpose == VerifyPurpose::Baseline { "baseline" } else { "verify" };
        let tone = match sighting.verdict {
            VerifyVerdict::Baseline | VerifyVerdict::Absent => Severity::Plain,
            VerifyVerdict::Found { .. } => Severity::Good,
            _ => Severity::Doubt,
        };
        TimelineEntry {
            from: sighting.started,
            ..TimelineEntry::instant(sighting.finished, label, call.describe_verification(sighting), tone)
        }
    }));
    for (number, visit) in call.client_requests().iter().enumerate() {
        // A request that simply got its answer has no story of its own.
        if number > 0 || call.generation > 0 || !matches!(visit.response, None | Some((_, GuardResponse::Own))) {
            let (label, to) =
                (if number > 0 || call.generation > 0 { "retry" } else { "agent" }, visit.ended().unwrap_or(now));
            beats.push(TimelineEntry {
                from: visit.matched_at,
                ..TimelineEntry::instant(to, label, describe_client_request(visit), Severity::Plain)
            });
        }
    }
    beats.extend(call.tasks().iter().flat_map(|task| task_entries(call, task, now)));
    beats.extend(call.questions().iter().map(|question| question_entry(call, question, now)));
    beats.extend(call.faults().iter().map(|fault| {
        let to = fault.released.or(fault.withheld).unwrap_or(fault.at);
        TimelineEntry { from: fault.at, ..TimelineEntry::instant(to, "fault", fault.describe(), Severity::Doubt) }
    }));
    beats.extend(call.pauses().iter().map(|pause| pause_entry(pause, now)));
    beats.sort_by_key(|beat| beat.from);

    // A run of looks that all saw the same is one step.
    let mut merged: Vec<(TimelineEntry, usize)> = Vec::new();
    for beat in beats {
        match merged.last_mut() {
            Some((last, count)) if (&last.label, &last.text) == (&beat.label, &beat.text) => {
                (last.to, *count) = (beat.to, *count + 1);
            }
            _ => merged.push((beat, 1)),
        }
    }
    let counted = |(beat, count): (TimelineEntry, usize)| match count {
        1 => beat,
        _ => TimelineEntry { text: format!("{} ({})", beat.text, plural(count, "look")), ..beat },
    };
    merged.into_iter().map(counted).collect()
}

/// What became of one of a guarded agent's requests.
pub fn describe_client_request(visit: &ClientRequest) -> String {
    let told = match visit.response {
        None if visit.is_open() => return "the agent waits for what is already under way".into(),
        None => {
            return format!(
                "the agent gave up after {}",
                duration(visit.ended().unwrap_or(visit.matched_at).since(visit.received_at))
            );
        }
        Some((_, GuardResponse::Own)) => "the outcome of a new attempt with the same key",
        Some((_, GuardResponse::HandedOver)) => "the earlier outcome, and nothing was sent",
        Some((_, GuardResponse::AlreadyRan)) => "an error: it already ran, and was not sent again",
        Some((_, GuardResponse::Unknown)) => "an error: its outcome is unknown",
        Some((_, GuardResponse::NotRun)) => "an error: it did not run",
    };
    format!("the guard gave the agent {told}")
}

fn attempt_entry(call: &Call, number: usize, attempt: &Attempt, now: Time) -> TimelineEntry {
    let sent = if call.gaps.sending { "asked for" } else { "sent" };
    let from = attempt.started.steady;
    let to = attempt.end().map_or(now, |(at, _)| at);
    let mut steps = vec![if matches!(attempt.result(), Some(Outcome::NotSent(_))) { "not sent" } else { sent }.into()];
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
    let tone = match attempt.result() {
        _ if attempt.is_awaited() || attempt.never_ran() => Severity::Plain,
        Some(Outcome::Success | Outcome::Accepted) => Severity::Good,
        Some(Outcome::Deferred) => Severity::Plain,
        Some(Outcome::Failure(_)) => Severity::Bad,
        _ => Severity::Doubt,
    };
    TimelineEntry {
        from,
        to,
        label: format!("attempt {}", number + 1),
        text: steps.join(" · "),
        severity: tone,
        attempt: Some(number),
    }
}

fn task_entries(call: &Call, task: &Task, now: Time) -> impl Iterator<Item = TimelineEntry> {
    let is_awaited = call.is_active() || call.is_watched();
    let (to, fate, tone) = match task.phase {
        TaskPhase::Working if is_awaited => (now, task.phase.predicate(), Severity::Plain),
        TaskPhase::Working => {
            (task.last_update.unwrap_or(task.named_at), "was working when last heard of", Severity::Doubt)
        }
        TaskPhase::Completed => (task.since, task.phase.predicate(), Severity::Good),
        TaskPhase::Failed | TaskPhase::Rejected => (task.since, task.phase.predicate(), Severity::Bad),
        TaskPhase::Canceled => (task.since, task.phase.predicate(), Severity::Plain),
        _ => (task.since, task.phase.predicate(), Severity::Doubt),
    };
    let mut steps = vec![format!("{} {fate}", task.id)];
    steps.extend(task.status_text.as_deref().map(str::to_owned));
    steps.extend(task.poll_failure.as_ref().map(|(_, cause, _)| format!("out of reach: {}", cause.text)));
    steps.extend(task.continued_by.map(|heir| format!("answered by call {heir}")));
    let cancel = task.cancel.as_ref().zip(task.cancel_state()).map(|(cancel, state)| {
        let (text, tone) = match (state, &cancel.problem) {
            (CancelState::Confirmed, _) => ("confirmed, which undoes nothing".into(), Severity::Plain),
            (CancelState::TooLate, _) => (format!("too late, it {}", task.phase.predicate()), Severity::Doubt),
            (CancelState::Requested, None) => ("not confirmed".into(), Severity::Doubt),
            (CancelState::Requested, Some(problem)) => (format!("failed: {}", problem.text), Severity::Doubt),
        };
        TimelineEntry::instant(cancel.requested, "cancel", format!("requested for {:.8} · {text}", task.id), tone)
    });
    [TimelineEntry { from: task.named_at, ..TimelineEntry::instant(to, "task", steps.join(" · "), tone) }]
        .into_iter()
        .chain(cancel)
}

fn question_entry(call: &Call, question: &Question, now: Time) -> TimelineEntry {
    let to = question.decided.map(|(at, _)| at).or(question.closed.map(|(at, _)| at)).unwrap_or(now);
    let (waited, who) =
        (duration(to.since(question.asked)), if question.is_ours { "the operator" } else { "the agent" });
    let cost = if question.is_ours { ", which cost no budget" } else { "" };
    let (fate, tone) = match (question.closed, &question.summary) {
        (Some((_, true)), None) => ("answered with no need for a person".into(), Severity::Plain),
        (Some((_, true)), Some(_)) => (format!("{who} answered after {waited}{cost}"), Severity::Plain),
        (Some((_, false)), _) => ("never answered".into(), Severity::Doubt),
        (None, _) if question.decided.is_some() => ("its answer has yet to be delivered".into(), Severity::Doubt),
        (None, _) if call.is_active() => (format!("waiting {waited} for {who}"), Severity::Doubt),
        (None, _) => (format!("waits for {who}"), Severity::Doubt),
    };
    let text = question.summary.as_ref().map_or(fate.clone(), |gist| format!("{gist} · {fate}"));
    TimelineEntry { from: question.asked, ..TimelineEntry::instant(to, "input", text, tone) }
}

fn pause_entry(pause: &Pause, now: Time) -> TimelineEntry {
    let (place, what) = match pause.point {
        PausePoint::Call => ("before it was sent", "arguments"),
        PausePoint::Result => ("before its result was passed on", "result"),
    };
    let cause = pause.by.as_ref().map_or("while stepping".into(), |filter| format!("at the breakpoint {filter}"));
    let to = pause.until.unwrap_or(now);
    let (fate, tone) = match (pause.until, pause.edit) {
        (None, _) => (format!("waiting {}", duration(to.since(pause.since))), Severity::Doubt),
        (Some(_), None) => (format!("for {}", duration(to.since(pause.since))), Severity::Plain),
        (Some(_), Some(_)) => (format!("the operator edited the {what}"), Severity::Doubt),
    };
    TimelineEntry {
        from: pause.since,
        ..TimelineEntry::instant(to, "paused", format!("{cause}, {place} · {fate}"), tone)
    }
}

fn decision_entries(call: &Call, now: Time) -> Vec<TimelineEntry> {
    let said = |ran: bool| format!("says that it {}", if ran { "ran" } else { "did not run" });
    let mut beats: Vec<TimelineEntry> = call
        .resolutions()
        .iter()
        .map(|word| TimelineEntry::instant(word.at, "operator", said(word.ran), Severity::Plain))
        .collect();
    let Some(drive) = &call.engine_run else { return beats };
    let waited = drive.waited(now);
    if let Some(at) = call.approved() {
        // An agent's own clock runs on while it waits.
        let cost = if call.client_requests().is_empty() { ", which cost no budget" } else { "" };
        let wait = (!waited.is_zero()).then(|| format!(" after {}{cost}", duration(waited)));
        beats.push(TimelineEntry::instant(
            at,
            "operator",
            format!("approved it{}", wait.unwrap_or_default()),
            Severity::Plain,
        ));
    }
    if let Some(since) = drive.held_since.filter(|_| call.paused().is_none() && !call.is_group()) {
        let expiry = call.hold_expiry(since, now).map(|at| format!(" · expires in {}", duration(at.since(now))));
        let rule = format!("{:?}", call.rules.approve).to_lowercase();
        let text =
            format!("by the rule approve = \"{rule}\" · waiting {}{}", duration(waited), expiry.unwrap_or_default());
        beats.push(TimelineEntry { from: since, ..TimelineEntry::instant(now, "held", text, Severity::Doubt) });
    }
    let stopped = drive.stopped.and_then(|(at, why)| match why {
        StopReason::Attempts => Some((at, format!("no attempt is left of the {} allowed", call.rules.attempts))),
        StopReason::Budget => Some((at, "the budget has no room for more".into())),
        StopReason::Cancelled => Some((at, "the operator cancelled it".into())),
        StopReason::Denied => Some((at, "the operator denied it".into())),
        StopReason::HoldExpired => Some((at, "the hold expired".into())),
        _ => None,
    });
    beats.extend(stopped.map(|(at, text)| TimelineEntry::instant(at, "stopped", text, Severity::Plain)));
    beats
}

/// What the operator could do next: an action's name, and what it would do.
pub fn advice(call: &Call) -> Vec<(&'static str, String)> {
    let mut advice = Vec::new();
    match call.state() {
        _ if call.is_group() => {
            advice.extend(call.has_active_run().then(|| ("cancel", "stops it, and undoes nothing".into())))
        }
        _ if call.paused().is_some() => advice.extend([
            ("continue", "goes on to the next breakpoint".into()),
            ("step", "goes on to the next call or result".into()),
        ]),
        State::Held => advice.extend([
            ("approve", "sends it".into()),
            ("approve --always", "sends it, and its tool's later calls in this session".into()),
            ("deny", "never sends it".into()),
        ]),
        State::NeedsInput if !call.rules.finds_tasks() => {
            let can_answer =
                call.open_question().is_some() || (call.deferred_task().is_some() && !call.is_in_progress());
            let is_over = call.questions().last().is_some_and(|it| it.is_ours && it.closed.is_some()) && !can_answer;
            advice.extend(can_answer.then(|| ("answer", "gives what it asks for".into())));
            advice.extend(is_over.then(|| ("replay", "sends it as a new call, which can be answered".into())));
            advice.push(("cancel", "gives up on it".into()));
        }
        State::NeedsInput if call.task().is_some_and(|task| task.continued_by.is_none()) => {
            advice.extend([("answer", "answers its task".into()), ("cancel", "cancels its task".into())]);
        }
        State::InDoubt
            if call.task().is_some_and(|task| task.phase == TaskPhase::Working && task.continued_by.is_none()) =>
        {
            advice.push(("attach", "waits for its task again".into()));
        }
        State::InDoubt if call.deferred_task().is_some_and(|task| task.phase == TaskPhase::Completed) => {
            advice.push(("attach", "fetches its task's result".into()));
        }
        State::InDoubt if call.deferred_task().is_some_and(|task| task.phase == TaskPhase::Ended) => {
            advice.push(("attach", "asks how its task ended".into()));
        }
        State::InDoubt if call.is_write() => {
            // Looking again cannot make up for a count that was not taken before it was sent.
            let lacks_baseline = call.verifications().last().is_some_and(|it| it.verdict == VerifyVerdict::NoBaseline);
            advice.extend(call.rules.verify.iter().map(|rule| match lacks_baseline {
                true => {
                    ("verify", "settles it if you add `unique = true`, your word that only this call can match".into())
                }
                false => ("verify", format!("looks for its effect with {}", rule.tool)),
            }));
            advice.push(("resolve", "records whether it ran, once you have checked".into()));
        }
        State::Failed if call.compensates().is_some() && call.resolutions().is_empty() => {
            advice.push(("retry --force", "sends it again with the same key".into()));
            advice.push(("resolve", "records whether it ran, once you have checked".into()));
        }
        State::NotRun if call.target.is_work() && call.stop_reason() != Some(StopReason::NoKey) => {
            advice.push(("retry", "sends it with the same key".into()))
        }
        _ => {}
    }
    if call.spare_task().is_some() {
        advice.push(("cancel --task", "cancels the second task for its key, and leaves the first".into()));
    } else if call.has(Flag::Orphan) && advice.iter().all(|(action, _)| *action != "cancel") {
        advice.push(("cancel", "stops it, if it can still be reached".into()));
    }
    advice
}
