//! What verifications and the operator have said about a call's effect.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::engine::{CallId, Digest, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum VerifyPurpose {
    /// Counts the effects that were there before this call was sent.
    Baseline,
    /// Looks for this call's effect.
    Check,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EffectCount {
    /// This many effects.
    Effects(u32),
    /// This many signs of an effect, where one effect may leave several and two may share one.
    Signs(u32),
    /// This many matches on what may be one page of a longer list.
    Partial { matches: u32, sign: PagingSign },
    /// The lookup failed, which is no evidence.
    Failed(String),
}

/// A sign that a list may go on beyond a lookup's result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PagingSign {
    Flag,
    Cursor,
    Total,
    FullPage,
    Text,
}

impl PagingSign {
    /// What the result does, as a predicate.
    pub fn predicate(self) -> &'static str {
        match self {
            PagingSign::Flag | PagingSign::Text => "says that there is more",
            PagingSign::Cursor => "leads to another page",
            PagingSign::Total => "gives a total above what it lists",
            PagingSign::FullPage => "is as long as a full page",
        }
    }
}

/// One run of a verify rule. It is written to recordings, so its serialised form only ever grows.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VerifyRun {
    pub purpose: VerifyPurpose,
    /// The read call that made the lookup, unless the rule could not be filled in.
    pub by: Option<CallId>,
    /// The digest of the lookup. A baseline serves only the checks that have the same digest.
    pub lookup: Digest,
    pub took_us: u64,
    pub finding: EffectCount,
    /// Another call that may have changed what this lookup sees since the baseline.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rival: Option<CallId>,
}

/// What a run of the verify rule means for this call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum VerifyVerdict {
    Baseline,
    Failed,
    /// Nothing of this call's was there when the lookup began.
    Absent,
    /// At least this many of its effects were there; if `exact`, no more.
    Found {
        effects: u32,
        exact: bool,
    },
    /// Nothing new was on a page that may not be the whole list.
    Incomplete(PagingSign),
    /// Nothing new was there, by a rule that can miss an effect.
    NotSeen,
    /// Something was there, and without a baseline it may be older than this call.
    NoBaseline,
    /// Something was there, and this other call may have put it there.
    Conflict(CallId),
    /// The count moved, or stood still, in a way that this call cannot account for.
    Unexplained,
}

/// A run of the verify rule, with what was known at the time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerifyRecord {
    pub run: VerifyRun,
    pub started: Time,
    pub finished: Time,
    pub verdict: VerifyVerdict,
    /// The time of the check's baseline. The check says nothing of attempts before then.
    pub(in crate::engine) baseline_at: Option<Time>,
    pub(in crate::engine) settle: Option<Duration>,
}

/// Who has said whether a call ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ResolvedBy {
    #[default]
    Operator,
    /// The user of a guarded client, in that client's own prompt. The statement counts as the operator's does.
    User,
}

impl ResolvedBy {
    pub fn is_operator(&self) -> bool {
        *self == ResolvedBy::Operator
    }
}

/// A person's statement of whether a call ran.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resolution {
    pub at: Time,
    pub ran: bool,
    pub by: ResolvedBy,
    /// How many attempts and verifications the call had at that time.
    pub(in crate::engine) attempts: usize,
    pub(in crate::engine) verifications: usize,
}

impl EffectCount {
    /// How many matches there were, unless the lookup failed.
    pub fn matches(&self) -> Option<u32> {
        match *self {
            EffectCount::Effects(count) | EffectCount::Signs(count) | EffectCount::Partial { matches: count, .. } => {
                Some(count)
            }
            EffectCount::Failed(_) => None,
        }
    }
}

impl VerifyRun {
    pub(in crate::engine) fn count(&self) -> Option<u32> {
        self.finding.matches()
    }

    /// Compares the count with the count `before` the call, given how many attempts `may_have_run`.
    pub(in crate::engine) fn interpret(&self, unique: bool, before: Option<u32>, may_have_run: u32) -> VerifyVerdict {
        let Some(count) = self.count() else { return VerifyVerdict::Failed };
        if self.purpose == VerifyPurpose::Baseline {
            return VerifyVerdict::Baseline;
        }
        if let EffectCount::Partial { sign, .. } = self.finding
            && count <= before.unwrap_or(0)
        {
            return VerifyVerdict::Incomplete(sign);
        }
        if count == 0 && before.unwrap_or(0) == 0 {
            return VerifyVerdict::Absent;
        }
        let exact = matches!(self.finding, EffectCount::Effects(_));
        let found = |effects: u32| VerifyVerdict::Found { effects: if exact { effects } else { 1 }, exact };
        if unique {
            return found(count);
        }
        let Some(before) = before else { return VerifyVerdict::NoBaseline };
        if let Some(other) = self.rival {
            return VerifyVerdict::Conflict(other);
        }
        match count.checked_sub(before) {
            Some(0) if exact => VerifyVerdict::Absent,
            Some(more @ 1..) if !exact || more <= may_have_run => found(more),
            _ => VerifyVerdict::Unexplained,
        }
    }
}

impl VerifyVerdict {
    /// What is left of the verdict if the lookup can miss an effect.
    pub(in crate::engine) fn without_upper_bound(self, has_more_matches: bool) -> VerifyVerdict {
        match self {
            VerifyVerdict::Unexplained | VerifyVerdict::Conflict(_) if !has_more_matches => VerifyVerdict::NotSeen,
            VerifyVerdict::Absent | VerifyVerdict::Incomplete(_) => VerifyVerdict::NotSeen,
            VerifyVerdict::Found { effects, .. } => VerifyVerdict::Found { effects, exact: false },
            other => other,
        }
    }
}
