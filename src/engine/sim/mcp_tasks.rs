//! One write to a peer that asks questions and starts tasks before it has any effect.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::Marks;
use crate::engine::decide::{self, Chore, Command};
use crate::engine::tests::blank_call;
use crate::engine::*;

pub const MARKS: &[&str] = &[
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
struct Work {
    id: TaskId,
    due: Option<Time>,
    phase: Phase,
}

pub struct World {
    rng: Rng,
    call: Call,
    now: Time,
    effects: u32,
    /// When the effects of requests whose answers were lost will show.
    coming: Vec<Time>,
    works: Vec<Work>,
    frames: u32,
    has_crashed: bool,
    marks: Marks,
    is_verbose: bool,
}

impl World {
    pub fn new(seed: u64, is_verbose: bool) -> World {
        let (mut rng, mut call) = (Rng::with_seed(seed), blank_call(seed));
        let verify = rng.bool().then(|| Proof { tool: "lookup".into(), unique: true, finds_tasks: false });
        let (budget, timeout, settle) = (Some(BUDGET), Some(2 * SECOND), Some(SETTLE));
        call.rules = Arc::new(Rules { budget, timeout, settle, verify, attempts: 3, ..Rules::default() });
        let (effects, coming, works, frames, has_crashed, marks) = Default::default();
        World { rng, call, now: Time(0), effects, coming, works, frames, has_crashed, marks, is_verbose }
    }

    pub fn run(mut self) -> Marks {
        for order in 0..4 {
            let goal =
                if order == 0 { Goal::Complete } else { self.pick([Goal::Complete, Goal::Attach, Goal::Verify]) };
            let approval = self.pick([Approval::Ask, Approval::Ask, Approval::NobodyToAsk]);
            self.fact(Fact::Ordered(Order { goal, approval, rules: self.call.rules.clone() }));
            for step in 0.. {
                assert!(step < MAX_STEPS, "the engine does not stop");
                let Some(command) = decide::next(&self.call, self.moment()) else { break };
                match self.rng.u8(..40) {
                    0 => self.crash(),
                    1 if self.rng.bool() => self.fact(Fact::Cancelled),
                    _ => self.obey(command),
                }
            }
            let pause = self.pick([Duration::ZERO, 10 * SECOND]);
            self.pass(pause);
        }
        self.pass(1_000 * SECOND);
        self.marks
    }

    fn obey(&mut self, command: Command) {
        if self.is_verbose {
            println!("{:>12} {command:?}", self.now.0);
        }
        match command {
            Command::Prepare => self.fact(Fact::Prepared { claims: Claims::default(), arguments: None }),
            Command::Send { .. } => {
                let may_run =
                    self.effects > 0 || !self.coming.is_empty() || self.works.iter().any(|it| it.due.is_some());
                assert!(!may_run, "it is sent while an earlier attempt has run or still can");
                self.mark("sent again after absence", !self.call.attempts.is_empty());
                self.fact(Fact::Sending);
                self.handle(false);
            }
            Command::Reply { question, .. } => self.reply(question),
            Command::Wait { .. }
                if let Some((question, _)) = self.call.question().filter(|_| self.call.awaits_answer()) =>
            {
                let (left, wait) = (self.call.own_budget(self.now), self.pick([SECOND, 2 * BUDGET]));
                self.pass(wait);
                assert_eq!(decide::next(&self.call, self.moment()), Some(command), "a person's time ran something out");
                self.fact(Fact::Decided { question, answer: Body(0) });
                assert_eq!(self.call.own_budget(self.now), left, "a person's time cost budget");
                self.mark("long wait", wait > BUDGET);
            }
            Command::Wait { until } => self.pass(until.expect("nothing else will happen").since(self.now)),
            Command::Leave { attempt, why } => {
                self.mark("nobody to ask", why == Leave::Unanswered);
                self.fact(Fact::Left { attempt, why });
                self.fact(Fact::CancelRequested { attempt });
            }
            Command::Look { purpose, .. } => {
                let finding = Finding::Effects(self.effects);
                self.fact(Fact::Looked(Look {
                    purpose,
                    by: None,
                    lookup: Digest::default(),
                    took_us: 0,
                    finding,
                    rival: None,
                }));
                self.pass(Duration::from_millis(1));
            }
            Command::Tend { task, chore } => self.tend(task, chore),
            Command::Stop(why) => self.fact(Fact::Stopped(why)),
            Command::Hold | Command::Approve | Command::Authorize | Command::Relist => {
                unreachable!("nothing asks for these")
            }
        }
    }

    /// What the peer does with a request, or with an answer that lets it go on.
    fn handle(&mut self, is_later: bool) {
        self.pass(Duration::from_millis(5));
        let attempt = self.call.attempts.len() - 1;
        let conclude = |outcome: Outcome| Fact::Concluded { attempt, outcome, answer: None };
        match self.rng.u8(..8) {
            0 => {
                self.effects += 1;
                self.fact(conclude(Outcome::Success));
            }
            1 => {
                let delay = self.pick([Duration::ZERO, SETTLE - SECOND]);
                self.coming.extend(self.rng.bool().then_some(self.now + delay));
                self.mark("lost final round", is_later);
                self.fact(conclude(Outcome::Lost(Cause::passing("lost"))));
            }
            2..=4 => {
                self.fact(conclude(Outcome::NeedsInput));
                let needs_person = self.rng.u8(..4) > 0;
                self.ask(Via::Round, needs_person);
            }
            5 => self.ask(Via::Request, true),
            _ => {
                let (id, length) = (TaskId::from(&*self.works.len().to_string()), self.pick([1, 10, 100]) * SECOND);
                self.works.push(Work { id: id.clone(), due: Some(self.now + length), phase: Phase::Working });
                self.fact(conclude(Outcome::Deferred));
                self.fact(Fact::Task(id, News::Named { attempt: Some(attempt) }));
                self.tell(self.works.len() - 1);
            }
        }
    }

    fn ask(&mut self, via: Via, needs_person: bool) {
        self.frames += 1;
        let mut question = Question::new(via, (Body(self.frames), 0), needs_person.then(|| "ready?".into()));
        question.is_ours = true;
        self.fact(Fact::Asked(question));
    }

    fn reply(&mut self, number: usize) {
        let Question { via, source, .. } = self.call.questions()[number].clone();
        self.mark("answered after a crash", self.has_crashed);
        self.fact(match via {
            Via::Round => Fact::Continued { attempt: self.call.attempts.len() - 1 },
            _ => Fact::Replied { source, is_answer: true },
        });
        match via {
            Via::Task(id) => {
                let work = self.works.iter_mut().find(|work| work.id == id).unwrap();
                if work.phase == Phase::InputRequired {
                    (work.phase, work.due) = (Phase::Working, Some(self.now + SECOND));
                }
            }
            _ => self.handle(true),
        }
    }

    fn tend(&mut self, number: usize, chore: Chore) {
        let id = self.call.tasks()[number].id.clone();
        let at = self.works.iter().position(|work| work.id == id).unwrap();
        let is_cancel = matches!(chore, Chore::Cancel { .. });
        if is_cancel {
            self.fact(Fact::Task(id.clone(), News::CancelRequested));
        }
        self.pass(if matches!(chore, Chore::Follow { .. }) { 2 * SECOND } else { Duration::from_millis(5) });
        if self.rng.u8(..12) == 0 {
            let cause = Cause::passing("out of reach");
            return self.fact(Fact::Task(id, if is_cancel { News::CancelFailed(cause) } else { News::Missed(cause) }));
        }
        // A task that is cancelled or forgotten may still have its effect, as long as `settle` allows.
        let (roll, last_chance, work) = (self.rng.u8(..30), self.now + SETTLE - SECOND, &mut self.works[at]);
        match work.phase {
            phase if phase.is_open() && (is_cancel || roll == 0) => {
                work.phase = if is_cancel { Phase::Canceled } else { Phase::Forgotten };
                work.due = work.due.filter(|_| roll % 2 == 0).map(|due| due.min(last_chance));
            }
            Phase::Working if roll < 4 => (work.phase, work.due) = (Phase::InputRequired, None),
            _ => {}
        }
        self.tell(at);
    }

    /// The peer says where a task stands.
    fn tell(&mut self, at: usize) {
        let (id, phase) = (self.works[at].id.clone(), self.works[at].phase);
        self.mark("task cancelled", phase == Phase::Canceled);
        self.mark("task forgotten", phase == Phase::Forgotten);
        self.mark("task completed", phase == Phase::Completed);
        let piece = Piece { reply: (Body(0), 0), source: Piece::ANSWER, is_whole: true };
        let news = if phase == Phase::Forgotten {
            News::Forgotten
        } else {
            News::Heard { status: Some((phase, None)), piece }
        };
        self.fact(Fact::Task(id.clone(), news));
        let attempt = self.call.tasks().iter().find(|task| task.id == id).and_then(|task| task.attempt).unwrap();
        match phase {
            Phase::Completed => self.fact(Fact::Concluded { attempt, outcome: Outcome::Success, answer: None }),
            Phase::InputRequired if self.call.questions().iter().all(|it| it.closed.is_some()) => {
                self.ask(Via::Task(id), true)
            }
            _ => {}
        }
    }

    fn crash(&mut self) {
        self.has_crashed = true;
        self.fact(Fact::OwnerGone);
        self.fact(Fact::Adopted);
    }

    fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
        self.effects += self.coming.extract_if(.., |due| *due <= self.now).count() as u32;
        for work in self.works.iter_mut().filter(|work| work.due.is_some_and(|due| due <= self.now)) {
            (self.effects, work.due) = (self.effects + 1, None);
            work.phase = if work.phase == Phase::Working { Phase::Completed } else { work.phase };
        }
        self.check();
    }

    fn fact(&mut self, fact: Fact) {
        if self.is_verbose {
            println!("{:>12}     {fact:?}", self.now.0);
        }
        self.call.apply(self.moment(), fact);
        self.check();
    }

    fn check(&self) {
        let (runs, state) = (self.call.runs(), self.call.state());
        assert!((runs.min..=runs.max).contains(&self.effects), "runs {runs}, and it ran {} times", self.effects);
        assert!(self.effects <= 1, "it ran twice");
        assert!(state != State::Canceled || self.works.iter().any(|work| work.phase == Phase::Canceled));
        assert!(!self.call.why().is_empty());
    }

    fn moment(&self) -> Moment {
        Moment { steady: self.now, wall: self.now }
    }

    fn mark(&mut self, mark: &'static str, is_reached: bool) {
        self.marks.extend(is_reached.then_some(mark));
    }

    fn pick<T, const N: usize>(&mut self, choices: [T; N]) -> T {
        self.rng.choice(choices).unwrap()
    }
}
