//! Who made a request, and whether two requests have the same caller.
//!
//! The answer has three values, because two opaque credentials may belong to two users, or to one user before
//! and after a refresh. Treating them as the same leaks a result, and treating them as different doubles a write.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::engine::Digest;

/// How many callers one call keeps: the first, and the latest ones that were shown to be the same.
const MAX_CALLERS: usize = 8;

/// What identifies the sender of a request. Every field is a keyed hash, so a recording may hold it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Caller {
    /// All that is recognisable as a credential or an account. On stdio, what configures the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub credential: Option<Digest>,
    /// The subject of its JWT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<Digest>,
    /// The issuer of that JWT, together with any other credentials that came with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issuer: Option<Digest>,
    /// The request's MCP session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Digest>,
    /// Headers and cookies of unknown meaning, any of which may be a credential.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Digest>,
    /// The path and query that a tapped request went to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Digest>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Same,
    Different,
    Unknown,
}

/// Whether the server has accepted a request's credential.
///
/// indoubt checks no signature, so a subject or a session id is only a claim until the server has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acceptance {
    Accepted,
    Unproven,
}

impl Caller {
    /// Returns how the caller of a `later` request relates to this one.
    pub fn relation(&self, later: &Caller, acceptance: Acceptance) -> Relation {
        if conflict(self.subject, later.subject) {
            return Relation::Different;
        }
        let has_same_context = self.context == later.context && !conflict(self.endpoint, later.endpoint);
        let has_same_credential = self.credential == later.credential;
        let has_same_session = agree(self.session, later.session);
        if has_same_credential && (has_same_context || has_same_session) {
            return Relation::Same;
        }
        let claims_to_be_same = has_same_session || (self.has_same_subject(later) && has_same_context);
        if claims_to_be_same && acceptance == Acceptance::Accepted { Relation::Same } else { Relation::Unknown }
    }

    pub fn has_credential(&self) -> bool {
        self.credential.is_some() || self.context.is_some()
    }

    fn has_same_subject(&self, other: &Caller) -> bool {
        agree(self.subject, other.subject) && self.issuer == other.issuer
    }

    /// Whether the two share a credential, a subject or a session at one endpoint.
    pub fn overlaps(&self, other: &Caller) -> bool {
        let shares_identity = agree(self.credential, other.credential) || self.has_same_subject(other);
        agree(self.session, other.session) || (shares_identity && !conflict(self.endpoint, other.endpoint))
    }
}

fn agree(one: Option<Digest>, other: Option<Digest>) -> bool {
    one.is_some() && one == other
}

fn conflict(one: Option<Digest>, other: Option<Digest>) -> bool {
    one.is_some() && other.is_some() && one != other
}

/// A call's caller, under each credential that the caller is known to have used. The list is empty if no caller was
/// recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Callers(Option<Arc<Vec<Caller>>>);

impl From<Caller> for Callers {
    fn from(caller: Caller) -> Callers {
        Callers(Some(Arc::new(vec![caller])))
    }
}

impl Callers {
    pub fn is_empty(&self) -> bool {
        self.all().is_empty()
    }

    pub fn latest(&self) -> Option<&Caller> {
        self.all().last()
    }

    pub fn contains(&self, caller: &Caller) -> bool {
        self.all().contains(caller)
    }

    /// Adds a caller that has been shown to be the same.
    pub fn add(&mut self, caller: Caller) {
        if self.contains(&caller) {
            return;
        }
        let all = Arc::make_mut(self.0.get_or_insert_default());
        if all.len() >= MAX_CALLERS {
            all.remove(1);
        }
        all.push(caller);
    }

    /// Returns how the caller of a `later` request relates to the call's.
    pub fn relation(&self, later: &Caller, acceptance: Acceptance) -> Relation {
        if self.is_empty() {
            return if later.has_credential() { Relation::Unknown } else { Relation::Same };
        }
        let has = |relation| self.all().iter().any(|earlier| earlier.relation(later, acceptance) == relation);
        [Relation::Different, Relation::Same].into_iter().find(|relation| has(*relation)).unwrap_or(Relation::Unknown)
    }

    /// Whether it would help to ask the server if it accepts the `later` credential.
    pub fn needs_acceptance(&self, later: &Caller) -> bool {
        self.relation(later, Acceptance::Unproven) != self.relation(later, Acceptance::Accepted)
    }

    /// Whether an unknown caller shares a credential, a subject or a session with the call's.
    ///
    /// An overlap is too little to hand a result over, and too much to let the caller past the call's doubt.
    pub fn overlaps(&self, later: &Caller) -> bool {
        self.all().iter().any(|earlier| earlier.overlaps(later))
    }

    fn all(&self) -> &[Caller] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use super::Acceptance::{Accepted, Unproven};
    use super::Relation::{Different, Same, Unknown};
    use super::*;

    /// Each character stands for a hash: credential, subject, issuer, session, context and endpoint. `-` is none.
    fn caller(fields: &str) -> Caller {
        let field = |at: usize| Some(fields.as_bytes()[at]).filter(|byte| *byte != b'-').map(|byte| Digest([byte; 16]));
        let [credential, subject, issuer, session, context, endpoint] = std::array::from_fn(field);
        Caller { credential, subject, issuer, session, context, endpoint }
    }

    #[test]
    fn a_subject_or_a_session_counts_only_once_the_server_has_accepted_the_credential() {
        for (case, earlier, later, unproven, accepted) in [
            ("no credentials", "------", "------", Same, Same),
            ("one credential in two sessions", "a--s--", "a--t--", Same, Same),
            ("two opaque credentials", "a-----", "b-----", Unknown, Unknown),
            ("a credential and none", "a-----", "------", Unknown, Unknown),
            ("a refreshed JWT", "aui---", "bui---", Unknown, Same),
            ("one subject of two issuers", "aui---", "buj---", Unknown, Unknown),
            ("a refresh within a session", "a--s--", "b--s--", Unknown, Same),
            ("two subjects", "aui---", "bvi---", Different, Different),
            ("two subjects in one session", "auis--", "bvis--", Different, Different),
            ("another unrecognised header", "a---x-", "a---y-", Unknown, Unknown),
            ("the same within a session", "a--sx-", "a--sy-", Same, Same),
            ("another path", "a----p", "a----q", Unknown, Unknown),
            ("a tap's client and the host", "a----p", "a-----", Same, Same),
        ] {
            let earlier = caller(earlier);
            let later = caller(later);
            let relations = [Unproven, Accepted].map(|acceptance| earlier.relation(&later, acceptance));
            assert_eq!(relations, [unproven, accepted], "{case}");
        }
    }

    #[test]
    fn a_call_without_a_recorded_caller_belongs_only_to_a_request_without_a_credential() {
        let relations =
            ["---s-p", "a-----", "----x-"].map(|later| Callers::default().relation(&caller(later), Accepted));
        assert_eq!(relations, [Same, Unknown, Unknown]);
    }

    #[test]
    fn a_call_keeps_its_first_credential_and_its_latest_ones() {
        let mut callers = Callers::from(caller("a-----"));
        for credential in 'b'..='z' {
            callers.add(caller(&format!("{credential}-----")));
        }
        let relations = ["a-----", "b-----", "z-----"].map(|later| callers.relation(&caller(later), Unproven));
        assert_eq!(relations, [Same, Unknown, Same]);
    }
}
