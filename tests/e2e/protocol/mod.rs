//! Each protocol, against scripted peers.

pub mod a2a;
pub mod acp;
pub mod mcp;
