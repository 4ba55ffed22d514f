//! What can be done with a recording once its session is over.

pub mod check;
pub mod comparison;
pub mod diff;
pub mod export;
pub mod json_diff;
pub mod mock;
mod normalize;
pub mod rerun;
