//! The identity behind a request's credential. An identity holds nothing with which to make another request.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    pub kind: Principal,
    pub credential: Credential,
    pub subject: Option<String>,
    /// A readable name for the subject, since the subject is often only an id.
    pub name: Option<String>,
    pub issuer: Option<String>,
    pub audience: Vec<String>,
    /// Who acts for the subject, from the token's `act` claim: the present actor, and then the earlier ones.
    pub actors: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    User,
    Workload,
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Credential {
    Jwt,
    Sigv4,
    /// Only the credential's issuer can read the credential.
    #[default]
    #[serde(other)]
    Opaque,
}

impl Identity {
    /// The credential's kind and subject in a few words.
    pub fn summary(&self) -> String {
        let kind = match self.kind {
            Principal::User => "user",
            Principal::Workload => "workload",
            Principal::Unknown => "kind unknown",
        };
        let who = match (&self.name, &self.subject) {
            (Some(name), Some(subject)) if name != subject => format!("{name} ({subject})"),
            (Some(only), _) | (None, Some(only)) => only.clone(),
            (None, None) if self.credential == Credential::Opaque => "an opaque credential".into(),
            (None, None) => "a token with no subject".into(),
        };
        format!("{kind}: {who}")
    }
}
