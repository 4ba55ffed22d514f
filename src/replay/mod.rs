//! What can be done with a recording once its session is over.

pub mod check;
pub mod comparison;
pub mod diff;
pub mod export;
mod gist;
pub mod rerun;
pub mod serve;
pub mod structure;
