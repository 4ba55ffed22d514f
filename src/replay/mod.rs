//! Checks, compares, exports, serves and replays recordings.

pub mod check;
pub mod comparison;
pub mod diff;
pub mod export;
pub mod json_diff;
pub mod mock;
mod normalize;
pub mod recorded_peer;
pub mod rerun;
pub mod side_by_side;
