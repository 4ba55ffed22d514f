//! The sentences that explain a verdict.

use super::evidence::VerifyRecord;
use crate::engine::{
    AbandonReason, Attempt, Budget, Call, CallId, Claims, Contract, ContractSource, EffectCount, KeyOrigin, Outcome,
    Rules, State, StopReason, Task, TaskPhase, Time, VerifyVerdict,
};
use crate::util::text::{duration, plural};

impl Call {
    /// One sentence on why the call is in its state, which names what that rests on.
    pub fn explain(&self) -> String {
        self.with_faults(self.explain_state(self.state()))
    }

    /// The same, as it would be if nobody were waiting for it.
    pub fn explain_idle(&self) -> String {
        self.explain_state(self.idle_state())
    }

    fn explain_state(&self, state: State) -> String {
        match state {
            _ if self.is_group() => self.why_group(),
            State::Held if self.paused().is_some() => "It is stopped at a breakpoint, and has not been sent.".into(),
            State::Running if self.paused().is_some() => self.explain_idle(),
            State::Done if let Some(undone) = self.compensates() => self.why_compensated(undone),
            _ if let Some(why) = self.sent_task().and_then(|task| self.why_by_task(task, state)) => why,
            State::NeedsInput => self.why_asking(),
            State::Running | State::InDoubt | State::Failed | State::Canceled
                if let Some(task) = self.deferred_task().filter(|_| self.awaited_attempt().is_none()) =>
            {
                self.why_deferred(task, state)
            }
            State::Held => "It waits for the operator's approval, and has not been sent.".into(),
            State::Running => self.why_running(),
            State::Done => self.why_done(),
            State::Failed if !self.is_write() => capitalize(&self.describe_last_outcome()) + ".",
            State::Failed => {
                format!("{}, which does not mean that nothing happened.", capitalize(&self.describe_last_outcome()))
            }
            State::NotRun => self.why_not_run(),
            State::InDoubt if self.has_unnamed_task() => "The peer shows that it started, but no answer gave its id, \
                so it cannot be followed or cancelled, and how it ends is unknown."
                .into(),
            State::InDoubt => self.why_in_doubt(),
            State::Canceled => "The peer confirmed the cancellation, which undoes nothing.".into(),
        }
    }

    fn why_by_task(&self, task: &Task, state: State) -> Option<String> {
        let (runs, id) = (self.runs(), &task.id);
        let is_named = self.tasks().iter().any(|task| task.attempt.is_some());
        let is_listed = || self.verifications().iter().any(|it| matches!(it.verdict, VerifyVerdict::Found { .. }));
        let lost = match is_named {
            true => "Task",
            false if is_listed() => "No answer named its task, but the peer lists one for its key; task",
            false => "No answer named its task, but the peer has since told of one for its key; task",
        };
        let fate = match task.phase {
            _ if state == State::Held => return None,
            phase if state == State::Running && phase.is_terminal() && self.awaited_attempt().is_some() => return None,
            TaskPhase::Working | TaskPhase::Forgotten if state == State::Done && self.is_resolved_as_run() => {
                "was not heard to end, and the operator says that it ran".into()
            }
            // Another attempt was answered with a bare success.
            phase if state == State::Done && phase != TaskPhase::Completed => return None,
            _ => task.describe_outcome(state == State::Running),
        };
        let basis = self.basis();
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
        Some(format!("{lost} {id} {fate}{others}."))
    }

    fn why_deferred(&self, task: &Task, state: State) -> String {
        let caveat = match task.phase {
            TaskPhase::Completed => ", and its result has not been seen",
            TaskPhase::Canceled => "; its work may have gone on regardless",
            _ => "",
        };
        format!("Task {} {}{caveat}.", task.id, task.describe_outcome(state == State::Running))
    }

