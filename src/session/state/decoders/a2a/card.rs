//! Applies the result of checking an A2A peer's card.

use crate::journal::{CardCheck, SignatureStatus};
use crate::session::state::context::Context;

pub(super) fn apply_check(context: &mut Context<'_>, mut check: CardCheck) {
    if check.signature == SignatureStatus::Invalid {
        let status = check.signature.describe(&check.detail);
        context.report_violation(check.peer, &format!("its card's signature is {status}"));
    }
    if !check.changed.is_empty() {
        let changed = check.changed.join(", ");
        context.warn(check.peer, &format!("its card has changed since it was last fetched: {changed}"));
    }
    let Some(peer) = context.peers.find_mut(check.peer) else { return };
    // A change stays on show after a later fetch that finds none.
    if check.changed.is_empty()
        && let Some(earlier) = peer.card.take()
    {
        check.changed = earlier.changed;
    }
    peer.card = Some(check);
}
