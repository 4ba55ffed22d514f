//! The sentences that explain a verdict.

use std::cell::Cell;

use super::evidence::VerifyRecord;
use super::fault;
use crate::engine::{
    AbandonReason, Attempt, Budget, Call, CallId, Claims, Contract, ContractSource, EffectCount, KeyOrigin, Outcome,
    PackUse, ResolvedBy, Rules, State, StopReason, Task, TaskPhase, Time, VerifyVerdict,
};
use crate::util::text::{duration, plural};

/// Builds the sentences about one call.
pub struct Explainer<'a> {
    call: &'a Call,
    /// Whether the sentence quotes the outcome of a request that a fault stopped, and so names that fault already.
    names_fault: Cell<bool>,
}

impl Explainer<'_> {
    pub fn new(call: &Call) -> Explainer<'_> {
        Explainer { call, names_fault: Cell::new(false) }
    }

    /// Why the call is in its state, with the evidence and the latest fault that affected the call.
    pub(super) fn verdict(self) -> String {
        let sentence = self.state(self.call.state());
        match fault::latest_applied(self.call) {
            Some(fault) if !self.names_fault.get() => {
                format!("{}; {}.", sentence.trim_end_matches('.'), fault.clause())
            }
            _ => sentence,
        }
    }

    pub(super) fn idle_verdict(&self) -> String {
        self.state(self.call.idle_state())
    }

    /// What a verification showed, as a predicate: "found its effect".
    pub fn verification(&self, record: &VerifyRecord) -> String {
        if let EffectCount::Failed(reason) = &record.run.finding {
            return format!("failed: {reason}");
        }
        let matches = plural(record.run.count().unwrap_or(0) as usize, "match");
        match record.verdict {
            VerifyVerdict::Baseline | VerifyVerdict::Failed => format!("counted {matches} before sending"),
            VerifyVerdict::Absent => self.absence(record).into(),
            VerifyVerdict::Found { effects, .. } if self.call.rules.finds_tasks() => {
                format!("found {} for its key", plural(effects as usize, "task"))
            }
            VerifyVerdict::Found { effects: 1, .. } => "found its effect".into(),
            VerifyVerdict::Found { effects, .. } => format!("found {effects} of its effects"),
            VerifyVerdict::Incomplete(sign) => {
                format!("found nothing new, but its result {}; narrow the lookup, or raise its limit", sign.predicate())
            }
            VerifyVerdict::NotSeen => "found nothing new, but its rule cannot show that a call did not run".into(),
            VerifyVerdict::NoBaseline => format!("found {matches}, with no baseline to tell old from new"),
            VerifyVerdict::Conflict(other) => format!("found {matches}, but call {other} changes the same lookup"),
            VerifyVerdict::Unexplained => format!("found {matches}, which this call alone does not explain"),
        }
    }

    /// The contract, where it comes from, and what it allows.
    pub fn contract(&self) -> String {
        if self.call.is_group() {
            return "none, since it sends nothing itself.".into();
        }
        self.call.rules.describe(self.call.contract())
    }

    fn outcome_of(&self, attempt: &Attempt) -> String {
        if fault::has_stopped(self.call, attempt) {
            self.names_fault.set(true);
        }
        attempt.describe_outcome()
    }

    fn state(&self, state: State) -> String {
        let call = self.call;
        if call.is_group() {
            return self.group().into();
        }
        if state == State::Held && call.paused().is_some() {
            return "It is stopped at a breakpoint, and has not been sent.".into();
        }
        if state == State::Running && call.paused().is_some() {
            return self.idle_verdict();
        }
        if state == State::Done
            && let Some(compensated) = call.compensates()
        {
            return self.compensation(compensated);
        }
        if let Some(sentence) = self.sent_task(state) {
            return sentence;
        }
        if matches!(state, State::Running | State::InDoubt | State::Failed | State::Canceled)
            && call.awaited_attempt().is_none()
            && let Some(task) = call.deferred_task()
        {
            return deferred_task(task, state);
        }
        match state {
            State::NeedsInput => self.needs_input(),
            State::Held => "It waits for the operator's approval, and has not been sent.".into(),
            State::Running => self.running(),
            State::Done => self.done(),
            State::Failed if !call.is_write() => capitalize(&self.last_outcome()) + ".",
            State::Failed => {
                format!("{}, which does not mean that nothing happened.", capitalize(&self.last_outcome()))
            }
            State::NotRun => self.not_run(),
            State::InDoubt if call.has_unnamed_task() => "The peer shows that it started, but no answer gave its id, \
                so it cannot be followed or cancelled, and how it ends is unknown."
                .into(),
            State::InDoubt => self.in_doubt(),
            State::Canceled => "The peer confirmed the cancellation, which undoes nothing.".into(),
        }
    }

    fn group(&self) -> &str {
        let call = self.call;
        match call.group_outcome() {
            Some((_, why)) => why,
            None if call.is_halting() => "It is being cancelled.",
            None if call.is_held() => "A call under it waits for the operator, which costs no budget.",
            None if call.has_active_run() => "It is under way.",
            None => "Its process ended first; the calls under it show how far it got.",
        }
    }

    /// The sentence for a send whose task accounts for its state.
    fn sent_task(&self, state: State) -> Option<String> {
        let call = self.call;
        let task = call.sent_task()?;
        let outcome = match state {
            State::Held => return None,
            State::Running if task.phase.is_terminal() && call.awaited_attempt().is_some() => return None,
            State::Done
                if matches!(task.phase, TaskPhase::Working | TaskPhase::Forgotten) && call.is_resolved_as_run() =>
            {
                "was not heard to end, and the operator says that it ran".into()
            }
            // Another attempt was answered with a success that named no task.
            State::Done if task.phase != TaskPhase::Completed => return None,
            _ => task.describe_outcome(state),
        };
        let subject = if call.tasks().iter().any(|task| task.attempt.is_some()) {
            "Task"
        } else if call.is_confirmed() {
            "No answer named its task, but the peer lists one for its key; task"
        } else {
            "No answer named its task, but the peer has since told of one for its key; task"
        };
        let runs = call.runs();
        let basis = call.basis();
        let more = plural((runs.max - runs.min) as usize, "other attempt");
        let others = match (runs.min, runs.max) {
            (1, 1) if basis.contract => "; your at-most-once contract makes all its attempts one".into(),
            (1, 1) if basis.operator => "; the operator says that no other attempt ran".into(),
            (1, 1) if basis.verification => "; the peer lists no other, and your `settle` has passed".into(),
            (1, 1) => String::new(),
            (min, max) if min == max => format!("; the call ran {min} times in all"),
            (1, _) => format!("; {more} may have started one as well"),
            (min, _) => format!("; the call ran {min} times, and {more} may have started a task as well"),
        };
        Some(format!("{subject} {} {outcome}{others}.", task.id))
    }

    fn needs_input(&self) -> String {
        let questions = self.call.questions();
        let question = questions.iter().find(|question| question.is_pending()).or(questions.last());
        let summary = in_parentheses(question.and_then(|question| question.summary.as_deref()));
        match question {
            Some(question) if question.closed.is_some() && self.call.deferred_task().is_none() => {
                format!("The peer asked for input{summary} and there was nobody to ask, so the request was cancelled.")
            }
            Some(question) if question.summary.is_none() && question.is_ours => {
                "The peer asks for round after round, and never ends.".into()
            }
            Some(question) if !question.is_ours => {
                format!("The peer asks the agent for input{summary} before it can finish.")
            }
            _ => format!("The peer asks for input{summary} before it can finish."),
        }
    }

    fn running(&self) -> String {
        let call = self.call;
        if let Some(attempt) = call.awaited_attempt() {
            return format!("Attempt {} is out, and its answer is awaited.", attempt + 1);
        }
        if !call.has_active_run() {
            return "The agent asked again, and waits for the attempt that is still out.".into();
        }
        let is_verifying = call.engine_run.as_ref().is_some_and(|run| !run.goal.may_send());
        match call.attempts.last() {
            None => "It is about to be sent.".into(),
            Some(_) if is_verifying => "Its effect is being looked for.".into(),
            Some(last) => format!("{}, and the next step is under way.", capitalize(&self.outcome_of(last))),
        }
    }

    fn done(&self) -> String {
        let call = self.call;
        let runs = call.runs();
        let basis = call.basis();
        let successes: Vec<&Attempt> = call.attempts.iter().filter(|attempt| attempt.succeeded()).collect();
        let evidence = match successes[..] {
            [] if (basis.operator && !basis.verification) || call.rules.finds_tasks() => {
                format!("{} says that it ran", capitalize(self.resolver()))
            }
            [] if call.attempts.last().is_some_and(|last| matches!(last.result(), Some(Outcome::Failure(_)))) => {
                let error = capitalize(&self.last_outcome());
                format!("{error}, but {} found its effect{}", self.rule(), self.with_verify_tool())
            }
            [] => format!("No success came back, but {} found its effect{}", self.rule(), self.with_verify_tool()),
            [only] if only.is_late() => "It ran, but the answer came after the caller had left".into(),
            [_] => match call.task() {
                Some(task) if task.phase == TaskPhase::Completed => format!("Task {} completed with success", task.id),
                _ => "The peer answered with success".into(),
            },
            _ => format!("The peer answered with success {} times", successes.len()),
        };
        let others = call.attempts.iter().filter(|attempt| !attempt.never_ran() && !attempt.succeeded()).count();
        let count = match (runs.min, runs.max) {
            (1, 1) if basis.contract => ", and your at-most-once contract makes all its attempts one".into(),
            (1, 1) if successes.is_empty() || others == 0 => String::new(),
            (1, 1) if basis.operator => format!(", and {} says that no other attempt ran", self.resolver()),
            (1, 1) => ", and your verify rule found that no other attempt ran".into(),
            (min, max) if min == max => format!(", and it ran {min} times"),
            (min, max) if others > 0 => {
                format!(", and {} may have run as well", plural((max - min) as usize, "other attempt"))
            }
            _ => ", and it may have replayed an answer for the key".into(),
        };
        format!("{evidence}{count}.")
    }

    fn compensation(&self, compensated: CallId) -> String {
        let call = self.call;
        let sentence = self.sent_task(State::Done).unwrap_or_else(|| self.done());
        let done = sentence.trim_end_matches('.');
        if call.is_confirmed() && !call.rules.finds_tasks() {
            format!("{done}; {} confirms that it compensated call {compensated}.", self.rule())
        } else if call.basis().operator {
            format!("{done}; it was to compensate call {compensated}.")
        } else {
            format!("{done}; that it undid call {compensated} is the peer's claim, which nothing has verified.")
        }
    }

    /// Who made the call's latest resolution.
    fn resolver(&self) -> &'static str {
        match self.call.resolutions().last().map(|resolution| resolution.by).unwrap_or_default() {
            ResolvedBy::Operator => "the operator",
            ResolvedBy::User => "the agent's user",
        }
    }

    fn not_run(&self) -> String {
        let call = self.call;
        let basis = call.basis();
        if basis.operator {
            return format!("{} says that it did not run.", capitalize(self.resolver()));
        }
        if basis.verification && call.rules.finds_tasks() {
            return "The peer lists no task for its key, and your `settle` has passed.".into();
        }
        if basis.verification {
            return format!("Your verify rule found no effect{} after `settle` had passed.", self.with_verify_tool());
        }
        let reason = if let Some(reason) = self.why_sending_was_stopped() {
            reason
        } else if basis.server {
            let refused = call.attempts.iter().rfind(|attempt| matches!(attempt.result(), Some(Outcome::Refused(_))));
            let outcome = refused.map(Attempt::describe_outcome).unwrap_or_default();
            return format!("{}, which a conforming server does before it runs anything.", capitalize(&outcome));
        } else if !call.attempts.is_empty() {
            self.last_outcome()
        } else {
            match call.stop_reason() {
                Some(StopReason::Cancelled) => "it was cancelled first".into(),
                Some(StopReason::Budget) => "its budget ran out first".into(),
                _ => "its session ended first".into(),
            }
        };
        format!("Nothing was sent: {reason}.")
    }

    /// The reasons for not sending that say more than any earlier attempt does.
    fn why_sending_was_stopped(&self) -> Option<String> {
        let call = self.call;
        Some(match call.stop_reason()? {
            StopReason::Denied => {
                let denial = call.engine_run.as_ref().and_then(|run| run.denial.as_deref());
                format!("the operator denied it{}", in_parentheses(denial))
            }
            StopReason::Unapproved => "it needs approval, and there was nobody to ask".into(),
            StopReason::CallerLeft if call.attempts.is_empty() => "the agent stopped waiting first".into(),
            StopReason::HoldExpired => "nobody approved it in time".into(),
            StopReason::NoKey => "it is declared at-most-once, and the peer would read no key".into(),
            _ => return None,
        })
    }

    fn in_doubt(&self) -> String {
        let call = self.call;
        let unknown = call.possibly_run().rfind(|attempt| !attempt.has_definite_non_success());
        let mut outcome = unknown.map(Attempt::describe_outcome).unwrap_or_default();
        if call.claims.defers && unknown.is_some_and(|attempt| attempt.answered_at().is_none()) {
            outcome += "; a task that it started cannot be looked up, since only that answer ties one to the request";
        }
        let check = call.verifications().last().filter(|record| {
            let is_after_last_attempt = call.attempts.last().is_some_and(|last| last.started.steady <= record.started);
            record.verdict != VerifyVerdict::Baseline && is_after_last_attempt
        });
        match check {
            Some(record) => {
                format!("The request was sent, then {outcome}; the verification {}.", self.verification(record))
            }
            None if call.gaps.sending => format!("The agent asked for it, then {outcome}."),
            None => format!("The request was sent, then {outcome}."),
        }
    }

    fn absence(&self, record: &VerifyRecord) -> &'static str {
        let has_settled = |attempt: &Attempt| {
            attempt.never_ran()
                || attempt.started.steady > record.started
                || attempt.has_settled_by(record.started, record.settle)
        };
        if self.call.attempts.iter().all(has_settled) {
            "found the effect absent"
        } else if record.settle.is_some() {
            "reads absent so far"
        } else if self.call.rules.finds_tasks() {
            "found no task so far, and an empty list is no proof without `settle`"
        } else {
            "reads absent so far, which proves nothing without `settle`"
        }
    }

    fn last_outcome(&self) -> String {
        let last = self.call.possibly_run().next_back().or(self.call.attempts.last());
        last.map(|attempt| self.outcome_of(attempt)).unwrap_or_default()
    }

    fn rule(&self) -> String {
        let pack = self.call.rules.pack.as_ref().filter(|pack| pack.gives_verify);
        pack.map_or("your verify rule".into(), |pack| format!("the rule pack {}", pack.name))
    }

    fn with_verify_tool(&self) -> String {
        self.call.rules.verify.as_ref().map(|spec| format!(" with {}", spec.tool)).unwrap_or_default()
    }
}

