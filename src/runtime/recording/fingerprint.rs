//! The plain fingerprint of a request, which is its identity apart from its key.

use serde_json::Value;

use crate::engine::Digest;
use crate::protocol::a2a::{self, message};
use crate::protocol::mcp::key;

/// Equal for two calls that ask the same peer for the same thing, whatever their keys.
pub fn plain(peer: Digest, method: &str, name: &str, arguments: &Value, key_at: &[String]) -> Digest {
    match method {
        a2a::SEND => message::fingerprint(peer, arguments),
        _ => key::fingerprint(peer, method, name, arguments, key_at),
    }
}
