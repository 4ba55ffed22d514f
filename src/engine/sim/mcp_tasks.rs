//! One write to a peer that asks questions and starts tasks before it has any effect.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::Coverage;
use crate::engine::decide::{self, Command, TaskOp};
use crate::engine::tests::blank_call;
use crate::engine::*;

pub const REQUIRED_COVERAGE: &[&str] = &[
    "answered after a crash",
    "lost final round",
    "long wait",
    "nobody to ask",
    "sent again after absence",
    "task cancelled",
    "task completed",
    "task forgotten",
];

const SECOND: Duration = Duration::from_secs(1);
const SETTLE: Duration = Duration::from_secs(3);
const BUDGET: Duration = Duration::from_secs(40);
const MAX_STEPS: usize = 2_000;

/// A task as the peer has it. It has its effect at `due`, unless that is taken away.
struct PeerTask {
    id: TaskId,
    due: Option<Time>,
    phase: TaskPhase,
}

pub struct World {
    rng: Rng,
    call: Call,
    now: Time,
    effects: u32,
    /// When the effects of requests whose answers were lost will show.
    pending_effects: Vec<Time>,
    peer_tasks: Vec<PeerTask>,
    frames: u32,
    has_crashed: bool,
    coverage: Coverage,
    is_verbose: bool,
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> World {
        let mut rng = Rng::with_seed(seed);
        let mut call = blank_call(seed);
        let verify = rng.bool().then(|| VerifySpec { tool: "lookup".into(), unique: true, ..VerifySpec::default() });
        let budget = Some(BUDGET);
        let timeout = Some(2 * SECOND);
        let settle = Some(SETTLE);
        call.rules = Arc::new(Rules { budget, timeout, settle, verify, attempts: 3, ..Rules::default() });

        World {
            rng,
            call,
            now: Time(0),
            effects: 0,
            pending_effects: Vec::new(),
            peer_tasks: Vec::new(),
            frames: 0,
            has_crashed: false,
            coverage: Coverage::new(),
            is_verbose,
        }
    }

    pub fn run(mut self) -> Coverage {
        for run in 0..4 {
            let goal = if run == 0 { Goal::Complete } else { self.pick([Goal::Complete, Goal::Attach, Goal::Verify]) };
            let approval = self.pick([Approval::Ask, Approval::Ask, Approval::NobodyToAsk]);
            self.record(CallEvent::RunRequested(RunRequest { goal, approval, rules: self.call.rules.clone() }));
            for step in 0.. {
                assert!(step < MAX_STEPS, "the engine does not stop");
                let Some(command) = decide::next(&self.call, self.moment()) else { break };
                match self.rng.u8(..40) {
                    0 => self.crash(),
                    1 if self.rng.bool() => self.record(CallEvent::Cancelled),
                    _ => self.execute(command),
                }
            }
            let pause = self.pick([Duration::ZERO, 10 * SECOND]);
            self.advance(pause);
        }
        self.advance(1_000 * SECOND);
        self.coverage
    }