fn deferred_task(task: &Task, state: State) -> String {
    let caveat = match task.phase {
        TaskPhase::Completed => ", and its result has not been seen",
        TaskPhase::Canceled => "; its work may have gone on regardless",
        _ => "",
    };
    format!("Task {} {}{caveat}.", task.id, task.describe_outcome(state))
}

fn in_parentheses(text: Option<&str>) -> String {
    text.map(|text| format!(" ({text})")).unwrap_or_default()
}

impl Task {
    /// What the task does or did, as a predicate, when its call is in this state.
    fn describe_outcome(&self, state: State) -> String {
        let status = in_parentheses(self.status_text.as_deref());
        match (self.phase, &self.cancel) {
            (TaskPhase::Canceled, Some(_)) => {
                "was canceled as requested, which the peer confirms and which undoes nothing".into()
            }
            (TaskPhase::Canceled, None) => format!("was canceled{status}, which undoes nothing"),
            (TaskPhase::Completed, Some(_)) => "completed, since the request to cancel it came too late".into(),
            (TaskPhase::Completed, None) => "completed".into(),
            (TaskPhase::Failed, _) if self.has_lost_reply => {
                format!("failed{status}, which says that a reply was lost further along, so it may have taken effect")
            }
            (TaskPhase::Failed | TaskPhase::Rejected, _) => {
                format!("{}{status}, which does not mean that nothing happened", self.phase.predicate())
            }
            (TaskPhase::Forgotten, _) => "is no longer known to the peer, so how it ended is unknown".into(),
            _ => self.describe_unfinished(state, &status),
        }
    }

