//! Keeps a project's stricter rules in force while its file changes under a running guard.

use std::sync::Arc;

use super::{FILE_NAME, Status};
use crate::config::{Config, Origin, Peer};

/// A running guard's memory of the project's file, so that a checkout cannot lift the guard's holds.
#[derive(Default)]
pub struct LimitHistory {
    /// The peer as the file last defined it while it was trusted.
    trusted: Option<Arc<Peer>>,
    /// The peer as the file last defined it while it had no mistake.
    last_valid: Option<Arc<Peer>>,
}

impl LimitHistory {
    /// Notes the config that `peer` comes from, and adds the stricter rules that have to outlast it.
    pub fn carry_over(&mut self, config: &Config, peer: &mut Peer) {
        let defined = config.find(&peer.name).filter(|peer| matches!(peer.origin, Origin::Project(_)));
        let defined = defined.cloned().map(Arc::new);
        match config.project {
            Status::Trusted => {
                *self = LimitHistory { trusted: defined, last_valid: None };
                return;
            }
            Status::Absent | Status::Untrusted => self.last_valid = defined,
            Status::Broken { .. } => peer.limits.sources.extend(self.last_valid.clone()),
        }
        if let Some(trusted) = &self.trusted {
            peer.limits.sources.push(trusted.clone());
            peer.limits.once_trusted = Some(trusted.clone());
            let kept = format!("This guard keeps the stricter rules of the {FILE_NAME} that was trusted before.");
            peer.limits.notice = Some(peer.limits.notice.take().map_or(kept.clone(), |rest| format!("{rest} {kept}")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{RuleOverrides, Target, file};

    #[test]
    fn a_client_timeout_that_was_trusted_outlasts_a_change_and_holds_back_no_abort() {
        let mut history = LimitHistory::default();
        let mut load = |timeout: &str, status| {
            let mut config = file::parse("", Origin::User("user".into()), &RuleOverrides::default()).unwrap();
            let project = format!("[peers.shop]\nclient_timeout = '{timeout}'");
            config.peers = file::parse(&project, Origin::Project(FILE_NAME.into()), &config.defaults).unwrap().peers;
            config.project = status;
            let mut peer = config.tapped(Some("shop"), Target::url("http://shop.test".into()));
            history.carry_over(&config, &mut peer);
            format!("{:?}", peer.tap_rules("charge", &RuleOverrides::default()))
        };
        load("2s", Status::Trusted);
        let rules = load("1ms", Status::Untrusted);
        assert!(rules.contains("guessed_timeout: Some(2s)"), "{rules}");
        assert!(rules.contains("stated_client_timeout: None"), "{rules}");
    }
}