    fn execute(&mut self, command: Command) {
        if self.is_verbose {
            println!("{:>12} {command:?}", self.now.0);
        }
        match command {
            Command::Prepare => self.record(CallEvent::Prepared { claims: Claims::default(), arguments: None }),
            Command::Send { .. } => {
                let may_run = self.effects > 0
                    || !self.pending_effects.is_empty()
                    || self.peer_tasks.iter().any(|task| task.due.is_some());
                assert!(!may_run, "it is sent while an earlier attempt has run or still can");
                self.cover("sent again after absence", !self.call.attempts.is_empty());
                self.record(CallEvent::Sending);
                self.handle(false);
            }
            Command::Reply { question, .. } => self.reply(question),
            Command::Wait { .. }
                if self.call.awaits_answer()
                    && let Some((question, _)) = self.call.open_question() =>
            {
                let left = self.call.run_budget(self.now);
                let wait = self.pick([SECOND, 2 * BUDGET]);
                self.advance(wait);
                assert_eq!(decide::next(&self.call, self.moment()), Some(command), "a person's time ran something out");
                self.record(CallEvent::QuestionAnswered { question, answer: RecordRef(0) });
                assert_eq!(self.call.run_budget(self.now), left, "a person's time cost budget");
                self.cover("long wait", wait > BUDGET);
            }
            Command::Wait { until } => self.advance(until.expect("nothing else will happen").since(self.now)),
            Command::Abandon { attempt, why } => {
                self.cover("nobody to ask", why == AbandonReason::Unanswered);
                self.record(CallEvent::Abandoned { attempt, why });
                self.record(CallEvent::CancelRequested { attempt });
            }
            Command::Verify { purpose, .. } => {
                let finding = EffectCount::Effects(self.effects);
                self.record(CallEvent::Verified(VerifyRun {
                    purpose,
                    by: None,
                    lookup: Digest::default(),
                    took_us: 0,
                    finding,
                    rival: None,
                }));
                self.advance(Duration::from_millis(1));
            }
            Command::Task { task, op } => self.run_task_op(task, op),
            Command::Stop(why) => self.record(CallEvent::Stopped(why)),
            Command::Hold | Command::Approve | Command::Authorize | Command::Relist => {
                unreachable!("nothing asks for these")
            }
        }
    }

    /// What the peer does with a request, or with an answer that lets it go on.
    fn handle(&mut self, is_later: bool) {
        self.advance(Duration::from_millis(5));
        let attempt = self.call.attempts.len() - 1;
        let conclude = |outcome: Outcome| CallEvent::Concluded { attempt, outcome, answer: None };
        match self.rng.u8(..8) {
            0 => {
                self.effects += 1;
                self.record(conclude(Outcome::Success));
            }
            1 => {
                let delay = self.pick([Duration::ZERO, SETTLE - SECOND]);
                if self.rng.bool() {
                    self.pending_effects.push(self.now + delay);
                }
                self.cover("lost final round", is_later);
                self.record(conclude(Outcome::Lost(Cause::transient("lost"))));
            }
            2..=4 => {
                self.record(conclude(Outcome::NeedsInput));
                let needs_person = self.rng.u8(..4) > 0;
                self.ask(QuestionChannel::Round, needs_person);
            }
            5 => self.ask(QuestionChannel::Request, true),
            _ => {
                let id = TaskId::from(&*self.peer_tasks.len().to_string());
                let length = self.pick([1, 10, 100]) * SECOND;
                self.peer_tasks.push(PeerTask {
                    id: id.clone(),
                    due: Some(self.now + length),
                    phase: TaskPhase::Working,
                });
                self.record(conclude(Outcome::Deferred));
                self.record(CallEvent::Task(id, TaskUpdate::Named { attempt: Some(attempt) }));
                self.report_task(self.peer_tasks.len() - 1);
            }
        }
    }

    fn ask(&mut self, via: QuestionChannel, needs_person: bool) {
        self.frames += 1;
        let mut question = Question::new(via, (RecordRef(self.frames), 0), needs_person.then(|| "ready?".into()));
        question.is_ours = true;
        self.record(CallEvent::QuestionAsked(question));
    }

    fn reply(&mut self, index: usize) {
        let Question { via, source, .. } = self.call.questions()[index].clone();
        self.cover("answered after a crash", self.has_crashed);
        self.record(match via {
            QuestionChannel::Round => CallEvent::Continued { attempt: self.call.attempts.len() - 1 },
            _ => CallEvent::QuestionClosed { source, is_answer: true },
        });
        match via {
            QuestionChannel::Task(id) => {
                let peer_task = self.peer_tasks.iter_mut().find(|peer_task| peer_task.id == id).unwrap();
                if peer_task.phase == TaskPhase::InputRequired {
                    peer_task.phase = TaskPhase::Working;
                    peer_task.due = Some(self.now + SECOND);
                }
            }
            _ => self.handle(true),
        }
    }

