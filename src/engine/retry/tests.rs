use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Response::{Block, Challenge as Challenged, HandOver, Pass};
use super::*;
use crate::engine::call::client_request::{GuardResponse, OnDoubt, RetryTerms};
use crate::engine::snapshot;
use crate::engine::tests::blank_call;
use crate::engine::{
    AbandonReason, Acceptance, Approval, Call, CallEvent, CallId, CallKind, Caller, Cause, Claims, ClientKey, Contract,
    Digest, EffectCount, Goal, Identity, Key, Moment, Outcome, Repeats, Rules, RunRequest, StopReason, Time,
    VerifyPurpose, VerifyRun, VerifySpec,
};
use crate::util::json::digest;

const MISSED: Delivery = Delivery::Missed(MissedResult::Certainly);
const MAYBE_MISSED: Delivery = Delivery::Missed(MissedResult::Possibly);

fn at(seconds: i64) -> Time {
    Time(seconds * 1_000_000)
}

fn note() -> Value {
    json!({"ticket": "T-81", "count": 2, "body": "Please ship this today"})
}

fn reworded() -> Value {
    json!({"ticket": "T-81", "count": "2", "body": "Ship it today"})
}

fn shape(arguments: &Value) -> Shape {
    Shape::of(CallKind::Tool, arguments, &|text| text == "<mask>")
}

fn caller(credential: u8, subject: Option<u8>) -> Caller {
    let subject = subject.map(|subject| Digest([subject; 16]));
    Caller { credential: Some(Digest([credential; 16])), subject, ..Caller::default() }
}

fn client_key(key: &str) -> ClientKey {
    ClientKey::from(&key.parse::<Key>().unwrap())
}

/// A call with the arguments of `note`, which began and ended at time zero.
fn earlier(status: Status, delivery: Delivery) -> PriorCall {
    PriorCall {
        id: CallId::from_bits(1),
        session: "one".into(),
        generation: 0,
        origin: Origin::Client,
        peer: Digest::default(),
        tool: "create".into(),
        fingerprints: vec![digest(&note())],
        shape: Some(shape(&note())),
        client_keys: Vec::new(),
        is_keyed_by_client: false,
        round: None,
        callers: caller(1, Some(1)).into(),
        status,
        had_verify_rule: true,
        repeats: Repeats::Allow,
        is_in_flight: status == Status::Open,
        may_not_have_started: false,
        delivery,
        hang_up: None,
        is_one_intent: true,
        is_answered: false,
        opened: at(0),
        last_requested: at(0),
        last_active: at(0),
        last_blocked: None,
        last_told: None,
    }
}

/// A request that equals `note`, from the same caller, five seconds later.
struct Case {
    tool: &'static str,
    arguments: Value,
    key: Option<ClientKey>,
    caller: Caller,
    arrived: Time,
    is_wait_over: bool,
    rules: Rules,
    challenges: Vec<Challenge>,
    last_other_write: Option<Time>,
    verified: Vec<CallId>,
}

impl Default for Case {
    fn default() -> Case {
        Case {
            tool: "create",
            arguments: note(),
            key: None,
            caller: caller(1, Some(1)),
            arrived: at(5),
            is_wait_over: false,
            rules: Rules { block_for: Some(Duration::from_secs(600)), ..Rules::default() },
            challenges: Vec::new(),
            last_other_write: None,
            verified: Vec::new(),
        }
    }
}

impl Case {
    fn reworded() -> Case {
        Case { arguments: reworded(), ..Case::default() }
    }

    fn with(mut self, change: impl FnOnce(&mut Rules)) -> Case {
        change(&mut self.rules);
        self
    }

    fn decide(&self, calls: &[PriorCall]) -> Decision {
        let request = Request {
            fingerprints: &[digest(&self.arguments)],
            shape: Some(&shape(&self.arguments)),
            key: self.key,
            round: None,
            caller: Some(&self.caller),
            acceptance: Acceptance::Unproven,
            session: "two",
            arrived: self.arrived,
            is_wait_over: self.is_wait_over,
            policy: Policy::new(CallKind::Tool, self.tool, &self.rules, Claims::default()),
        };
        let Case { challenges, last_other_write, verified, .. } = self;
        let last_other_write = *last_other_write;
        decide(&request, &History { calls, challenges, last_other_write, verified, is_caller_probed: true })
    }

    fn against(&self, status: Status, delivery: Delivery) -> Response {
        self.decide(&[earlier(status, delivery)]).response()
    }

