//! The APIs of language models: requests into bytes, and bytes into facts.

/// The method of one turn of a model.
pub const TURN: &str = "model/turn";
