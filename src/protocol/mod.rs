//! The protocols that indoubt speaks, one folder each. None does any I/O. Each decides what a response proves,
//! and never what to do about it.
//!
//! A job has the same file name in every folder that needs it:
//!
//! | File | Job |
//! | --- | --- |
//! | `request` | Builds the bytes of a request that indoubt sends. |
//! | `parse_request` | Reads a request that is recorded, or that a client sent. |
//! | `parse_response` | Reads one body or event, with no state. |
//! | `decoder` | Follows the records of an exchange, and reports events for the engine. |
//! | `outcome` | Decides whether a response proves that the call ran, did not run, or neither. |
//!
//! `jsonrpc`, `http`, `error_text` and `wire_message` hold what the folders share.

pub mod a2a;
pub mod acp;
pub mod error_text;
pub mod http;
pub mod jsonrpc;
pub mod llm;
pub mod mcp;
pub mod wire_message;