    fn first_step(&self, status: Status, delivery: Delivery) -> Option<Step> {
        self.decide(&[earlier(status, delivery)]).decisive.unwrap().first
    }
}

fn verify_rule(rules: &mut Rules) {
    rules.verify = Some(VerifySpec { tool: "lookup".into(), ..VerifySpec::default() });
}

fn challenge(about: u64, seconds: i64) -> Challenge {
    let about = vec![CallId::from_bits(about)];
    Challenge { id: ChallengeId(7), caller: caller(1, Some(1)), about, at: at(seconds), undelivered_in: None }
}

#[test]
fn row_1_passes_what_cannot_double() {
    for contract in [Contract::Read, Contract::Idempotent] {
        let case = Case::default().with(|rules| rules.contract = Some(contract));
        assert_eq!(case.against(Status::InDoubt, MISSED), Pass);
        assert_eq!(case.against(Status::Succeeded, MISSED), Pass);
    }
    assert_eq!(Case { caller: caller(2, Some(2)), ..Case::default() }.against(Status::InDoubt, MISSED), Pass);
    assert_eq!(Case::default().against(Status::NotRun, MISSED), Pass);
}

#[test]
fn row_2_hands_over_for_the_clients_own_key_at_any_age() {
    let keyed = [PriorCall {
        client_keys: vec![client_key("k-1")],
        is_keyed_by_client: true,
        ..earlier(Status::Succeeded, Delivery::Seen)
    }];
    let case = |key| Case {
        key: Some(client_key(key)),
        arrived: at(90_000),
        last_other_write: Some(at(9)),
        ..Case::default()
    };
    assert_eq!(case("k-1").decide(&keyed).response(), HandOver);
    assert_eq!(case("k-2").decide(&keyed).response(), Pass);
    assert_eq!(Case { caller: caller(2, None), ..case("k-1") }.decide(&keyed).response(), Challenged);
}

#[test]
fn a_new_key_is_challenged_only_after_a_recent_miss() {
    let keyed = |status, delivery| {
        [PriorCall { client_keys: vec![client_key("k-1")], is_keyed_by_client: true, ..earlier(status, delivery) }]
    };
    let case = || Case { key: Some(client_key("k-2")), ..Case::default() };
    assert_eq!(case().decide(&keyed(Status::InDoubt, MISSED)).response(), Challenged);
    assert_eq!(case().decide(&keyed(Status::Succeeded, MISSED)).response(), Challenged);
    assert_eq!(case().decide(&keyed(Status::Succeeded, Delivery::Seen)).response(), Pass);
    assert_eq!(Case { arrived: at(601), ..case() }.decide(&keyed(Status::InDoubt, MISSED)).response(), Pass);
}

#[test]
fn a_key_that_only_the_retry_has_does_not_make_it_a_new_call() {
    assert_eq!(Case { key: Some(client_key("k-1")), ..Case::default() }.against(Status::InDoubt, MISSED), Block);
}

#[test]
fn row_3_verifies_a_failure_once() {
    let case = Case::default().with(verify_rule);
    assert_eq!(case.first_step(Status::Failed, Delivery::Seen), Some(Step::Verify));
    assert_eq!(Case::reworded().with(verify_rule).first_step(Status::InDoubt, MISSED), Some(Step::Verify));
    assert_eq!(case.against(Status::FailedWithoutEffect, Delivery::Seen), Pass);
    assert_eq!(case.against(Status::FailedUnverifiably, Delivery::Seen), Challenged);
    let tried = Case { verified: vec![CallId::from_bits(1)], ..case };
    assert_eq!(tried.first_step(Status::Failed, Delivery::Seen), None);
    assert_eq!(Case::default().against(Status::Failed, Delivery::Seen), Pass);
}

#[test]
fn a_failure_is_not_verified_once_an_equal_call_may_have_run() {
    let later = PriorCall { id: CallId::from_bits(2), opened: at(1), ..earlier(Status::Succeeded, Delivery::Seen) };
    let calls = [earlier(Status::Failed, Delivery::Seen), later];
    assert_eq!(Case::default().with(verify_rule).decide(&calls).response(), Pass);
}

