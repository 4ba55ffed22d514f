//! Turns the `observed` and `outcome` records of a source without frames into events of calls.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use hashbrown::HashMap;

use super::definitions::Definitions;
use super::reported;
use super::requests::{self, Origin, Sent};
use crate::engine::{AbandonReason, CallEvent, CallIndex, CommandClass, Digest, Rules, TraceGaps};
use crate::journal::{LinkId, Observed, ObservedOutcome, ReportedOutcomeKind, ReportedRequest};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::{self, Decoder, ParsedRequest};
use crate::session::state::context::Context;

/// An observed attempt of which no end is known.
#[derive(Clone, Copy)]
pub struct OpenAttempt {
    pub link: LinkId,
    pub attempt: AttemptRef,
}

/// Finds observed calls by the ids that their source gave them.
#[derive(Default)]
pub struct ObservedIndex {
    /// By a hash of the source's id.
    calls: HashMap<u64, CallIndex>,
    /// That hash, for each call's first attempt.
    sources: HashMap<CallIndex, u64>,
    /// By the id of the record.
    open: BTreeMap<String, OpenAttempt>,
    /// The attempts that were given up on, and whose end can still be reported.
    given_up: BTreeMap<String, OpenAttempt>,
    /// The calls of one class share their rules, to save memory.
    class_rules: BTreeMap<CommandClass, Arc<Rules>>,
}

impl ObservedIndex {
    pub fn open_attempts(&self) -> impl Iterator<Item = (&str, OpenAttempt)> {
        self.open.iter().map(|(id, open)| (id.as_str(), *open))
    }

    pub fn given_up_attempts(&self) -> impl Iterator<Item = (&str, OpenAttempt)> {
        self.given_up.iter().map(|(id, open)| (id.as_str(), *open))
    }

    pub fn call_with_source(&self, source_id: &str) -> Option<CallIndex> {
        self.calls.get(&hash(source_id)).copied()
    }

    /// A hash of the id that a call's source gave it.
    pub fn source_of(&self, call: CallIndex) -> Option<u64> {
        self.sources.get(&call).copied()
    }

    /// Begins an attempt, of a new call or of the call that it retries.
    pub(super) fn begin(
        &mut self,
        context: &mut Context<'_>,
        definitions: &mut Definitions,
        decoder: &mut Decoder,
        observed: &Observed<'_>,
    ) {
        let lacks_arguments = observed.arguments.is_none() && mcp::has_own_arguments(&observed.method);
        let gaps = TraceGaps { frames: true, arguments: observed.gaps.arguments || lacks_arguments, ..observed.gaps };
        let reported = ReportedRequest { gaps, is_read: observed.is_read };
        let rules = observed.rules.clone().or_else(|| observed.class.map(|class| self.rules_of(class)));
        let origin =
            Origin { call: observed.call, fingerprint: observed.request, http: None, reported, rules: rules.as_ref() };
        let request = ParsedRequest::of_observed(observed);
        let sent = Sent {
            peer: context.peers.on_link(observed.link),
            origin,
            request: &request,
            batch_index: 0,
            introduced: &Default::default(),
        };
        let attempt = requests::begin_attempt(context, definitions, &sent);
        decoder.open_observed(&observed.id, &request, attempt, context.records.latest());
        context.calls[attempt.call].gaps.sending &= gaps.sending;
        self.open.insert(observed.id.clone(), OpenAttempt { link: observed.link, attempt });

        if let Some(parent) = observed.parent.as_deref().and_then(|parent| self.call_with_source(parent))
            && attempt.attempt == 0
        {
            context.calls[attempt.call].parent = Some(context.calls[parent].id);
            context.calls.add_child(parent, attempt.call);
            // A read under a tool call would otherwise be taken for a verify rule's lookup, and not be counted.
            context.calls[attempt.call].is_step = true;
        }
        if let Some(source) = observed.source_id.as_deref().map(hash) {
            self.calls.insert(source, attempt.call);
            self.sources.entry(attempt.call).or_insert(source);
        }
    }

    fn rules_of(&mut self, class: CommandClass) -> Arc<Rules> {
        let rules = || Arc::new(Rules { class: Some(class), ..Rules::default() });
        self.class_rules.entry(class).or_insert_with(rules).clone()
    }

    pub(super) fn apply_outcome(
        &mut self,
        context: &mut Context<'_>,
        decoder: &mut Decoder,
        peer: Digest,
        outcome: &ObservedOutcome<'_>,
    ) {
        let Some(attempt_ref @ AttemptRef { call, attempt }) = decoder.observed_attempt(&outcome.id) else {
            return context.warn(peer, "the recording has an outcome for which it has no open call");
        };
        let abandoned = context.calls[call].attempts.get(attempt).map(|attempt| attempt.abandoned);
        match abandoned {
            None => return,
            Some(Some((_, AbandonReason::Crash))) => context.emit(call, CallEvent::StillAwaited { attempt }),
            Some(_) => {}
        }
        context.calls[call].gaps.sending &= !outcome.was_sent;
        if !matches!(outcome.how, Some(ReportedOutcomeKind::Noted | ReportedOutcomeKind::Backgrounded)) {
            let ended = self.open.remove(&outcome.id).or_else(|| self.given_up.remove(&outcome.id));
            if let Some(ended) = ended.filter(|_| outcome.how.is_some_and(|how| !reported::is_final(how))) {
                self.given_up.insert(outcome.id.clone(), ended);
            }
        }
        let Some(how) = outcome.how else {
            return decoder.answer_observed(outcome, context.records.latest());
        };
        if reported::is_final(how) {
            decoder.close_observed(&outcome.id);
        }
        let answer = outcome.result.map(|_| (context.records.latest(), 0));
        reported::apply_to_attempt(context, attempt_ref, how, &outcome.text, answer);
        if outcome.is_possibly_missed {
            // An equal request may well be meant, so that is a call of its own.
            context.retries.remove_candidate(context.calls, call);
            context.emit(call, CallEvent::ClientMayHaveLeft);
        }
    }
}

fn hash(source_id: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(source_id)
}
