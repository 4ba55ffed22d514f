//! What can be done with a recording afterwards.

pub mod check;
pub mod diff;
pub mod export;
pub mod export_stream;
pub mod resends;
pub mod serve;
