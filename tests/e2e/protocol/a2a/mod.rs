//! A2A, against scripted agents.

pub mod artifacts;
pub mod cancel;
pub mod cards;
pub mod grpc;
pub mod input;
pub mod lost_replies;
pub mod push;
pub mod signed_cards;
pub mod streams;
