//! Finds out whether an agent has ever answered a send with a bare message, which leaves no task to list.

use crate::engine::{Call, CallId, CallTarget, Outcome};
use crate::session::{Error, Session, Store};

impl Store {
    /// A send that this agent answered with a bare message, in the `own` session or in any other, pruned or not.
    pub fn find_bare_reply(&self, own: &Session, agent: &CallTarget) -> Result<Option<CallId>, Error> {
        let is_bare = |call: &&Call| {
            call.target.identity == agent.identity
                && call.rules.finds_tasks()
                && call.attempts.iter().any(|attempt| attempt.result() == Some(&Outcome::Success))
        };
        let find = |session: &Session| session.calls().iter().find(is_bare).map(|call| call.id);
        if let Some(found) = find(own) {
            return Ok(Some(found));
        }
        let has_agent = |peers: &[String]| peers.iter().any(|peer| *peer == *agent.peer);
        let sessions = self.list(drop)?.into_iter().filter(|listing| has_agent(&listing.summary.peers));
        let paths = self.marker_paths()?.into_iter().chain(sessions.map(|listing| listing.path));
        for path in paths.rev().filter(|path| path != own.path()) {
            if let Some(found) = find(&Session::load(&path)?) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