#[test]
fn row_4_blocks_a_doubt() {
    assert_eq!(Case::default().against(Status::InDoubt, MISSED), Block);
    let identity = |is_declared| Some(Identity { arguments: vec!["ticket".into()], is_declared });
    assert_eq!(Case::reworded().with(|rules| rules.identity = identity(true)).against(Status::InDoubt, MISSED), Block);
    let looked_up = Case::reworded().with(|rules| rules.identity = identity(false));
    assert_eq!(looked_up.against(Status::InDoubt, MISSED), Challenged);
    assert_eq!(Case { tool: "searchDocs", ..Case::default() }.against(Status::InDoubt, MISSED), Challenged);
    assert_eq!(Case { tool: "get_or_create", ..Case::default() }.against(Status::InDoubt, MISSED), Block);
    let unstarted = PriorCall { may_not_have_started: true, ..earlier(Status::InDoubt, MISSED) };
    assert_eq!(Case::default().decide(&[unstarted]).response(), Challenged);
}

#[test]
fn a_block_turns_into_a_challenge_only_after_a_quiet_time_and_never_for_a_known_write() {
    let late = || Case { arrived: at(700), ..Case::default() };
    assert_eq!(late().against(Status::InDoubt, MISSED), Challenged);
    let hammered = PriorCall { last_blocked: Some(at(200)), ..earlier(Status::InDoubt, MISSED) };
    assert_eq!(late().decide(&[hammered]).response(), Block);
    assert_eq!(late().with(|rules| rules.contract = Some(Contract::Unsafe)).against(Status::InDoubt, MISSED), Block);
    assert_eq!(late().with(verify_rule).against(Status::InDoubt, MISSED), Block);
    assert_eq!(Case { arrived: at(-9_000), ..Case::default() }.against(Status::InDoubt, MISSED), Block);
}

#[test]
fn row_5_hands_over_only_what_is_certainly_a_retry() {
    assert_eq!(Case::default().against(Status::Succeeded, MISSED), HandOver);
    assert_eq!(Case::default().against(Status::Open, MISSED), HandOver);
    for unsure in [
        Case { arrived: at(601), ..Case::default() },
        Case { last_other_write: Some(at(2)), ..Case::default() },
        Case { caller: caller(2, None), ..Case::default() },
        Case::reworded(),
    ] {
        assert_eq!(unsure.against(Status::Succeeded, MISSED), Challenged);
    }
}

#[test]
fn row_6_challenges_what_may_be_a_retry() {
    assert_eq!(Case::default().against(Status::Succeeded, MAYBE_MISSED), Challenged);
    assert_eq!(Case { tool: "job_status", ..Case::default() }.against(Status::Succeeded, MAYBE_MISSED), Pass);
    assert_eq!(Case::reworded().first_step(Status::Open, MISSED), Some(Step::Wait));
    assert_eq!(Case { arrived: at(601), ..Case::reworded() }.against(Status::InDoubt, MISSED), Pass);
}

#[test]
fn an_open_call_counts_as_a_doubt_once_the_wait_is_over() {
    assert_eq!(Case { is_wait_over: true, ..Case::default() }.against(Status::Open, MAYBE_MISSED), Block);
}

#[test]
fn requests_less_than_a_second_apart_are_a_batch() {
    let awaited = Delivery::Awaited { since: at(0), until: None, patience: BATCH_GAP };
    assert_eq!(Case { arrived: Time(900_000), ..Case::default() }.against(Status::Open, awaited), Pass);
    assert_eq!(Case { arrived: at(2), ..Case::default() }.against(Status::Open, awaited), Challenged);
}

#[test]
fn rows_7_and_8_pass_a_seen_outcome_unless_repeats_need_confirming() {
    let confirm = |rules: &mut Rules| rules.repeats = Repeats::Confirm;
    assert_eq!(Case::default().against(Status::Succeeded, Delivery::Seen), Pass);
    assert_eq!(Case::default().with(confirm).against(Status::Succeeded, Delivery::Seen), Challenged);
    assert_eq!(Case::reworded().with(confirm).against(Status::Succeeded, Delivery::Seen), Pass);
    assert_eq!(
        Case { arrived: at(601), ..Case::default() }.with(confirm).against(Status::Succeeded, Delivery::Seen),
        Pass
    );
}

#[test]
fn a_block_beats_a_hand_over_which_beats_a_challenge() {
    let calls = [
        earlier(Status::Succeeded, MAYBE_MISSED),
        earlier(Status::Succeeded, MISSED),
        earlier(Status::InDoubt, MISSED),
    ];
    let responses = [1, 2, 3].map(|count| Case::default().decide(&calls[..count]).response());
    assert_eq!(responses, [Challenged, HandOver, Block]);
}