    fn why_asking(&self) -> String {
        let question = self.questions().iter().find(|it| it.is_pending()).or(self.questions().last());
        let gist = question.and_then(|it| it.summary.as_ref()).map(|gist| format!(" ({gist})")).unwrap_or_default();
        match question {
            Some(it) if it.closed.is_some() && self.deferred_task().is_none() => {
                format!("The peer asked for input{gist} and there was nobody to ask, so the request was cancelled.")
            }
            Some(it) if it.summary.is_none() && it.is_ours => {
                "The peer asks for round after round, and never ends.".into()
            }
            Some(it) if !it.is_ours => format!("The peer asks the agent for input{gist} before it can finish."),
            _ => format!("The peer asks for input{gist} before it can finish."),
        }
    }

    fn why_running(&self) -> String {
        let is_verifying = self.engine_run.as_ref().is_some_and(|drive| !drive.goal.may_send());
        match (self.awaited_attempt(), self.attempts.last()) {
            (Some(number), _) => format!("Attempt {} is out, and its answer is awaited.", number + 1),
            _ if !self.has_active_run() => "The agent asked again, and waits for the attempt that is still out.".into(),
            (None, None) => "It is about to be sent.".into(),
            (None, Some(_)) if is_verifying => "Its effect is being looked for.".into(),
            (None, Some(last)) => format!("{}, and the next step is under way.", capitalize(&last.describe_outcome())),
        }
    }

    fn why_done(&self) -> String {
        let (runs, basis) = (self.runs(), self.basis());
        let successes: Vec<&Attempt> = self.attempts.iter().filter(|attempt| attempt.succeeded()).collect();
        let mut why = match successes[..] {
            [] if (basis.operator && !basis.verification) || self.rules.finds_tasks() => {
                "The operator says that it ran".into()
            }
            [] => format!("No success came back, but your verify rule found its effect{}", self.with_tool()),
            [only] if only.is_late() => "It ran, but the answer came after the caller had left".into(),
            [_] if let Some(task) = self.task().filter(|it| it.phase == TaskPhase::Completed) => {
                format!("Task {} completed with success", task.id)
            }
            [_] => "The peer answered with success".into(),
            _ => format!("The peer answered with success {} times", successes.len()),
        };
        let others = self.attempts.iter().filter(|attempt| !attempt.never_ran() && !attempt.succeeded()).count();
        why += &match (runs.min, runs.max) {
            (1, 1) if basis.contract => ", and your at-most-once contract makes all its attempts one".into(),
            (1, 1) if successes.is_empty() || others == 0 => String::new(),
            (1, 1) if basis.operator => ", and the operator says that no other attempt ran".into(),
            (1, 1) => ", and your verify rule found that no other attempt ran".into(),
            (min, max) if min == max => format!(", and it ran {min} times"),
            _ if others == 0 => ", and it may have replayed an answer for the key".into(),
            _ => format!(", and {} may have run as well", plural((runs.max - runs.min) as usize, "other attempt")),
        };
        why + "."
    }

    fn why_compensated(&self, undone: CallId) -> String {
        let why =
            self.sent_task().and_then(|task| self.why_by_task(task, State::Done)).unwrap_or_else(|| self.why_done());
        let why = why.trim_end_matches('.');
        match self.is_confirmed() && !self.rules.finds_tasks() {
            true => format!("{why}; your verify rule confirms that it compensated call {undone}."),
            false if self.basis().operator => format!("{why}; it was to compensate call {undone}."),
            false => format!("{why}; that it undid call {undone} is the peer's claim, which nothing has verified."),
        }
    }

