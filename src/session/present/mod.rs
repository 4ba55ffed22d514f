//! View models that the CLI, the TUI and exports share.

pub mod edit_diff;
pub mod next_actions;
pub mod report;
pub mod story;
pub mod suggest;
pub mod timeline_entries;
pub mod tokens;
pub mod waterfall;
pub mod wire;
