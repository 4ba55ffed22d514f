//! Keys, doubts and the operator's actions.

pub mod errors;
pub mod keys;
pub mod lost_writes;
pub mod operator;
pub mod packs;
