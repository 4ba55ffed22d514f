//! The protocols that indoubt speaks, one folder each: requests into bytes, and bytes into events. None does any I/O.

pub mod a2a;
pub mod acp;
pub mod jsonrpc;
pub mod llm;
pub mod mcp;