#[test]
fn a_challenge_clears_only_a_later_request_of_its_caller_about_the_same_calls() {
    let with = |challenge| Case { challenges: vec![challenge], ..Case::reworded() };
    let cleared = with(challenge(1, 4)).decide(&[earlier(Status::InDoubt, MISSED)]);
    assert_eq!((cleared.response(), cleared.clears), (Pass, Some(ChallengeId(7))));
    let another_callers = Challenge { caller: caller(2, None), ..challenge(1, 4) };
    for useless in [challenge(1, 6), challenge(1, -700), challenge(2, 4), another_callers] {
        assert_eq!(with(useless).against(Status::InDoubt, MISSED), Challenged);
    }
}

#[test]
fn a_challenge_never_lifts_a_block_and_resends_a_lapsed_one_as_the_same_call() {
    let doubt = [earlier(Status::InDoubt, MISSED)];
    let blocked = Case { challenges: vec![challenge(1, 4)], ..Case::default() }.decide(&doubt);
    assert_eq!((blocked.response(), blocked.clears), (Block, None));
    let lapsed = Case { challenges: vec![challenge(1, 700)], arrived: at(701), ..Case::default() }.decide(&doubt);
    assert_eq!(lapsed.decisive.unwrap().retry.unwrap().on_doubt, OnDoubt::Resend);
}

#[test]
fn requests_are_similar_if_only_their_wording_differs() {
    let first = json!({"order": "A-1", "amount": 40, "note": "as agreed", "items": [{"sku": "x"}], "timeoutMs": 5});
    for (change, is_similar) in [
        (json!({"note": "retry"}), true),
        (json!({"amount": "40.00"}), true),
        (json!({"order": "a-1"}), true),
        (json!({"amount": "040."}), true),
        (json!({"amount": null, "priority": "high"}), true),
        (json!({"timeoutMs": 9_000}), true),
        (json!({"order": "<mask>"}), true),
        (json!({"order": "A-2"}), false),
        (json!({"amount": 400}), false),
        (json!({"amount": 4}), false),
        (json!({"items": [{"sku": "y"}]}), false),
    ] {
        let mut second = first.clone();
        second.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        assert_eq!(shape(&first).likeness(&shape(&second), None).is_some(), is_similar, "{change}");
        assert_eq!(shape(&second).likeness(&shape(&first), None).is_some(), is_similar, "{change}");
    }
    assert_eq!(
        shape(&json!({"to": ["a", "b"]})).likeness(&shape(&json!({"to": ["b", "a"]})), None),
        Some(Likeness::Similar)
    );
    let [one, other] = ["请今天发货给客户", "今天请给客户发货"].map(|body| shape(&json!({"body": body})));
    assert_eq!(one.likeness(&other, None), Some(Likeness::Similar));
}

#[test]
fn a_long_list_does_not_hide_the_arguments_beside_it() {
    let identity = Identity { arguments: vec!["order".into()], is_declared: true };
    let with =
        |order: &str, sku: &str| shape(&json!({"items": vec![json!({"sku": sku, "count": 1}); 600], "order": order}));
    assert_eq!(with("A", "x").likeness(&with("A", "y"), Some(&identity)), Some(Likeness::SameIdentity));
    assert_eq!(with("A", "x").likeness(&with("B", "x"), None), None);
}

#[test]
fn identity_arguments_decide_alone() {
    let identity = Identity { arguments: vec!["order.id".into()], is_declared: true };
    let first = shape(&json!({"order": {"id": "A 1"}, "amount": 1}));
    for (second, likeness) in [
        (shape(&json!({"order": {"id": "A 1"}, "amount": 7})), Some(Likeness::SameIdentity)),
        (shape(&json!({"order": {"id": "A 2"}, "amount": 1})), None),
        (shape(&json!({"order": "<mask>"})), Some(Likeness::Similar)),
        (Shape::hidden(), Some(Likeness::Similar)),
    ] {
        assert_eq!(first.likeness(&second, Some(&identity)), likeness, "{second:?}");
    }
}

#[test]
fn a_failure_is_verified_at_any_age_and_challenges_a_caller_who_may_be_its_own() {
    let case = || Case::default().with(verify_rule);
    assert_eq!(Case { arrived: at(9_000), ..case() }.first_step(Status::Failed, Delivery::Seen), Some(Step::Verify));
    assert_eq!(Case { caller: caller(2, None), ..case() }.against(Status::Failed, Delivery::Seen), Challenged);
}

