//! The situations that a full run has to reach.

use super::World;
use crate::engine::Relation;
use crate::engine::retry::{Decision, Likeness, MissedResult, PriorCall, Reason, Response, Status, Step};

pub const REQUIRED: &[&str] = &[
    "row 1: idempotent",
    "row 1: another caller",
    "row 2: the same key",
    "row 3: a failure is verified",
    "row 3: a similar doubt is verified",
    "row 4: an equal request is blocked",
    "row 4: the same identity is blocked",
    "row 4: challenged in place of a block",
    "row 5: handed over",
    "row 5: handed over while open",
    "row 6: in doubt",
    "row 6: certainly missed",
    "row 6: possibly missed",
    "row 7: a repeat needs confirming",
    "row 8: seen",
    "a challenge cleared a request",
    "a similar request waited",
    "an unknown caller was challenged",
    "challenge came too late",
    "challenge withdrawn",
    "caller proven",
    "told: own",
    "told: handed over",
    "told: already ran",
    "told: unknown",
    "told: not run",
    "ran twice: idempotent",
    "ran twice: challenged first",
    "ran twice: saw the success",
    "ran twice: an error with no verify rule",
    "ran twice: not similar",
    "ran twice: gave up silently too soon",
    "gave up silently",
    "client moved on",
    "made up a new key",
    "cancel crossed the answer",
    "cancelled late",
    "cancelled after the answer",
    "crash after answering",
    "crash before sending",
    "several guards at once",
    "index rebuilt",
    "inherited",
    "inherited twice",
    "inherited from a live guard",
    "joined",
    "waited in vain",
    "waited for another guard",
    "waited in vain for another guard",
    "lapsed",
    "left while it waited",
    "left during a hold",
    "approved after its caller left",
    "meant repeat ran",
    "meant repeat was warned",
    "warned after A, B, A",
    "sent alongside",
    "rival",
];

impl World<'_> {
    /// Notes which row of the matcher's table has decided.
    pub(super) fn cover_decision(&mut self, decision: &Decision, calls: &[PriorCall]) {
        let Some(found) = decision.decisive else { return };
        let is_open = calls[found.position].status == Status::Open;
        let row = match (found.reason, found.response, found.likeness) {
            (Reason::Harmless, ..) => "row 1: idempotent",
            (Reason::OtherCaller, ..) => "row 1: another caller",
            (Reason::NotRun, ..) => "row 1: not run",
            (Reason::SameKey, ..) => "row 2: the same key",
            (Reason::Failed, ..) if found.first == Some(Step::Verify) => "row 3: a failure is verified",
            (Reason::Failed, ..) => "row 3: a failure could not be verified",
            (Reason::InDoubt, ..) if found.first == Some(Step::Verify) => "row 3: a similar doubt is verified",
            (Reason::InDoubt, Response::Block, Likeness::Equal) => "row 4: an equal request is blocked",
            (Reason::InDoubt, Response::Block, _) => "row 4: the same identity is blocked",
            (Reason::InDoubt, ..) if found.retry.is_some() => "row 4: challenged in place of a block",
            (Reason::Missed(_), Response::HandOver, _) if is_open => "row 5: handed over while open",
            (Reason::Missed(_), Response::HandOver, _) => "row 5: handed over",
            (Reason::InDoubt, ..) => "row 6: in doubt",
            (Reason::Missed(MissedResult::Certainly), ..) => "row 6: certainly missed",
            (Reason::Missed(MissedResult::Possibly), ..) => "row 6: possibly missed",
            (Reason::UnconfirmedRepeat, ..) => "row 7: a repeat needs confirming",
            (Reason::Seen, ..) => "row 8: seen",
            (Reason::Confirmed, ..) => "a challenge cleared a request",
        };
        self.cover(row, true);
        self.cover("a similar request waited", found.first == Some(Step::Wait));
        let is_challenge = found.response == Response::Challenge && found.first.is_none();
        self.cover("an unknown caller was challenged", is_challenge && found.relation == Relation::Unknown);
    }
}
