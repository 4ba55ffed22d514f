//! The views.

pub mod agent;
pub mod call_list;
pub mod catalog;
pub mod incremental;
pub mod stats;
pub mod wire;
