//! Decides which commands the hint bar offers.

use super::App;
use crate::tui::details::Pane;
use crate::tui::keymap::{Command, DebugCommand, Launch, Travel};

impl App<'_> {
    /// Whether the hint bar should offer a command for what is selected now.
    pub fn shows_hint(&self, command: Command) -> bool {
        let has_focus = self.details.has_focus;
        if (self.is_past() && needs_present(command)) || (has_focus && command == Command::Open) {
            return false;
        }
        let view = self.current_view();
        if let Some(is_shown) = view.shows_hint(command, &self.shared) {
            return is_shown;
        }
        let selected_call = || self.selected().map(|call_ref| self.get(call_ref).1);
        let is_enabled = || self.target(command).is_some_and(|call_ref| self.actions(call_ref).is_enabled(command));
        match command {
            Command::Travel(travel) => self.shows_travel_hint(travel),
            // Only some views offer these.
            Command::Open | Command::Launch(_) | Command::Refresh | Command::CancelOrphans => false,
            Command::Back => has_focus || !view.query(&self.shared).is_empty(),
            Command::NextTab => self.selected().is_some(),
            Command::Copy => has_focus,
            Command::Debug(DebugCommand::Pause) if selected_call().is_some_and(|call| call.paused().is_some()) => false,
            Command::Debug(command) => self.can_debug(command),
            Command::NewCall => {
                self.shared.is_live && self.views.catalog.peers.iter().any(|peer_entry| peer_entry.peer.is_some())
            }
            Command::Connect | Command::ConnectAgent => self.shared.is_live && self.views.calls.list.rows.is_empty(),
            Command::LogIn => self.may_log_in(),
            Command::Watch => self.selected_watch().is_some(),
            Command::Findings => self.sessions_with_findings().next().is_some(),
            Command::Save if selected_call().is_some_and(|call| call.is_send()) => {
                let has_no_artifacts = matches!(&self.details.pane, Pane::Task(output) if output.artifacts.is_empty());
                !has_no_artifacts && !self.details.call_context.lacks_arguments && is_enabled()
            }
            Command::Save | Command::OpenFiles => !self.details.files.descriptions.is_empty(),
            Command::Filter | Command::Palette | Command::Help => true,
            _ => is_enabled(),
        }
    }

    fn shows_travel_hint(&self, travel: Travel) -> bool {
        match travel {
            Travel::Faster | Travel::Slower => self.player.is_playing(),
            Travel::End => self.is_past(),
            Travel::NextEvent => self.is_past() && !self.player.is_playing(),
            Travel::PreviousEvent => self.has_timeline() && !self.player.is_playing(),
            _ => self.has_timeline(),
        }
    }
}

/// The commands on peers and conversations, which are never offered while the past is shown.
fn needs_present(command: Command) -> bool {
    matches!(
        command,
        Command::NewCall
            | Command::Connect
            | Command::ConnectAgent
            | Command::Refresh
            | Command::CancelOrphans
            | Command::Watch
            | Command::LogIn
            | Command::Launch(Launch::Ask | Launch::FollowUp | Launch::Fork | Launch::Probe)
    )
}
