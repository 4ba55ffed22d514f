//! The Agent2Agent protocol, 1.0 and 0.3, over JSON-RPC, HTTP+JSON and gRPC: requests into bytes,
//! and bytes into facts.
//!
//! This adapter decides what each answer proves, and never what to do about it. What an agent
//! says is kept in its own dialect, so everything that reads it here accepts all of them. ACP counts
//! as one more dialect, which `acp` translates.

mod card;
mod chunks;
pub mod convert;
mod decoder;
mod dialect;
pub mod message;
mod outcome;
mod parse_request;
mod parse_response;
mod part;
pub mod proto;
mod request;
pub mod search;
pub mod signature;
pub mod task;

pub use card::{ApiKeyLocation, Card, Interface, card_urls, reachable, rewrite_urls};
pub use decoder::{Decoder, Origin, Signal};
pub use dialect::{Dialect, Op};
pub use outcome::{PeerError, ResponseHead, rest_error};
pub use parse_request::ParsedRequest;
pub use parse_response::{Envelope, ParsedResponse, label};
pub use part::{Content, Part};
pub use request::{A2aRequest, Outgoing, SendRequest, Template, Webhook};

/// The method under which a send is recorded, whatever its dialect calls it.
pub const SEND: &str = Op::Send.name();
/// The name of every send, as a tool's name is that of its calls.
pub const SEND_NAME: &str = "send";
pub const VERSION_HEADER: &str = "a2a-version";

/// Whether a recorded call's method is one of this protocol's.
pub fn has_method(method: &str) -> bool {
    Op::ALL.iter().any(|op| op.name() == method)
}
