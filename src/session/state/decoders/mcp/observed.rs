//! Turns the `observed` and `outcome` records of a source without frames into events of calls.

use super::definitions::Definitions;
use super::reported;
use super::requests::{self, Origin, Sent};
use crate::engine::{CallIndex, Digest, TraceGaps};
use crate::journal::{Observed, ObservedOutcome, ReportedRequest};
use crate::protocol::mcp::{self, Decoder, ParsedRequest};
use crate::session::state::context::Context;

/// Begins an attempt, of a new call or of the call that it retries.
pub(super) fn begin(
    context: &mut Context<'_>,
    definitions: &mut Definitions,
    decoder: &mut Decoder,
    observed: &Observed<'_>,
    parent: Option<CallIndex>,
) {
    let lacks_arguments = observed.arguments.is_none() && mcp::has_own_arguments(&observed.method);
    let gaps = TraceGaps { frames: true, arguments: observed.gaps.arguments || lacks_arguments, ..observed.gaps };
    let reported = ReportedRequest { gaps, is_read: observed.is_read };
    let origin = Origin { call: None, fingerprint: observed.request, http: None, reported };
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

    if let Some(parent) = parent
        && attempt.attempt == 0
    {
        context.calls[attempt.call].parent = Some(context.calls[parent].id);
        context.calls.add_child(parent, attempt.call);
        // A read under a tool call would otherwise be taken for a verify rule's lookup, and not be counted.
        context.calls[attempt.call].is_step = true;
    }
}

pub(super) fn apply_outcome(
    context: &mut Context<'_>,
    decoder: &mut Decoder,
    peer: Digest,
    outcome: &ObservedOutcome<'_>,
) {
    let Some(attempt) = decoder.observed_attempt(&outcome.id) else {
        return context.warn(peer, "the recording has an outcome for which it has no open call");
    };
    let Some(how) = outcome.how else {
        return decoder.answer_observed(outcome, context.records.latest());
    };
    if reported::is_final(how) {
        decoder.close_observed(&outcome.id);
    }
    reported::apply_to_attempt(context, attempt, how, &outcome.text);
}
