//! What it takes to reach a peer over HTTP: certificates, a proxy and a login.

/// The way to a peer.
#[derive(Clone, Default, PartialEq)]
pub struct Network {}

/// It may hold a credential, so it has no `Debug`. In an `Address`, its variables are filled in.
#[derive(Clone, Default, PartialEq)]
pub struct Access {
    pub network: Network,
}
