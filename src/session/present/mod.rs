//! View models that the CLI, the TUI and exports share.

pub mod report;
pub mod story;
pub mod suggest;
pub mod waterfall;
pub mod wire;
