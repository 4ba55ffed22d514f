//! Stories told to the engine on a fake clock, each named for the rule that it protects.

use std::sync::Arc;
use std::time::Duration;

use super::decide::{self, Command};
use super::*;

pub fn blank_call(id: u64) -> Call {
    let identity = Digest::default();
    let subject =
        Subject { peer: "shop".into(), identity, method: "call".into(), name: "charge".into(), kind: CallKind::Tool };
    Call::new(CallId::from_bits(id), Arc::new(subject), Body(0), Digest::default(), Moment::default())
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn rules() -> Rules {
    Rules { budget: Some(ms(60_000)), timeout: Some(ms(1_000)), attempts: 3, ..Rules::default() }
}

fn verified(unique: bool, settle: Option<u64>) -> Rules {
    Rules {
        verify: Some(Proof { tool: "lookup".into(), unique, finds_tasks: false }),
        settle: settle.map(ms),
        ..rules()
    }
}

fn declared(contract: Contract) -> Rules {
    Rules { contract: Some(contract), ..rules() }
}

const KEYED: Claims = Claims {
    read_only: false,
    additive: false,
    idempotent: false,
    key_argument: true,
    key_field: false,
    late_key: false,
    defers: false,
};

struct Story {
    call: Call,
    now: Moment,
}

impl Story {
    fn new(rules: Rules, claims: Claims) -> Story {
        let mut story = Story { call: blank_call(7), now: Moment::default() };
        story.call.rules = Arc::new(rules);
        story.order(Goal::Complete).expect(Command::Prepare).fact(Fact::Prepared { claims, arguments: None });
        story
    }

    fn fact(&mut self, fact: Fact) -> &mut Story {
        self.call.apply(self.now, fact);
        self
    }

    fn order(&mut self, goal: Goal) -> &mut Story {
        self.fact(Fact::Ordered(Order { goal, approval: Approval::Ask, rules: self.call.rules.clone() }))
    }

    fn after(&mut self, span: Duration) -> &mut Story {
        self.now = Moment { steady: self.now.steady + span, wall: self.now.wall + span };
        self
    }

    /// The next command that is not a wait, with the clock moved on to it.
    fn command(&mut self) -> Command {
        loop {
            match decide::next(&self.call, self.now).unwrap() {
                Command::Wait { until } => _ = self.after(until.unwrap().since(self.now.steady)),
                command => return command,
            }
        }
    }

    #[track_caller]
    fn expect(&mut self, command: Command) -> &mut Story {
        assert_eq!(self.command(), command);
        self
    }

    #[track_caller]
    fn sends(&mut self) -> &mut Story {
        assert!(matches!(self.command(), Command::Send { .. }), "{:?}", self.command());
        self.fact(Fact::Sending).after(ms(10))
    }

    fn ends(&mut self, attempt: usize, outcome: Outcome) -> &mut Story {
        self.fact(Fact::Concluded { attempt, outcome, answer: None })
    }

    fn loses(&mut self) -> &mut Story {
        self.ends(self.call.attempts.len() - 1, Outcome::Lost(Cause::passing("the stream closed with no answer")))
    }

    #[track_caller]
    fn times_out(&mut self, attempt: usize) -> &mut Story {
        self.expect(Command::Leave { attempt, why: Leave::Timeout });
        self.fact(Fact::Left { attempt, why: Leave::Timeout }).fact(Fact::CancelRequested { attempt })
    }

    #[track_caller]
    fn finds(&mut self, finding: Finding, rival: Option<CallId>) -> &mut Story {
        let Command::Look { purpose, .. } = self.command() else { panic!("{:?}", self.command()) };
        let look = Look { purpose, by: None, lookup: Digest::default(), took_us: 1_000, finding, rival };
        self.after(ms(1)).fact(Fact::Looked(look))
    }

    #[track_caller]
    fn counts(&mut self, effects: u32) -> &mut Story {
        self.finds(Finding::Effects(effects), None)
    }

    fn keeps_finding(&mut self, finding: Finding) -> &mut Story {
        while matches!(self.command(), Command::Look { purpose: Purpose::Check, .. }) {
            self.finds(finding.clone(), None);
        }
        self
    }

    #[track_caller]
    fn stops(&mut self, why: Stop) -> &mut Story {
        self.expect(Command::Stop(why)).fact(Fact::Stopped(why))
    }

    #[track_caller]
    fn is(&mut self, state: State, min: u32, max: u32) -> &mut Story {
        assert_eq!((self.call.state(), self.call.runs()), (state, Runs { min, max }), "{}", self.call.why());
        self
    }

    #[track_caller]
    fn says(&mut self, words: &str) -> &mut Story {
        assert!(self.call.why().contains(words), "{}", self.call.why());
        self
    }

    #[track_caller]
    fn flags(&mut self, flags: &[Flag]) -> &mut Story {
        assert_eq!(self.call.flags().collect::<Vec<_>>(), flags);
        self
    }
}

#[test]
fn a_write_that_the_operator_says_ran_is_a_rival_until_settle_has_passed() {
    let mut call = blank_call(0);
    call.rules = Arc::new(verified(false, Some(1_000)));
    call.apply(Moment::default(), Fact::Sending);
    call.apply(Moment::default(), Fact::Resolved { ran: true });
    assert!(call.may_show_after(Time(0) + ms(500)));
    assert!(!call.may_show_after(Time(0) + ms(1_500)));
}

#[test]
fn a_successful_retry_does_not_settle_the_lost_attempt() {
    let mut story = Story::new(rules(), Claims::default());
    story.sends().loses().stops(Stop::Doubt).is(State::InDoubt, 0, 1);
    story.order(Goal::Complete).stops(Stop::Doubt);
    story.order(Goal::Force).sends().ends(1, Outcome::Success).stops(Stop::Finished);
    story.is(State::Done, 1, 2).flags(&[Flag::MaybeDuplicate, Flag::Overlap]);
}

#[test]
fn a_failed_retry_leaves_the_doubt() {
    let mut story = Story::new(declared(Contract::Idempotent), Claims::default());
    story.sends().loses().sends().ends(1, Outcome::Failure(Cause::lasting("declined")));
    story.stops(Stop::Finished).is(State::InDoubt, 0, 2);
}

#[test]
fn a_late_answer_settles_a_doubt_and_its_orphan() {
    let mut story = Story::new(rules(), Claims::default());
    story.sends().times_out(0).stops(Stop::Doubt).flags(&[Flag::Orphan]);
    story.ends(0, Outcome::Success).is(State::Done, 1, 1).flags(&[Flag::LateReply]);
}

#[test]
fn absence_counts_only_once_settle_has_passed() {
    let mut story = Story::new(verified(true, Some(5_000)), Claims::default());
    story.sends().loses().counts(0).is(State::Running, 0, 1).keeps_finding(Finding::Effects(0));
    assert!(story.now.steady >= Time(5_010_000));
    story.sends().ends(1, Outcome::Success).stops(Stop::Finished).is(State::Done, 1, 1).flags(&[]);
}

#[test]
fn without_settle_absence_proves_nothing() {
    let mut story = Story::new(verified(true, None), Claims::default());
    story.sends().loses().keeps_finding(Finding::Effects(0)).stops(Stop::Doubt).says("absent so far");
}

#[test]
fn progress_after_a_cancel_starts_settle_again() {
    let mut story = Story::new(verified(true, Some(1_000)), Claims::default());
    story.sends().times_out(0).counts(0).after(ms(900)).fact(Fact::Progressed { attempt: 0, fraction: None });
    story.after(ms(200)).counts(0).is(State::Running, 0, 1);
}

#[test]
fn a_success_outweighs_an_earlier_finding_of_absence() {
    let mut story = Story::new(verified(true, Some(100)), Claims::default());
    story.sends().times_out(0).keeps_finding(Finding::Effects(0)).sends().ends(1, Outcome::Success);
    story.stops(Stop::Finished).ends(0, Outcome::Success).is(State::Done, 2, 2);
}

#[test]
fn only_an_increase_over_the_baseline_is_this_calls_effect() {
    let mut story = Story::new(verified(false, None), Claims::default());
    story.counts(4).sends().loses().counts(4).is(State::Running, 0, 1).counts(5);
    story.stops(Stop::Finished).is(State::Done, 1, 1);
}

#[test]
fn the_operator_decides_without_a_baseline_or_with_a_rival() {
    let mut story = Story::new(verified(false, Some(100)), Claims::default());
    story.finds(Finding::Failed("down".into()), None).sends().loses().counts(1);
    story.stops(Stop::Doubt).is(State::InDoubt, 0, 1).says("no baseline");

    let mut story = Story::new(verified(false, Some(100)), Claims::default());
    story.counts(0).sends().loses().finds(Finding::Effects(1), Some(CallId::from_bits(0)));
    story.stops(Stop::Doubt).is(State::InDoubt, 0, 1).says("call 00000000");
}

#[test]
fn an_unchanged_sign_is_not_absence() {
    let mut story = Story::new(verified(false, Some(100)), Claims::default());
    story.finds(Finding::Signs(1), None).sends().loses().keeps_finding(Finding::Signs(1));
    story.stops(Stop::Doubt).is(State::InDoubt, 0, 1);
}

#[test]
fn a_claim_allows_a_retry_only_when_trusted_and_never_narrows() {
    let read_only = Claims { read_only: true, ..Claims::default() };
    Story::new(rules(), read_only).sends().loses().stops(Stop::Doubt);
    let trusting = Rules { hints: Hints::Trust, ..rules() };
    Story::new(trusting.clone(), read_only).sends().loses().sends();
    Story::new(trusting.clone(), Claims { idempotent: true, ..Claims::default() }).sends().loses().stops(Stop::Doubt);
    let mut story = Story::new(trusting, KEYED);
    story.sends().loses().sends().ends(1, Outcome::Success).stops(Stop::Finished).is(State::Done, 1, 2);
}

#[test]
fn a_key_is_forgotten_while_the_machine_sleeps() {
    let mut story = Story::new(Rules { retention: Some(ms(30_000)), ..declared(Contract::AtMostOnce) }, KEYED);
    story.sends().loses().sends().loses().is(State::Running, 0, 1);
    story.now.wall = story.now.wall + ms(30_000);
    story.stops(Stop::Doubt);
}

#[test]
fn at_most_once_without_a_key_sends_nothing() {
    Story::new(declared(Contract::AtMostOnce), Claims::default()).stops(Stop::NoKey).is(State::NotRun, 0, 0);
}

#[test]
fn retry_after_is_honoured_inside_the_budget() {
    let busy = |pause| Outcome::Unclear(Box::new(Cause { text: "busy".into(), again: Again::After(ms(pause)) }));
    let mut story = Story::new(declared(Contract::Read), Claims::default());
    story.sends().ends(0, busy(7_000)).expect(Command::Send { budget: Some(ms(52_990)) });
    story.sends().ends(1, busy(90_000)).stops(Stop::Budget);
}

#[test]
fn backoff_doubles_and_is_spread_over_its_whole_range() {
    for (attempt, ceiling) in [(0, 200), (1, 400), (2, 800)] {
        let pauses: Vec<u128> = (0..200)
            .map(|id| {
                let mut story = Story::new(Rules { attempts: 9, ..declared(Contract::Read) }, Claims::default());
                story.call.id = CallId::from_bits(id);
                (0..=attempt).for_each(|_| _ = story.sends().loses());
                let lost = story.now.steady;
                story.command();
                story.now.steady.since(lost).as_millis()
            })
            .collect();
        let (least, most) = (*pauses.iter().min().unwrap(), *pauses.iter().max().unwrap());
        assert!(least < ceiling / 10 && (ceiling * 9 / 10..ceiling).contains(&most), "{least}..{most}");
    }
}

#[test]
fn waiting_for_a_person_costs_no_budget() {
    let mut story = Story::new(Rules { approve: Approve::Writes, ..rules() }, Claims::default());
    story.expect(Command::Hold).fact(Fact::Held).is(State::Held, 0, 0).after(ms(600_000));
    story.fact(Fact::Approved { edit: None }).expect(Command::Send { budget: Some(ms(60_000)) });
}

#[test]
fn a_refusal_after_progress_is_no_refusal() {
    let mut story = Story::new(rules(), Claims::default());
    story.sends().fact(Fact::Progressed { attempt: 0, fraction: None });
    story.ends(0, Outcome::Refused(Cause::passing("no such method"))).stops(Stop::Doubt).is(State::InDoubt, 0, 1);
}

#[test]
fn a_hole_in_the_recording_is_not_taken_for_nothing_sent() {
    Story::new(rules(), Claims::default()).fact(Fact::Gap).fact(Fact::OwnerGone).is(State::InDoubt, 0, 1);
}
