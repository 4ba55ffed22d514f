//! What happened to a call, in order and in words. The CLI and the TUI both tell it from here.

use crate::engine::guard::{Telling, Visit};
use crate::engine::{
    Attempt, Call, CancelState, Flag, Outcome, Pause, Phase, Point, Purpose, Question, Reading, State, Stop, Task, Time,
};
use crate::util::text::{duration, plural};

/// How a piece of news should feel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Good,
    Doubt,
    Bad,
}

/// One step in a call's story.
pub struct Beat {
    pub from: Time,
    pub to: Time,
    pub label: String,
    pub text: String,
    pub tone: Tone,
    /// The attempt that this is, if it is one.
    pub attempt: Option<usize>,
}

impl Beat {
    fn instant(at: Time, label: &str, text: String, tone: Tone) -> Beat {
        Beat { from: at, to: at, label: label.into(), text, tone, attempt: None }
    }
}

pub fn beats(call: &Call, now: Time) -> Vec<Beat> {
    let attempts = call.attempts.iter().enumerate().map(|(number, attempt)| attempt_beat(call, number, attempt, now));
    let mut beats: Vec<Beat> = attempts.chain(decisions(call, now)).collect();
    beats.extend(call.sightings().iter().map(|sighting| {
        let label = if sighting.look.purpose == Purpose::Baseline { "baseline" } else { "verify" };
        let tone = match sighting.reading {
            Reading::Baseline | Reading::Absent => Tone::Plain,
            Reading::Found { .. } => Tone::Good,
            _ => Tone::Doubt,
        };
        Beat { from: sighting.asked, ..Beat::instant(sighting.answered, label, call.describe(sighting), tone) }
    }));
    for (number, visit) in call.visits().iter().enumerate() {
        // A request that simply got its answer has no story of its own.
        if number > 0 || call.generation > 0 || !matches!(visit.told, None | Some((_, Telling::Own))) {
            let (label, to) =
                (if number > 0 || call.generation > 0 { "retry" } else { "agent" }, visit.ended().unwrap_or(now));
            beats.push(Beat { from: visit.at, ..Beat::instant(to, label, fate(visit), Tone::Plain) });
        }
    }
    beats.extend(call.tasks().iter().flat_map(|task| task_beats(call, task, now)));
    beats.extend(call.questions().iter().map(|question| question_beat(call, question, now)));
    beats.extend(call.faults().iter().map(|fault| {
        let to = fault.released.or(fault.withheld).unwrap_or(fault.at);
        Beat { from: fault.at, ..Beat::instant(to, "fault", fault.describe(), Tone::Doubt) }
    }));
    beats.extend(call.pauses().iter().map(|pause| pause_beat(pause, now)));
    beats.sort_by_key(|beat| beat.from);

    // A run of looks that all saw the same is one step.
    let mut merged: Vec<(Beat, usize)> = Vec::new();
    for beat in beats {
        match merged.last_mut() {
            Some((last, count)) if (&last.label, &last.text) == (&beat.label, &beat.text) => {
                (last.to, *count) = (beat.to, *count + 1);
            }
            _ => merged.push((beat, 1)),
        }
    }
    let counted = |(beat, count): (Beat, usize)| match count {
        1 => beat,
        _ => Beat { text: format!("{} ({})", beat.text, plural(count, "look")), ..beat },
    };
    merged.into_iter().map(counted).collect()
}

/// What became of one of a guarded agent's requests.
pub fn fate(visit: &Visit) -> String {
    let told = match visit.told {
        None if visit.is_open() => return "the agent waits for what is already under way".into(),
        None => {
            return format!(
                "the agent gave up after {}",
                duration(visit.ended().unwrap_or(visit.at).since(visit.asked))
            );
        }
        Some((_, Telling::Own)) => "the outcome of a new attempt with the same key",
        Some((_, Telling::HandedOver)) => "the earlier outcome, and nothing was sent",
        Some((_, Telling::AlreadyRan)) => "an error: it already ran, and was not sent again",
        Some((_, Telling::Unknown)) => "an error: its outcome is unknown",
        Some((_, Telling::NotRun)) => "an error: it did not run",
    };
    format!("the guard gave the agent {told}")
}

