//! No write runs twice, unless for one of the reasons that `docs/reference/guard.md` gives.

use super::World;
use super::driver::{Sent, Write};
use super::invariants::TEN_MINUTES;
use super::matching::Request;
use super::serving::{Reply, Shown};

/// One time that a write took effect.
#[derive(Clone, Copy)]
struct Effect {
    write: usize,
    sent: Sent,
}

impl World<'_> {
    pub(super) fn check_duplicates(&mut self) {
        let mut effects = Vec::new();
        for (index, write) in self.writes.iter().enumerate() {
            let with_effect = write.sends.iter().filter(|sent| write.peer.has_run_at(sent.at));
            effects.extend(with_effect.map(|sent| Effect { write: index, sent: *sent }));
        }
        effects.sort_by_key(|effect| (effect.sent.request, effect.sent.at));
        for (position, second) in effects.iter().enumerate() {
            let intent = self.requests[second.sent.request].intent;
            for first in &effects[..position] {
                if self.requests[first.sent.request].intent != intent || self.completes_another(intent, *first, *second)
                {
                    continue;
                }
                let Some(reason) = self.reason_for_duplicate(*first, *second) else {
                    panic!("intent {intent} ran as write {} and again as write {}", first.write, second.write);
                };
                self.cover(reason, true);
            }
        }
    }

    /// Whether one of an intent's two effects is that of another intent's call, which it took for its own and sent.
    ///
    /// Nothing says which of several equal calls a retry is for, and each of them still runs once.
    fn completes_another(&self, intent: usize, first: Effect, second: Effect) -> bool {
        let opener = |effect: Effect| self.requests_for(effect.write).next().unwrap();
        let was_second_open = opener(second).sent_at < first.sent.at;
        first.write != second.write
            && (opener(second).intent != intent || (opener(first).intent != intent && was_second_open))
    }

    /// Why a `second` effect was allowed, although its intent already had an effect.
    fn reason_for_duplicate(&self, first: Effect, second: Effect) -> Option<&'static str> {
        let retry = second.sent.request;
        let (original, retried) = (&self.requests[first.sent.request], &self.requests[retry]);
        let began = self.requests_for(first.write).next().map_or(original.sent_at, |request| request.sent_at);
        // The guard cannot tell one user's clients or equal intents apart, so what any of them has read counts.
        let has_read = |fits: &dyn Fn(usize, Reply) -> bool| {
            self.requests.iter().enumerate().any(|(index, request)| {
                let is_in_between = |at| (began..=second.sent.at).contains(&at);
                self.client_of(index).user == self.client_of(retry).user
                    && request.read.is_some_and(|(at, reply)| is_in_between(at) && fits(index, reply))
            })
        };
        let has_seen = |shown| has_read(&|_, reply| reply.shown == Some((first.write, shown)));
        let was_challenged =
            has_read(&|index, reply| reply.is_challenge && self.requests[index].arguments == retried.arguments);
        let is_old = retried.sent_at.since(first.sent.at) >= TEN_MINUTES;
        let is_similar = (retried.arguments == original.arguments && retried.key == original.key)
            || (self.tool.are_similar(original.arguments, retried.arguments) && !is_old);
        let was_hasty = (0..self.requests.len()).any(|index| {
            let request = &self.requests[index];
            let is_either = |(copy, _): (usize, usize)| [first.write, second.write].contains(&self.copies[copy].write);
            self.was_given_up_hastily(index) && (request.attachment.is_some_and(is_either) || request.has_cleared)
        });
        let is_unsaid = |request: &Request| !request.has_left || request.last_news > retried.sent_at;
        let was_only_possibly_missed = self.requests_for(first.write).any(is_unsaid);
        let is_later_equal = |(index, write): (usize, &Write)| {
            index != first.write
                && write.arguments == original.arguments
                && write.sends.iter().any(|sent| (began..second.sent.at).contains(&sent.at))
        };
        let is_past_verifying = is_old && self.writes.iter().enumerate().any(is_later_equal);
        let reasons = [
            (self.tool.is_idempotent(), "ran twice: idempotent"),
            (was_challenged, "ran twice: challenged first"),
            (has_seen(Shown::Success), "ran twice: saw the success"),
            (has_seen(Shown::Error) && self.tool.rules.verify.is_none(), "ran twice: an error with no verify rule"),
            (has_seen(Shown::Error) && is_past_verifying, "ran twice: an error that can no longer be verified"),
            (!is_similar, "ran twice: not similar"),
            (was_hasty, "ran twice: gave up silently too soon"),
            (self.tool.is_presumed_read() && was_only_possibly_missed, "ran twice: a presumed read"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
    }

    /// Whether a client gave a request up without a word, and sooner than the guard takes it to.
    pub(super) fn was_given_up_hastily(&self, index: usize) -> bool {
        let request = &self.requests[index];
        request.is_given_up_silently
            && request.given_up_at.is_some_and(|at| at.since(request.sent_at) <= self.client_of(index).patience())
    }
}
