//! The Agent2Agent protocol, 1.0 and 0.3, over JSON-RPC, HTTP+JSON and gRPC.
//!
//! A peer's responses are kept in its own dialect, so everything here that reads them accepts every dialect.
//!
//! - `request`, `parse_request`, `parse_response`, `decoder` and `outcome` have the jobs that [`super`] lists.
//! - `dialect` names the operations in each version and binding, `convert` translates between those, and `proto` is gRPC's encoding.
//! - `message`, `part` and `task` are the data model. `chunks` checks a stream of artifacts, and `search` finds a send's tasks.
//! - `card` reads an agent card, `interface` chooses an endpoint from it, `rewrite_card` points it at a tap, and
//!   `signature` gives what is signed.
//! - `acp_dialect` adapts [`super::acp`], which counts as one more dialect.

mod acp_dialect;
mod card;
mod chunks;
pub mod convert;
mod decoder;
mod dialect;
mod interface;
pub mod message;
mod outcome;
mod parse_request;
mod parse_response;
mod part;
pub mod proto;
mod request;
mod rewrite_card;
pub mod search;
pub mod signature;
pub mod task;

pub use card::{ApiKeyLocation, Card, CardError, card_urls};
pub use decoder::{Decoder, Origin, Signal};
pub use dialect::{Dialect, Op};
pub use interface::{Interface, NoUsableInterface, reachable};
pub use outcome::{PeerError, ResponseHead, rest_error};
pub use parse_request::ParsedRequest;
pub use parse_response::{Envelope, MalformedResponse, ParsedResponse, label, parse_status};
pub use part::{Content, Part};
pub use request::{A2aRequest, Outgoing, SendRequest, Template, Webhook};
pub use rewrite_card::rewrite_urls;

/// The method under which a send is recorded, whatever its dialect calls it.
pub const SEND: &str = Op::Send.name();
/// The name of every send, as a tool's name is that of its calls.
pub const SEND_NAME: &str = "send";
pub const VERSION_HEADER: &str = "a2a-version";

/// Whether a recorded call's method is one of this protocol's.
pub fn has_method(method: &str) -> bool {
    Op::ALL.iter().any(|op| op.name() == method)
}