    fn why_not_run(&self) -> String {
        let basis = self.basis();
        let denial = self.engine_run.as_ref().and_then(|drive| drive.denial.as_ref());
        let never_sent = match self.stop_reason() {
            _ if basis.operator => return "The operator says that it did not run.".into(),
            _ if basis.verification && self.rules.finds_tasks() => {
                return "The peer lists no task for its key, and your `settle` has passed.".into();
            }
            _ if basis.verification => {
                return format!("Your verify rule found no effect{} after `settle` had passed.", self.with_tool());
            }
            Some(StopReason::Denied) => match denial {
                Some(reason) => format!("the operator denied it ({reason})"),
                None => "the operator denied it".into(),
            },
            Some(StopReason::Unapproved) => "it needs approval, and there was nobody to ask".into(),
            Some(StopReason::CallerLeft) if self.attempts.is_empty() => "the agent stopped waiting first".into(),
            Some(StopReason::HoldExpired) => "nobody approved it in time".into(),
            Some(StopReason::NoKey) => "it is declared at-most-once, and the peer would read no key".into(),
            _ if basis.server => {
                let refused = self.attempts.iter().rfind(|a| matches!(a.result(), Some(Outcome::Refused(_))));
                let fate = refused.map(Attempt::describe_outcome).unwrap_or_default();
                return format!("{}, which a conforming server does before it runs anything.", capitalize(&fate));
            }
            _ if !self.attempts.is_empty() => self.describe_last_outcome(),
            Some(StopReason::Cancelled) => "it was cancelled first".into(),
            Some(StopReason::Budget) => "its budget ran out first".into(),
            _ => "its session ended first".into(),
        };
        format!("Nothing was sent: {never_sent}.")
    }

    fn why_in_doubt(&self) -> String {
        let is_open = |a: &&Attempt| !matches!(a.result(), Some(Outcome::Failure(_))) && !a.needs_input();
        let open = self.possibly_run().rfind(is_open);
        let mut fate = open.map(Attempt::describe_outcome).unwrap_or_default();
        if self.claims.defers && open.is_some_and(|it| it.answered_at().is_none()) {
            fate += "; a task that it started cannot be looked up, since only that answer ties one to the request";
        }
        let look = self.verifications().last().filter(|sighting| sighting.verdict != VerifyVerdict::Baseline);
        let look = look.filter(|look| self.attempts.last().is_some_and(|a| a.started.steady <= look.started));
        match look {
            Some(look) => {
                format!("The request was sent, then {fate}; the verification {}.", self.describe_verification(look))
            }
            None if self.gaps.sending => format!("The agent asked for it, then {fate}."),
            None => format!("The request was sent, then {fate}."),
        }
    }

    fn describe_last_outcome(&self) -> String {
        self.possibly_run().next_back().or(self.attempts.last()).map(Attempt::describe_outcome).unwrap_or_default()
    }

    fn with_tool(&self) -> String {
        self.rules.verify.as_ref().map(|proof| format!(" with {}", proof.tool)).unwrap_or_default()
    }

    /// What a look showed, as a predicate: "found its effect".
    pub fn describe_verification(&self, sighting: &VerifyRecord) -> String {
        let matches = plural(sighting.run.count().unwrap_or(0) as usize, "match");
        let has_settled = |a: &Attempt| {
            a.never_ran() || a.started.steady > sighting.started || a.has_settled_by(sighting.started, sighting.settle)
        };
        match (sighting.verdict, &sighting.run.finding) {
            (_, EffectCount::Failed(reason)) => format!("failed: {reason}"),
            (VerifyVerdict::Baseline | VerifyVerdict::Failed, _) => format!("counted {matches} before sending"),
            (VerifyVerdict::Absent, _) if self.attempts.iter().all(has_settled) => "found the effect absent".into(),
            (VerifyVerdict::Absent, _) if sighting.settle.is_none() && self.rules.finds_tasks() => {
                "found no task so far, and an empty list is no proof without `settle`".into()
            }
            (VerifyVerdict::Absent, _) if sighting.settle.is_none() => {
                "reads absent so far, which proves nothing without `settle`".into()
            }
            (VerifyVerdict::Absent, _) => "reads absent so far".into(),
            (VerifyVerdict::Found { effects, .. }, _) if self.rules.finds_tasks() => {
                format!("found {} for its key", plural(effects as usize, "task"))
            }
            (VerifyVerdict::Found { effects: 1, .. }, _) => "found its effect".into(),
            (VerifyVerdict::Found { effects, .. }, _) => format!("found {effects} of its effects"),
            (VerifyVerdict::Incomplete(sign), _) => {
                format!("found nothing new, but its result {}; narrow the lookup, or raise its limit", sign.predicate())
            }
            (VerifyVerdict::NoBaseline, _) => format!("found {matches}, with no baseline to tell old from new"),
            (VerifyVerdict::Conflict(rival), _) => format!("found {matches}, but call {rival} changes the same lookup"),
            (VerifyVerdict::Unexplained, _) => format!("found {matches}, which this call alone does not explain"),
        }
    }

