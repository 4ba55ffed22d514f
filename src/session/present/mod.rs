//! View models that the CLI, the TUI and exports share.

pub mod next_actions;
pub mod report;
pub mod story;
pub mod suggest;
pub mod timeline_entries;
pub mod waterfall;
pub mod wire;
