//! The client for A2A and ACP peers: one recorded HTTP exchange for each request, and no session.

mod acp_runs;
mod card;
mod client;
mod driver;
mod error;
mod exchange;
mod message_builder;
mod negotiated;
mod push;
mod search;
mod state;
mod tasks;
mod verify_card;

pub use client::{BorrowedA2aLink, is_same_origin};
pub use driver::A2aDriver;
pub use message_builder::MessageBuilder;
pub use negotiated::Negotiated;
pub use state::A2aState;