    fn describe_unfinished(&self, state: State, status: &str) -> String {
        if let Some(later) = self.continued_by {
            return format!("was answered by call {later}, which has the rest of its story");
        }
        if let Some(cancel) = &self.cancel {
            let still = if self.phase.is_interrupted() { self.phase.predicate() } else { "may still be running" };
            return match &cancel.problem {
                Some(problem) => format!("{still}, and cancelling it failed: {}", problem.text),
                None => format!("{still}: its cancellation is requested, and not confirmed"),
            };
        }
        if self.phase != TaskPhase::Working || state == State::Running {
            return format!("{}{status}", self.phase.predicate());
        }
        match &self.poll_failure {
            Some((_, cause, _)) => format!("may still be running, and asking about it failed: {}", cause.text),
            None => "was working when it was last heard of, and nobody is waiting for it".into(),
        }
    }
}

impl KeyOrigin {
    /// The text to show after a key.
    pub fn note(self) -> &'static str {
        match self {
            KeyOrigin::Ours => "",
            KeyOrigin::Agents => " (the agent's own)",
            KeyOrigin::Derived => " (derived, not sent)",
        }
    }
}

impl Budget {
    pub fn describe(self) -> String {
        let remark = if self.is_assumed { " (assumed from client_timeout; it limits nothing)" } else { "" };
        format!("{} of {} left{remark}", duration(self.remaining), duration(self.total))
    }
}