    /// The contract, where it comes from, and what it allows.
    pub fn describe_contract(&self) -> String {
        if self.is_group() {
            return "none, since it sends nothing itself.".into();
        }
        self.rules.terms_of(self.contract())
    }
}

impl Call {
    /// What to say after its key.
    pub fn key_note(&self) -> &'static str {
        match self.key_origin {
            KeyOrigin::Ours => "",
            KeyOrigin::Agents => " (the agent's own)",
            KeyOrigin::Derived => " (derived, not sent)",
        }
    }
}

impl Task {
    /// What it does or did, as a predicate.
    fn describe_outcome(&self, is_awaited: bool) -> String {
        let said = self.status_text.as_ref().map(|says| format!(" ({says})")).unwrap_or_default();
        match (self.phase, self.cancel_state()) {
            (TaskPhase::Canceled, Some(_)) => {
                "was canceled as requested, which the peer confirms and which undoes nothing".into()
            }
            (TaskPhase::Canceled, None) => format!("was canceled{said}, which undoes nothing"),
            (TaskPhase::Completed, Some(_)) => "completed, since the request to cancel it came too late".into(),
            (TaskPhase::Completed, None) => "completed".into(),
            (TaskPhase::Failed | TaskPhase::Rejected, _) => {
                format!("{}{said}, which does not mean that nothing happened", self.phase.predicate())
            }
            (TaskPhase::Forgotten, _) => "is no longer known to the peer, so how it ended is unknown".into(),
            _ if let Some(heir) = self.continued_by => {
                format!("was answered by call {heir}, which has the rest of its story")
            }
            (phase, Some(_)) => {
                let still = if phase.is_interrupted() { phase.predicate() } else { "may still be running" };
                match self.cancel.as_ref().and_then(|cancel| cancel.problem.as_ref()) {
                    Some(problem) => format!("{still}, and cancelling it failed: {}", problem.text),
                    None => format!("{still}: its cancellation is requested, and not confirmed"),
                }
            }
            (TaskPhase::Working, None) if is_awaited => format!("is working{said}"),
            (TaskPhase::Working, None) => match &self.poll_failure {
                Some((_, cause, _)) => format!("may still be running, and asking about it failed: {}", cause.text),
                None => "was working when it was last heard of, and nobody is waiting for it".into(),
            },
            (phase, None) => format!("{}{said}", phase.predicate()),
        }
    }
}

impl Budget {
    pub fn describe(self) -> String {
        let remark = if self.is_assumed { " (assumed from client_timeout; it limits nothing)" } else { "" };
        format!("{} of {} left{remark}", duration(self.remaining), duration(self.total))
    }
}

impl Rules {
    /// The contract of a tool that makes these claims, where it comes from, and what it allows.
    pub fn describe_contract(&self, claims: Claims) -> String {
        self.terms_of(self.contract(claims))
    }

    fn terms_of(&self, (contract, source): (Contract, ContractSource)) -> String {
        let origin = match source {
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
    /// What became of it, as a clause: "the stream closed with no answer".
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
    let mut letters = clause.chars();
    letters.next().map(|first| first.to_uppercase().chain(letters).collect()).unwrap_or_default()
}
