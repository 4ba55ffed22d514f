//! Decides whether an operator can look for a call's effect with one of its peer's reads.

use super::next_actions::{NextAction, SuggestedAction};
use crate::engine::{Call, CallKind, State};
use crate::session::{CallProtocol, Session};

/// Why no peer can be read for a call. The text is a predicate that follows "call ID".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoPeerToRead {
    #[error("is of a coding agent's own tool, so there is no peer to read; look for its effect yourself")]
    AgentsOwnTool,
    #[error("is from another program's file, so there is no peer to read; look for its effect yourself")]
    Imported,
    #[error("is not a tool call, so no tool's result shows its effect")]
    NotATool,
}

pub fn check_peer_is_readable(session: &Session, call: &Call) -> Result<(), NoPeerToRead> {
    if call.rules.class.is_some() || CallProtocol::of(session, call) == CallProtocol::BuiltIn {
        return Err(NoPeerToRead::AgentsOwnTool);
    }
    if session.is_imported() {
        return Err(NoPeerToRead::Imported);
    }
    if call.kind() == CallKind::Tool { Ok(()) } else { Err(NoPeerToRead::NotATool) }
}

/// Whether a call may or may not have run, and a read of its peer could tell.
pub fn could_be_looked_up(session: &Session, call: &Call) -> bool {
    matches!(call.state(), State::InDoubt | State::Failed)
        && call.is_unsettled()
        && check_peer_is_readable(session, call).is_ok()
}

/// The action for a write in doubt that has no verify rule.
pub fn suggest_lookup(session: &Session, call: &Call) -> Option<SuggestedAction> {
    let is_suggested = call.state() == State::InDoubt && call.rules.verify.is_none() && !call.has_tasks();
    (is_suggested && could_be_looked_up(session, call)).then(|| SuggestedAction {
        action: NextAction::Verify,
        effect: "looks for its effect with one of the peer's reads".into(),
    })
}