impl PackUse {
    pub fn describe(&self) -> String {
        match (self.gives_verify, self.gives_contract) {
            (true, _) => format!("{}, with its verify rule", self.name),
            (false, true) => format!("{}, with its contract", self.name),
            (false, false) => self.name.clone(),
        }
    }
}

impl Rules {
    /// The contract of a tool that makes these claims, where it comes from, and what it allows.
    pub fn describe_contract(&self, claims: Claims) -> String {
        self.describe(self.contract(claims))
    }

    fn describe(&self, (contract, source): (Contract, ContractSource)) -> String {
        let origin = match source {
            ContractSource::Declared if self.pack.as_ref().is_some_and(|pack| pack.gives_contract) => "by a rule pack",
            ContractSource::Declared => "declared",
            ContractSource::Trusted => "the peer's claim, trusted",
            ContractSource::Claimed => "only the peer's claim",
            ContractSource::Protocol => "by the protocol",
            ContractSource::Default => "nothing declared",
        };
        let allows = match (contract, source, self.retention) {
            (Contract::Unsafe, ..) => "it is not sent again until the effect is known absent".into(),
            (_, ContractSource::Claimed, _) => "it is not sent again unless you declare it or trust hints".into(),
            (Contract::Read | Contract::Idempotent, ..) => "it may be sent again".into(),
            (_, _, Some(retention)) => format!("it may be sent again with its key for {}", duration(retention)),
            (_, _, None) => "it may be sent again with its key within the budget".to_owned(),
        };
        format!("{} ({origin}), so {allows}.", contract.name())
    }
}

