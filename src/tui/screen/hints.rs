//! Decides which commands the hint bar offers.

use crate::tui::actions::{calls, debugger, findings, login, resources};
use crate::tui::details::Pane;
use crate::tui::keymap::{Command, DebugCommand, Launch, Travel};
use crate::tui::panes::Panes;
use crate::tui::player::Player;
use crate::tui::shared::Shared;
use crate::tui::views::agent::has_turn;

/// Whether the hint bar should offer a command for the current selection.
pub fn is_offered(command: Command, shared: &Shared<'_>, panes: &Panes, player: &Player) -> bool {
    let details = &panes.details;
    if (shared.is_past() && needs_present(command)) || (details.has_focus && command == Command::Open) {
        return false;
    }
    let view = panes.current_view();
    if let Some(is_shown) = view.shows_hint(command, shared) {
        return is_shown;
    }
    let selected_call = || panes.selected(shared).map(|call_ref| shared.get(call_ref).1);
    let is_enabled = || calls::target(command, shared, panes).is_some_and(|target| target.is_enabled(command));
    match command {
        Command::Travel(travel) => is_travel_offered(travel, shared, player),
        // Only some views offer these.
        Command::Open
        | Command::Fold
        | Command::Unfold
        | Command::Launch(_)
        | Command::Refresh
        | Command::CancelOrphans => false,
        Command::Back => details.has_focus || panes.is_in_listed_session() || !view.query(shared).is_empty(),
        Command::NextTab => panes.selected(shared).is_some(),
        Command::GoToLinked => panes.linked_call(shared).is_some(),
        Command::GoToTurn => panes.selected(shared).is_some_and(|call_ref| has_turn(call_ref, shared.timeline())),
        Command::Copy => details.has_focus,
        Command::Debug(DebugCommand::Pause) if selected_call().is_some_and(|call| call.paused().is_some()) => false,
        Command::Debug(command) => debugger::selected_target(command, shared, panes).is_some(),
        Command::NewCall => {
            shared.is_live && panes.views.catalog.peers.iter().any(|peer_entry| peer_entry.peer.is_some())
        }
        Command::Connect | Command::ConnectAgent => shared.is_live && panes.views.calls.list.rows.is_empty(),
        Command::LogIn => login::is_offered(shared, panes),
        Command::Watch => resources::selected_watch(shared, panes).is_some(),
        Command::Findings => findings::visible_sessions(shared, panes).next().is_some(),
        Command::Save if selected_call().is_some_and(|call| call.is_send()) => {
            let has_no_artifacts = matches!(&details.pane, Pane::Task(output) if output.artifacts.is_empty());
            !has_no_artifacts && !details.call_context.lacks_arguments && is_enabled()
        }
        Command::Save | Command::OpenFiles => !details.files.descriptions.is_empty(),
        Command::Filter | Command::Palette | Command::Help => true,
        _ => is_enabled(),
    }
}

fn is_travel_offered(travel: Travel, shared: &Shared<'_>, player: &Player) -> bool {
    match travel {
        Travel::Faster | Travel::Slower => player.is_playing(),
        Travel::End => shared.is_past(),
        Travel::NextEvent => shared.is_past() && !player.is_playing(),
        Travel::PreviousEvent => shared.has_timeline() && !player.is_playing(),
        _ => shared.has_timeline(),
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