    fn run_task_op(&mut self, index: usize, op: TaskOp) {
        let id = self.call.tasks()[index].id.clone();
        let at = self.peer_tasks.iter().position(|peer_task| peer_task.id == id).unwrap();
        let is_cancel = matches!(op, TaskOp::Cancel { .. });
        if is_cancel {
            self.record(CallEvent::Task(id.clone(), TaskUpdate::CancelRequested));
        }
        self.advance(if matches!(op, TaskOp::Follow { .. }) { 2 * SECOND } else { Duration::from_millis(5) });
        if self.rng.u8(..12) == 0 {
            let cause = Cause::transient("out of reach");
            return self.record(CallEvent::Task(
                id,
                if is_cancel { TaskUpdate::CancelFailed(cause) } else { TaskUpdate::PollFailed(cause) },
            ));
        }
        // A task that is cancelled or forgotten may still have its effect, as long as `settle` allows.
        let roll = self.rng.u8(..30);
        let last_chance = self.now + SETTLE - SECOND;
        let peer_task = &mut self.peer_tasks[at];
        match peer_task.phase {
            phase if phase.is_open() && (is_cancel || roll == 0) => {
                peer_task.phase = if is_cancel { TaskPhase::Canceled } else { TaskPhase::Forgotten };
                peer_task.due =
                    if roll.is_multiple_of(2) { peer_task.due.map(|due| due.min(last_chance)) } else { None };
            }
            TaskPhase::Working if roll < 4 => {
                peer_task.phase = TaskPhase::InputRequired;
                peer_task.due = None;
            }
            _ => {}
        }
        self.report_task(at);
    }

    /// The peer reports a task's status.
    fn report_task(&mut self, at: usize) {
        let id = self.peer_tasks[at].id.clone();
        let phase = self.peer_tasks[at].phase;
        self.cover("task cancelled", phase == TaskPhase::Canceled);
        self.cover("task forgotten", phase == TaskPhase::Forgotten);
        self.cover("task completed", phase == TaskPhase::Completed);
        let chunk = ChunkRef { message: (RecordRef(0), 0), source: ChunkRef::ANSWER, is_whole: true };
        let update = if phase == TaskPhase::Forgotten {
            TaskUpdate::Forgotten
        } else {
            TaskUpdate::Reported { status: Some((phase, None)), chunk }
        };
        self.record(CallEvent::Task(id.clone(), update));
        let attempt = self.call.tasks().iter().find(|task| task.id == id).and_then(|task| task.attempt).unwrap();
        match phase {
            TaskPhase::Completed => {
                self.record(CallEvent::Concluded { attempt, outcome: Outcome::Success, answer: None });
            }
            TaskPhase::InputRequired if self.call.questions().iter().all(|question| question.closed.is_some()) => {
                self.ask(QuestionChannel::Task(id), true);
            }
            _ => {}
        }
    }

    fn crash(&mut self) {
        self.has_crashed = true;
        self.record(CallEvent::OwnerGone);
        self.record(CallEvent::Adopted);
    }

    fn advance(&mut self, span: Duration) {
        self.now = self.now + span;
        self.effects += self.pending_effects.extract_if(.., |due| *due <= self.now).count() as u32;
        for peer_task in self.peer_tasks.iter_mut().filter(|peer_task| peer_task.due.is_some_and(|due| due <= self.now))
        {
            self.effects += 1;
            peer_task.due = None;
            peer_task.phase =
                if peer_task.phase == TaskPhase::Working { TaskPhase::Completed } else { peer_task.phase };
        }
        self.check();
    }

    fn record(&mut self, event: CallEvent) {
        if self.is_verbose {
            println!("{:>12}     {event:?}", self.now.0);
        }
        self.call.apply(self.moment(), event);
        self.check();
    }

    fn check(&self) {
        let runs = self.call.runs();
        let state = self.call.state();
        assert!((runs.min..=runs.max).contains(&self.effects), "runs {runs}, and it ran {} times", self.effects);
        assert!(self.effects <= 1, "it ran twice");
        assert!(
            state != State::Canceled || self.peer_tasks.iter().any(|peer_task| peer_task.phase == TaskPhase::Canceled)
        );
        assert!(!self.call.explain().is_empty());
    }

    fn moment(&self) -> Moment {
        Moment { steady: self.now, wall: self.now }
    }

    fn cover(&mut self, situation: &'static str, is_reached: bool) {
        if is_reached {
            self.coverage.insert(situation);
        }
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }
}