#[test]
fn a_failure_is_still_verified_after_an_equal_call_alongside_it_or_of_another_caller() {
    let failed = PriorCall { last_active: at(2), ..earlier(Status::Failed, Delivery::Seen) };
    let alongside = PriorCall { id: CallId::from_bits(2), opened: at(1), ..earlier(Status::Succeeded, Delivery::Seen) };
    let anothers = PriorCall { opened: at(3), callers: caller(2, Some(2)).into(), ..alongside.clone() };
    for later in [alongside, anothers] {
        assert_eq!(Case::default().with(verify_rule).decide(&[failed.clone(), later]).response(), Challenged);
    }
}

#[test]
fn a_call_that_another_guard_works_on_is_not_taken_over_when_its_block_lapses() {
    let calls = [earlier(Status::Open, MAYBE_MISSED)];
    let decision = Case { arrived: at(700), ..Case::default() }.decide(&calls);
    assert!(matches!(decision.action(&calls), Action::Refuse(Match { response: Challenged, .. }, _)), "{decision:?}");
}

#[test]
fn a_challenge_does_not_wait_again_for_an_overdue_answer() {
    let overdue = PriorCall { session: "two".into(), is_in_flight: true, ..earlier(Status::InDoubt, MISSED) };
    let decision = Case { tool: "job_status", ..Case::default() }.decide(&[overdue]);
    assert!(!decision.decisive.unwrap().retry.unwrap().waits_for_answer());
}

#[test]
fn a_retry_that_has_waited_for_another_guard_is_not_handed_a_result_that_was_delivered_there() {
    let terms = RetryTerms { can_reuse_result: true, ..RetryTerms::default() };
    let may_reuse = |delivery, terms| {
        earlier(Status::Succeeded, delivery).terms_after_wait(terms, "two", at(5)).unwrap().can_reuse_result
    };
    assert!(may_reuse(MISSED, terms));
    assert!(!may_reuse(Delivery::Seen, terms));
    assert!(may_reuse(Delivery::Seen, RetryTerms { has_same_key: true, ..terms }));
    assert_eq!(earlier(Status::NotRun, MISSED).terms_after_wait(terms, "two", at(5)), None);
}

#[test]
fn a_retry_does_not_have_its_call_sent_again_past_a_later_rewording() {
    let later = PriorCall {
        id: CallId::from_bits(2),
        fingerprints: vec![digest(&reworded())],
        shape: Some(shape(&reworded())),
        opened: at(2),
        last_requested: at(2),
        ..earlier(Status::Succeeded, MISSED)
    };
    let case = Case::default().with(verify_rule);
    let calls = [earlier(Status::InDoubt, MISSED), later.clone()];
    assert!(matches!(case.decide(&calls).action(&calls), Action::Verify(call) if call.id == calls[0].id));
    assert_eq!(case.decide(&[earlier(Status::NotRun, MISSED), later]).response(), Challenged);
}

#[test]
fn a_challenge_that_may_never_have_left_its_guard_clears_nothing_in_another() {
    for (session, response) in [("two", Pass), ("one", Challenged)] {
        let challenges = vec![Challenge { undelivered_in: Some(session.into()), ..challenge(1, 4) }];
        assert_eq!(Case { challenges, ..Case::reworded() }.against(Status::InDoubt, MISSED), response);
    }
}

#[test]
fn a_success_matters_for_as_long_as_its_repeats_need_confirming() {
    let confirmed = PriorCall { repeats: Repeats::Confirm, ..earlier(Status::Succeeded, Delivery::Seen) };
    assert_eq!(confirmed.matters_to_equal_until(), at(600));
}

/// A guarded call under these rules, whose first request has had one attempt sent.
fn sent_call(rules: Rules) -> Call {
    let mut call = blank_call(1);
    call.rules = Arc::new(rules);
    let run = run_for(&call, Goal::Complete);
    apply(&mut call, 0, [requested(), run, CallEvent::RunStartedFor { request: 0 }, CallEvent::Sending]);
    call
}

fn requested() -> CallEvent {
    CallEvent::ClientRequested { terms: RetryTerms::default(), key: None, waited: Duration::ZERO }
}

fn failed() -> CallEvent {
    CallEvent::Concluded { attempt: 0, outcome: Outcome::Failure(Cause::permanent("declined")), answer: None }
}

