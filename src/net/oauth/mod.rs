//! Gets tokens for a peer, and keeps them.
//!
//! This module's requests go only to metadata and to an authorization server, and none is recorded. The module must
//! never know of a call, and prints nothing.

mod account;
mod auth_server;
mod callback;
mod challenge;
mod claims;
mod discovery;
mod grant;
mod http;
mod token_store;

pub use account::Account;
pub use callback::{InvalidCallback, PendingLogin};
pub use challenge::{Challenge, metadata_url, replace_metadata_url};
pub use claims::{Claims, identity, signing_scope};
pub use discovery::{Discovery, DiscoveryError, RESOURCE_METADATA, ResourceMetadata, SERVER_METADATA, ServerMetadata};
pub use grant::Grant;
pub use token_store::{GrantLocation, StoreVersion};

/// Why there is no token. The text holds no credential and no control character.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);