fn attempt_beat(call: &Call, number: usize, attempt: &Attempt, now: Time) -> Beat {
    let sent = if call.gaps.sending { "asked for" } else { "sent" };
    let from = attempt.started.steady;
    let to = attempt.end().map_or(now, |(at, _)| at);
    let mut steps = vec![if matches!(attempt.result(), Some(Outcome::NotSent(_))) { "not sent" } else { sent }.into()];
    if attempt.has_progressed() && !attempt.succeeded() {
        steps.push(attempt.progress.map_or("progress".into(), |done| format!("progress {:.0}%", done * 100.0)));
    }
    steps.push(match attempt.end() {
        None => format!("waiting {}, silent {}", duration(now.since(from)), duration(now.since(attempt.last_sign))),
        Some(_) => attempt.fate(),
    });
    if attempt.cancel_requested.is_some() {
        steps.push("cancel requested".into());
    }
    let tone = match attempt.result() {
        _ if attempt.is_awaited() || attempt.is_void() => Tone::Plain,
        Some(Outcome::Success | Outcome::Accepted) => Tone::Good,
        Some(Outcome::Deferred) => Tone::Plain,
        Some(Outcome::Failure(_)) => Tone::Bad,
        _ => Tone::Doubt,
    };
    Beat { from, to, label: format!("attempt {}", number + 1), text: steps.join(" · "), tone, attempt: Some(number) }
}

fn task_beats(call: &Call, task: &Task, now: Time) -> impl Iterator<Item = Beat> {
    let is_awaited = call.is_active() || call.is_watched();
    let (to, fate, tone) = match task.phase {
        Phase::Working if is_awaited => (now, task.phase.predicate(), Tone::Plain),
        Phase::Working => (task.heard.unwrap_or(task.named), "was working when last heard of", Tone::Doubt),
        Phase::Completed => (task.since, task.phase.predicate(), Tone::Good),
        Phase::Failed | Phase::Rejected => (task.since, task.phase.predicate(), Tone::Bad),
        Phase::Canceled => (task.since, task.phase.predicate(), Tone::Plain),
        _ => (task.since, task.phase.predicate(), Tone::Doubt),
    };
    let mut steps = vec![format!("{} {fate}", task.id)];
    steps.extend(task.says.as_deref().map(str::to_owned));
    steps.extend(task.miss.as_ref().map(|(_, cause, _)| format!("out of reach: {}", cause.text)));
    steps.extend(task.heir.map(|heir| format!("answered by call {heir}")));
    let cancel = task.cancel.as_ref().zip(task.cancel_state()).map(|(cancel, state)| {
        let (text, tone) = match (state, &cancel.problem) {
            (CancelState::Confirmed, _) => ("confirmed, which undoes nothing".into(), Tone::Plain),
            (CancelState::TooLate, _) => (format!("too late, it {}", task.phase.predicate()), Tone::Doubt),
            (CancelState::Requested, None) => ("not confirmed".into(), Tone::Doubt),
            (CancelState::Requested, Some(problem)) => (format!("failed: {}", problem.text), Tone::Doubt),
        };
        Beat::instant(cancel.requested, "cancel", format!("requested for {:.8} · {text}", task.id), tone)
    });
    [Beat { from: task.named, ..Beat::instant(to, "task", steps.join(" · "), tone) }].into_iter().chain(cancel)
}

fn question_beat(call: &Call, question: &Question, now: Time) -> Beat {
    let to = question.decided.map(|(at, _)| at).or(question.closed.map(|(at, _)| at)).unwrap_or(now);
    let (waited, who) =
        (duration(to.since(question.asked)), if question.is_ours { "the operator" } else { "the agent" });
    let cost = if question.is_ours { ", which cost no budget" } else { "" };
    let (fate, tone) = match (question.closed, &question.gist) {
        (Some((_, true)), None) => ("answered with no need for a person".into(), Tone::Plain),
        (Some((_, true)), Some(_)) => (format!("{who} answered after {waited}{cost}"), Tone::Plain),
        (Some((_, false)), _) => ("never answered".into(), Tone::Doubt),
        (None, _) if question.decided.is_some() => ("its answer has yet to be delivered".into(), Tone::Doubt),
        (None, _) if call.is_active() => (format!("waiting {waited} for {who}"), Tone::Doubt),
        (None, _) => (format!("waits for {who}"), Tone::Doubt),
    };
    let text = question.gist.as_ref().map_or(fate.clone(), |gist| format!("{gist} · {fate}"));
    Beat { from: question.asked, ..Beat::instant(to, "input", text, tone) }
}

fn pause_beat(pause: &Pause, now: Time) -> Beat {
    let (place, what) = match pause.point {
        Point::Call => ("before it was sent", "arguments"),
        Point::Result => ("before its result was passed on", "result"),
    };
    let cause = pause.by.as_ref().map_or("while stepping".into(), |filter| format!("at the breakpoint {filter}"));
    let to = pause.until.unwrap_or(now);
    let (fate, tone) = match (pause.until, pause.edit) {
        (None, _) => (format!("waiting {}", duration(to.since(pause.since))), Tone::Doubt),
        (Some(_), None) => (format!("for {}", duration(to.since(pause.since))), Tone::Plain),
        (Some(_), Some(_)) => (format!("the operator edited the {what}"), Tone::Doubt),
    };
    Beat { from: pause.since, ..Beat::instant(to, "paused", format!("{cause}, {place} · {fate}"), tone) }
}