fn responded() -> CallEvent {
    CallEvent::Responded { request: 0, response: GuardResponse::Own }
}

fn found_absent() -> CallEvent {
    let (purpose, finding) = (VerifyPurpose::Check, EffectCount::Effects(0));
    CallEvent::Verified(VerifyRun { purpose, by: None, lookup: Digest::default(), took_us: 0, finding, rival: None })
}

fn status_of(call: &Call) -> Status {
    let facts =
        SessionFacts { id: "one", is_tap: true, is_live: true, has_client_hung_up: false, clock: Moment::default() };
    PriorCall::of(call, &facts).status
}

fn run_for(call: &Call, goal: Goal) -> CallEvent {
    CallEvent::RunRequested(RunRequest { goal, approval: Approval::Ask, rules: call.rules.clone() })
}

fn apply(call: &mut Call, seconds: i64, events: impl IntoIterator<Item = CallEvent>) {
    for event in events {
        call.apply(Moment { steady: at(seconds), wall: at(seconds) }, event);
    }
}

#[test]
fn a_failure_stays_unverified_while_its_lookup_runs_or_if_that_came_before_it_settled() {
    let verify = Some(VerifySpec { unique: true, ..VerifySpec::default() });
    for (settle, in_the_end) in [(None, Status::FailedWithoutEffect), (Some(Duration::from_secs(9)), Status::Failed)] {
        let mut call = sent_call(Rules { verify: verify.clone(), settle, ..Rules::default() });
        let run = run_for(&call, Goal::Verify);
        apply(&mut call, 1, [failed(), CallEvent::Stopped(StopReason::Finished), responded(), run]);
        assert_eq!(status_of(&call), Status::Failed);
        apply(&mut call, 2, [found_absent()]);
        assert_eq!(status_of(&call), Status::Failed);
        apply(&mut call, 2, [CallEvent::Stopped(StopReason::Budget)]);
        assert_eq!(status_of(&call), in_the_end);
    }
}

#[test]
fn a_lookup_from_before_an_error_does_not_clear_it() {
    let verify = Some(VerifySpec { unique: true, ..VerifySpec::default() });
    let mut call = sent_call(Rules { verify, ..Rules::default() });
    apply(&mut call, 1, [found_absent()]);
    apply(&mut call, 2, [failed(), CallEvent::Stopped(StopReason::Finished), responded()]);
    assert_eq!(status_of(&call), Status::Failed);
}

#[test]
fn an_unanswered_attempt_does_not_keep_a_settled_call_open() {
    let mut call = sent_call(Rules::default());
    let kept = CallEvent::Abandoned { attempt: 0, why: AbandonReason::Kept };
    let left = CallEvent::ClientLeft { request: 0, aborts: false };
    apply(&mut call, 1, [left, kept, CallEvent::Stopped(StopReason::CallerLeft)]);
    assert_eq!(status_of(&call), Status::Open);
    apply(&mut call, 2, [CallEvent::Resolved { ran: false }]);
    assert_eq!(status_of(&call), Status::NotRun);
}

#[test]
fn a_doubt_is_not_sent_again_past_a_later_equal_success() {
    let requested = PriorCall { opened: at(2), last_requested: at(2), ..earlier(Status::Succeeded, MISSED) };
    let calls = [earlier(Status::InDoubt, MISSED), PriorCall { id: CallId::from_bits(2), ..requested }];
    assert!(matches!(Case::default().with(verify_rule).decide(&calls).action(&calls), Action::Verify(_)));
}

#[test]
fn a_copy_knows_whether_its_key_is_the_clients() {
    for key in [None, Some(client_key("k-1"))] {
        let mut call = blank_call(1);
        apply(&mut call, 0, [CallEvent::ClientRequested { terms: RetryTerms::default(), key, waited: Duration::ZERO }]);
        let mut copy = blank_call(1);
        copy.generation = 1;
        snapshot::inherit(&mut copy, &snapshot::history(&call, Moment::default()), None, Moment::default());
        assert_eq!(copy.has_key_of_request(), key.is_some());
    }
}

#[test]
fn a_run_halts_once_its_last_request_has_waited_in_vain() {
    let mut call = sent_call(Rules::default());
    apply(&mut call, 2, [requested(), CallEvent::ClientLeft { request: 0, aborts: false }]);
    assert!(!call.is_halting());
    apply(&mut call, 61, [CallEvent::Responded { request: 1, response: GuardResponse::Unknown }]);
    assert!(call.is_halting());
}
