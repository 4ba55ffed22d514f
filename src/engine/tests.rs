//! Scenarios for the engine on a fake clock, each named for the rule that it protects.

use std::sync::Arc;
use std::time::Duration;

use super::decide::{self, Command};
use super::*;

/// A tool call to which nothing has happened yet.
pub fn blank_call(id: u64) -> Call {
    blank_call_of(CallKind::Tool, id)
}

pub fn blank_call_of(kind: CallKind, id: u64) -> Call {
    let identity = Digest::default();
    let target = CallTarget { peer: "shop".into(), identity, method: "call".into(), name: "charge".into(), kind };
    Call::new(CallId::from_bits(id), Arc::new(target), RecordRef(0), Digest::default(), Moment::default())
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn rules() -> Rules {
    Rules { budget: Some(ms(60_000)), timeout: Some(ms(1_000)), attempts: 3, ..Rules::default() }
}

fn verified(unique: bool, settle: Option<u64>) -> Rules {
    Rules {
        verify: Some(VerifySpec { tool: "lookup".into(), unique, ..VerifySpec::default() }),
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
    writes: false,
    key_argument: true,
    key_field: false,
    late_key: false,
    defers: false,
};

struct Scenario {
    call: Call,
    now: Moment,
}

impl Scenario {
    fn new(rules: Rules, claims: Claims) -> Scenario {
        let mut scenario = Scenario { call: blank_call(7), now: Moment::default() };
        scenario.call.rules = Arc::new(rules);
        scenario
            .start_run(Goal::Complete)
            .expect(Command::Prepare)
            .apply(CallEvent::Prepared { claims, arguments: None });
        scenario
    }

    fn apply(&mut self, event: CallEvent) -> &mut Scenario {
        self.call.apply(self.now, event);
        self
    }

    fn start_run(&mut self, goal: Goal) -> &mut Scenario {
        self.apply(CallEvent::RunRequested(RunRequest {
            goal,
            approval: Approval::Ask,
            rules: self.call.rules.clone(),
        }))
    }

    fn after(&mut self, span: Duration) -> &mut Scenario {
        self.now = Moment { steady: self.now.steady + span, wall: self.now.wall + span };
        self
    }

    /// The next command that is not a wait, with the clock moved on to it.
    fn command(&mut self) -> Command {
        loop {
            match decide::next(&self.call, self.now).unwrap() {
                Command::Wait { until } => {
                    self.after(until.unwrap().since(self.now.steady));
                }
                command => return command,
            }
        }
    }

    #[track_caller]
    fn expect(&mut self, command: Command) -> &mut Scenario {
        assert_eq!(self.command(), command);
        self
    }

    #[track_caller]
    fn sends(&mut self) -> &mut Scenario {
        assert!(matches!(self.command(), Command::Send { .. }), "{:?}", self.command());
        self.apply(CallEvent::Sending).after(ms(10))
    }

    fn ends(&mut self, attempt: usize, outcome: Outcome) -> &mut Scenario {
        self.apply(CallEvent::Concluded { attempt, outcome, answer: None })
    }

    fn loses(&mut self) -> &mut Scenario {
        self.ends(self.call.attempts.len() - 1, Outcome::Lost(Cause::transient("the stream closed with no answer")))
    }

    #[track_caller]
    fn times_out(&mut self, attempt: usize) -> &mut Scenario {
        self.expect(Command::Abandon { attempt, why: AbandonReason::Timeout });
        self.apply(CallEvent::Abandoned { attempt, why: AbandonReason::Timeout })
            .apply(CallEvent::CancelRequested { attempt })
    }

    #[track_caller]
    fn finds(&mut self, finding: EffectCount, rival: Option<CallId>) -> &mut Scenario {
        let Command::Verify { purpose, .. } = self.command() else { panic!("{:?}", self.command()) };
        let run = VerifyRun { purpose, by: None, lookup: Digest::default(), took_us: 1_000, finding, rival };
        self.after(ms(1)).apply(CallEvent::Verified(run))
    }

    #[track_caller]
    fn counts(&mut self, effects: u32) -> &mut Scenario {
        self.finds(EffectCount::Effects(effects), None)
    }

    fn keeps_finding(&mut self, finding: EffectCount) -> &mut Scenario {
        while matches!(self.command(), Command::Verify { purpose: VerifyPurpose::Check, .. }) {
            self.finds(finding.clone(), None);
        }
        self
    }

    #[track_caller]
    fn stops(&mut self, why: StopReason) -> &mut Scenario {
        self.expect(Command::Stop(why)).apply(CallEvent::Stopped(why))
    }

    #[track_caller]
    fn is(&mut self, state: State, min: u32, max: u32) -> &mut Scenario {
        assert_eq!((self.call.state(), self.call.runs()), (state, Runs { min, max }), "{}", self.call.explain());
        self
    }

    #[track_caller]
    fn explains(&mut self, text: &str) -> &mut Scenario {
        assert!(self.call.explain().contains(text), "{}", self.call.explain());
        self
    }

    #[track_caller]
    fn flags(&mut self, flags: &[Flag]) -> &mut Scenario {
        assert_eq!(self.call.flags().collect::<Vec<_>>(), flags);
        self
    }
}

#[test]
fn a_write_that_the_operator_says_ran_conflicts_until_settle_has_passed() {
    let mut call = blank_call(0);
    call.rules = Arc::new(verified(false, Some(1_000)));
    call.apply(Moment::default(), CallEvent::Sending);
    call.apply(Moment::default(), CallEvent::Resolved { ran: true });
    assert!(call.may_show_after(Time(0) + ms(500)));
    assert!(!call.may_show_after(Time(0) + ms(1_500)));
}

#[test]
fn a_successful_retry_does_not_settle_the_lost_attempt() {
    let mut scenario = Scenario::new(rules(), Claims::default());
    scenario.sends().loses().stops(StopReason::Doubt).is(State::InDoubt, 0, 1);
    scenario.start_run(Goal::Complete).stops(StopReason::Doubt);
    scenario.start_run(Goal::Force).sends().ends(1, Outcome::Success).stops(StopReason::Finished);
    scenario.is(State::Done, 1, 2).flags(&[Flag::MaybeDuplicate, Flag::Overlap]);
}

#[test]
fn a_failed_retry_leaves_the_doubt() {
    let mut scenario = Scenario::new(declared(Contract::Idempotent), Claims::default());
    scenario.sends().loses().sends().ends(1, Outcome::Failure(Cause::permanent("declined")));
    scenario.stops(StopReason::Finished).is(State::InDoubt, 0, 2);
}

#[test]
fn a_late_answer_settles_a_doubt_and_its_orphan() {
    let mut scenario = Scenario::new(rules(), Claims::default());
    scenario.sends().times_out(0).stops(StopReason::Doubt).flags(&[Flag::Orphan]);
    scenario.ends(0, Outcome::Success).is(State::Done, 1, 1).flags(&[Flag::LateReply]);
}

#[test]
fn absence_counts_only_once_settle_has_passed() {
    let mut scenario = Scenario::new(verified(true, Some(5_000)), Claims::default());
    scenario.sends().loses().counts(0).is(State::Running, 0, 1).keeps_finding(EffectCount::Effects(0));
    assert!(scenario.now.steady >= Time(5_010_000));
    scenario.sends().ends(1, Outcome::Success).stops(StopReason::Finished).is(State::Done, 1, 1).flags(&[]);
}

#[test]
fn without_settle_absence_proves_nothing() {
    let mut scenario = Scenario::new(verified(true, None), Claims::default());
    scenario.sends().loses().keeps_finding(EffectCount::Effects(0)).stops(StopReason::Doubt).explains("absent so far");
}

#[test]
fn progress_after_a_cancel_starts_settle_again() {
    let mut scenario = Scenario::new(verified(true, Some(1_000)), Claims::default());
    scenario.sends().times_out(0).counts(0).after(ms(900)).apply(CallEvent::Progressed { attempt: 0, fraction: None });
    scenario.after(ms(200)).counts(0).is(State::Running, 0, 1);
}

#[test]
fn a_success_outweighs_an_earlier_finding_of_absence() {
    let mut scenario = Scenario::new(verified(true, Some(100)), Claims::default());
    scenario.sends().times_out(0).keeps_finding(EffectCount::Effects(0)).sends().ends(1, Outcome::Success);
    scenario.stops(StopReason::Finished).ends(0, Outcome::Success).is(State::Done, 2, 2);
}

#[test]
fn only_an_increase_over_the_baseline_is_this_calls_effect() {
    let mut scenario = Scenario::new(verified(false, None), Claims::default());
    scenario.counts(4).sends().loses().counts(4).is(State::Running, 0, 1).counts(5);
    scenario.stops(StopReason::Finished).is(State::Done, 1, 1);
}

#[test]
fn the_operator_decides_without_a_baseline_or_with_a_conflicting_call() {
    let mut scenario = Scenario::new(verified(false, Some(100)), Claims::default());
    scenario.finds(EffectCount::Failed("down".into()), None).sends().loses().counts(1);
    scenario.stops(StopReason::Doubt).is(State::InDoubt, 0, 1).explains("no baseline");

    let mut scenario = Scenario::new(verified(false, Some(100)), Claims::default());
    scenario.counts(0).sends().loses().finds(EffectCount::Effects(1), Some(CallId::from_bits(0)));
    scenario.stops(StopReason::Doubt).is(State::InDoubt, 0, 1).explains("call 00000000");
}

#[test]
fn an_unchanged_sign_is_not_absence() {
    let mut scenario = Scenario::new(verified(false, Some(100)), Claims::default());
    scenario.finds(EffectCount::Signs(1), None).sends().loses().keeps_finding(EffectCount::Signs(1));
    scenario.stops(StopReason::Doubt).is(State::InDoubt, 0, 1);
}

#[test]
fn a_claim_allows_a_retry_only_when_trusted_and_never_narrows() {
    let read_only = Claims { read_only: true, ..Claims::default() };
    Scenario::new(rules(), read_only).sends().loses().stops(StopReason::Doubt);
    let trusting = Rules { hints: HintPolicy::Trust, ..rules() };
    Scenario::new(trusting.clone(), read_only).sends().loses().sends();
    Scenario::new(trusting.clone(), Claims { idempotent: true, ..Claims::default() })
        .sends()
        .loses()
        .stops(StopReason::Doubt);
    let mut scenario = Scenario::new(trusting, KEYED);
    scenario.sends().loses().sends().ends(1, Outcome::Success).stops(StopReason::Finished).is(State::Done, 1, 2);
}

#[test]
fn a_key_is_forgotten_while_the_machine_sleeps() {
    let mut scenario = Scenario::new(Rules { retention: Some(ms(30_000)), ..declared(Contract::AtMostOnce) }, KEYED);
    scenario.sends().loses().sends().loses().is(State::Running, 0, 1);
    scenario.now.wall = scenario.now.wall + ms(30_000);
    scenario.stops(StopReason::Doubt);
}

#[test]
fn at_most_once_without_a_key_sends_nothing() {
    Scenario::new(declared(Contract::AtMostOnce), Claims::default()).stops(StopReason::NoKey).is(State::NotRun, 0, 0);
}

#[test]
fn retry_after_is_honoured_inside_the_budget() {
    let busy = |pause| Outcome::Unclear(Cause::new("busy", Retryability::After(ms(pause))));
    let mut scenario = Scenario::new(declared(Contract::Read), Claims::default());
    scenario.sends().ends(0, busy(7_000)).expect(Command::Send { budget: Some(ms(52_990)) });
    scenario.sends().ends(1, busy(90_000)).stops(StopReason::Budget);
}

#[test]
fn backoff_doubles_and_is_spread_over_its_whole_range() {
    for (attempt, ceiling) in [(0, 200), (1, 400), (2, 800)] {
        let pauses: Vec<u128> = (0..200)
            .map(|id| {
                let mut scenario = Scenario::new(Rules { attempts: 9, ..declared(Contract::Read) }, Claims::default());
                scenario.call.id = CallId::from_bits(id);
                for _ in 0..=attempt {
                    scenario.sends().loses();
                }
                let lost = scenario.now.steady;
                scenario.command();
                scenario.now.steady.since(lost).as_millis()
            })
            .collect();
        let least = *pauses.iter().min().unwrap();
        let most = *pauses.iter().max().unwrap();
        assert!(least < ceiling / 10, "{least}..{most}");
        assert!((ceiling * 9 / 10..ceiling).contains(&most), "{least}..{most}");
    }
}

#[test]
fn waiting_for_a_person_costs_no_budget() {
    let mut scenario = Scenario::new(Rules { approve: ApprovalPolicy::Writes, ..rules() }, Claims::default());
    scenario.expect(Command::Hold).apply(CallEvent::Held).is(State::Held, 0, 0).after(ms(600_000));
    scenario.apply(CallEvent::Approved { edit: None }).expect(Command::Send { budget: Some(ms(60_000)) });
}

#[test]
fn a_refusal_after_progress_is_no_refusal() {
    let mut scenario = Scenario::new(rules(), Claims::default());
    scenario.sends().apply(CallEvent::Progressed { attempt: 0, fraction: None });
    scenario.ends(0, Outcome::Refused(Cause::transient("no such method"))).stops(StopReason::Doubt).is(
        State::InDoubt,
        0,
        1,
    );
}

#[test]
fn a_gap_in_the_recording_is_not_taken_for_nothing_sent() {
    Scenario::new(rules(), Claims::default()).apply(CallEvent::Gap).apply(CallEvent::OwnerGone).is(
        State::InDoubt,
        0,
        1,
    );
}