impl Attempt {
    /// The attempt's outcome, as a clause: "the stream closed with no answer".
    pub fn describe_outcome(&self) -> String {
        let silence = |until: Time| duration(until.since(self.last_activity));
        let waited = |until: Time| duration(until.since(self.started.steady));
        match (self.result(), self.abandoned) {
            (Some(Outcome::Success), None) => "the peer answered with success".into(),
            (Some(Outcome::Success), Some((at, _))) => {
                format!("the caller left after {}, and never saw that the peer answered with success", waited(at))
            }
            (Some(Outcome::Accepted | Outcome::Deferred), None) => "the peer answered with a task".into(),
            (Some(Outcome::Accepted | Outcome::Deferred), Some((at, _))) => {
                format!("the caller left after {}, and never saw that the peer answered with a task", waited(at))
            }
            (Some(Outcome::NeedsInput), _) if self.dismissed => "the peer asked for input, and was given up on".into(),
            (Some(Outcome::NeedsInput), _) => "the peer asked for input".into(),
            (Some(Outcome::Lost(cause)), None) => cause.text.to_string(),
            (None | Some(Outcome::Lost(_)), Some((at, why))) => match why {
                AbandonReason::Timeout => format!("it timed out after {} of silence", silence(at)),
                AbandonReason::Budget => "the budget ran out before an answer came".into(),
                AbandonReason::Cancel => "it was cancelled, which the peer has not confirmed".into(),
                AbandonReason::Quit => format!("the agent cancelled it after {}", waited(at)),
                AbandonReason::Disconnect => format!("the agent disconnected after {}", waited(at)),
                AbandonReason::Retry => format!("the agent sent it again after {} with no answer", waited(at)),
                AbandonReason::Kept => format!("the agent gave up after {}, and the guard let it run on", waited(at)),
                AbandonReason::Overtaken => format!("it was silent for {}, by when its task had ended", waited(at)),
                AbandonReason::Unanswered => "the peer asked for input, and there was nobody to ask".into(),
                AbandonReason::Crash => "the process that was waiting for it ended".into(),
            },
            (Some(outcome), _) => outcome.cause().map(|cause| cause.text.to_string()).unwrap_or_default(),
            (None, None) => "its answer is awaited".into(),
        }
    }
}

fn capitalize(clause: &str) -> String {
    let mut chars = clause.chars();
    chars.next().map(|first| first.to_uppercase().chain(chars).collect()).unwrap_or_default()
}