fn decisions(call: &Call, now: Time) -> Vec<Beat> {
    let said = |ran: bool| format!("says that it {}", if ran { "ran" } else { "did not run" });
    let mut beats: Vec<Beat> =
        call.words().iter().map(|word| Beat::instant(word.at, "operator", said(word.ran), Tone::Plain)).collect();
    let Some(drive) = &call.drive else { return beats };
    let waited = drive.waited(now);
    if let Some(at) = call.approved() {
        // An agent's own clock runs on while it waits.
        let cost = if call.visits().is_empty() { ", which cost no budget" } else { "" };
        let wait = (!waited.is_zero()).then(|| format!(" after {}{cost}", duration(waited)));
        beats.push(Beat::instant(at, "operator", format!("approved it{}", wait.unwrap_or_default()), Tone::Plain));
    }
    if let Some(since) = drive.held_since.filter(|_| call.paused().is_none() && !call.is_scope()) {
        let expiry = call.hold_expiry(since, now).map(|at| format!(" · expires in {}", duration(at.since(now))));
        let rule = format!("{:?}", call.rules.approve).to_lowercase();
        let text =
            format!("by the rule approve = \"{rule}\" · waiting {}{}", duration(waited), expiry.unwrap_or_default());
        beats.push(Beat { from: since, ..Beat::instant(now, "held", text, Tone::Doubt) });
    }
    let stopped = drive.stopped.and_then(|(at, why)| match why {
        Stop::Attempts => Some((at, format!("no attempt is left of the {} allowed", call.rules.attempts))),
        Stop::Budget => Some((at, "the budget has no room for more".into())),
        Stop::Cancelled => Some((at, "the operator cancelled it".into())),
        Stop::Denied => Some((at, "the operator denied it".into())),
        Stop::HoldExpired => Some((at, "the hold expired".into())),
        _ => None,
    });
    beats.extend(stopped.map(|(at, text)| Beat::instant(at, "stopped", text, Tone::Plain)));
    beats
}

/// What the operator could do next: an action's name, and what it would do.
pub fn advice(call: &Call) -> Vec<(&'static str, String)> {
    let mut advice = Vec::new();
    match call.state() {
        _ if call.is_scope() => {
            advice.extend(call.is_driven().then(|| ("cancel", "stops it, and undoes nothing".into())))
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
            let can_answer = call.question().is_some() || (call.deferral().is_some() && !call.is_under_way());
            let is_over = call.questions().last().is_some_and(|it| it.is_ours && it.closed.is_some()) && !can_answer;
            advice.extend(can_answer.then(|| ("answer", "gives what it asks for".into())));
            advice.extend(is_over.then(|| ("replay", "sends it as a new call, which can be answered".into())));
            advice.push(("cancel", "gives up on it".into()));
        }
        State::NeedsInput if call.task().is_some_and(|task| task.heir.is_none()) => {
            advice.extend([("answer", "answers its task".into()), ("cancel", "cancels its task".into())]);
        }
        State::InDoubt if call.task().is_some_and(|task| task.phase == Phase::Working && task.heir.is_none()) => {
            advice.push(("attach", "waits for its task again".into()));
        }
        State::InDoubt if call.deferral().is_some_and(|task| task.phase == Phase::Completed) => {
            advice.push(("attach", "fetches its task's result".into()));
        }
        State::InDoubt if call.deferral().is_some_and(|task| task.phase == Phase::Ended) => {
            advice.push(("attach", "asks how its task ended".into()));
        }
        State::InDoubt if call.is_write() => {
            // Looking again cannot make up for a count that was not taken before it was sent.
            let lacks_baseline = call.sightings().last().is_some_and(|it| it.reading == Reading::NoBaseline);
            advice.extend(call.rules.verify.iter().map(|rule| match lacks_baseline {
                true => {
                    ("verify", "settles it if you add `unique = true`, your word that only this call can match".into())
                }
                false => ("verify", format!("looks for its effect with {}", rule.tool)),
            }));
            advice.push(("resolve", "records whether it ran, once you have checked".into()));
        }
        State::Failed if call.compensates().is_some() && call.words().is_empty() => {
            advice.push(("retry --force", "sends it again with the same key".into()));
            advice.push(("resolve", "records whether it ran, once you have checked".into()));
        }
        State::NotRun if call.subject.is_work() && call.stopped() != Some(Stop::NoKey) => {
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
