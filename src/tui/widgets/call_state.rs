//! The label and style of a call's state, wherever it is shown.

use ratatui::style::Style;

use crate::engine::{Call, State};
use crate::session::Session;
use crate::tui::theme::Theme;

pub const PAUSED: &str = "◉ paused";

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

/// The glyph for a protocol finding.
pub const FINDING_MARK: &str = "§";

pub fn state_label(session: &Session, call: &Call) -> String {
    if call.paused().is_some() {
        return PAUSED.into();
    }
    match call.state() {
        State::Running => format!("{} running", SPINNER[(session.now().0 / 100_000).rem_euclid(10) as usize]),
        state => state.label().into(),
    }
}

/// A call that is paused at its result is done, and yet waits for the operator as a held one does.
pub fn state_style(call: &Call, theme: &Theme) -> Style {
    if call.paused().is_some() { theme.held } else { theme.state(call.state()) }
}
