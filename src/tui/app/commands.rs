//! Routes each command, and each choice from a picker, to the part that carries it out.

use std::path::Path;

use super::App;
use crate::session::Severity;
use crate::tui::actions::{
    calls, debugger, findings, harness, login, lookup, peers, quit, recordings, resources, tasks, trust,
};
use crate::tui::call_actions::is_about_files;
use crate::tui::effect::Effect;
use crate::tui::keymap::{Command, Travel, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::player::Seek;
use crate::tui::view::Outcome;
use crate::tui::views::wire::WireView;
use crate::tui::widgets::cursor::{Cursor, Fold, Step};
use crate::tui::worker::agent_watcher::AgentRequest;
use crate::tui::worker::reply::ListPurpose;

impl App<'_> {
    /// Offers a command to the view on screen, and gives the command its usual meaning if the view ignores it.
    pub(super) fn perform(&mut self, command: Command) {
        let outcome = self.panes.offer(command, &self.shared);
        self.apply_outcome(outcome, command);
    }

    pub(super) fn apply_outcome(&mut self, outcome: Outcome, command: Command) {
        let App { shared, panes, feedback, .. } = self;
        match outcome {
            Outcome::Ignored => self.perform_default(command),
            Outcome::Handled => {}
            Outcome::Forward(view) => {
                panes.show(view, shared, feedback);
                self.perform(command);
            }
            Outcome::Open(overlay) => feedback.open(*overlay),
            Outcome::Copy(text) => feedback.copy(text),
            Outcome::ShowCalls(filter) => {
                panes.replace_filter(&filter, shared);
                panes.show(ViewId::Calls, shared, feedback);
            }
            Outcome::OpenCatalogItem => peers::open_catalog_item(shared, &mut panes.views.catalog, feedback),
            Outcome::OpenAgentSession(path) => self.show_agent_session(&path),
        }
    }

    fn perform_default(&mut self, command: Command) {
        let App { shared, panes, feedback, theme_choice, .. } = self;
        match command {
            Command::Show(view) => panes.show(view, shared, feedback),
            Command::Go(motion) => panes.go(motion),
            Command::Travel(travel) => self.travel(travel),
            Command::File(command) => recordings::run(command, shared, panes, feedback),
            Command::Debug(command) => debugger::run(command, shared, panes, feedback),
            Command::Launch(launch) => harness::launch(launch, shared, panes, feedback),
            Command::Open => panes.open(shared, feedback),
            Command::Back => panes.back(shared, feedback),
            Command::Fold => panes.details.set_fold(Fold::Closed),
            Command::Unfold => panes.details.set_fold(Fold::Open),
            Command::NextTab => panes.switch_tab(Step::Next),
            Command::PreviousTab => panes.switch_tab(Step::Previous),
            Command::Zoom => panes.details.toggle_zoom(),
            Command::Filter => {
                feedback.open_prompt(PromptKind::Filter(shared.filter_text.clone()), &shared.filter_text);
            }
            Command::ToggleAll => {
                panes.views.calls.list.toggle_all();
                panes.show(ViewId::Calls, shared, feedback);
            }
            Command::Sessions => {
                feedback
                    .effects
                    .extend([Effect::Agents(AgentRequest::List), Effect::ListSessions(ListPurpose::Picker)]);
            }
            Command::Copy => {
                if let Some(text) = panes.selection_text(shared) {
                    feedback.copy(text);
                }
            }
            Command::CopyKey => {
                if let Some(key) = panes.selected(shared).and_then(|call_ref| shared.get(call_ref).1.key.as_ref()) {
                    feedback.copy(key.as_str().to_owned());
                }
            }
            Command::GoToLinked => panes.go_to_linked_call(shared, feedback),
            Command::GoToTurn => panes.go_between_call_and_turn(shared, feedback),
            Command::Theme => feedback.open_picker(theme_choice.picker(&shared.loader.home)),
            Command::Palette => {
                panes.call_list_mut().stop_following();
                feedback.open_picker(Picker::of_commands());
            }
            Command::Findings => findings::show(shared, panes, feedback),
            Command::Help => feedback.open(Overlay::Help(Cursor::default())),
            Command::Quit => quit::quit(&shared.sessions, &panes.views.attention.unfiltered, feedback),
            other => self.perform_action(other),
        }
    }

    /// Routes the commands that act on a peer, a call or the config.
    fn perform_action(&mut self, command: Command) {
        let App { shared, panes, feedback, elicitations, .. } = self;
        if !is_about_files(command) && feedback.refuses_in_past(shared) {
            return;
        }
        match command {
            Command::NewCall => {
                panes.show(ViewId::Catalog, shared, feedback);
                feedback.show_toast("Pick what to call or read, and press enter. / searches.", Severity::Plain);
            }
            Command::Connect => feedback.open_prompt(PromptKind::Connect, ""),
            Command::ConnectAgent => feedback.open_prompt(PromptKind::ConnectAgent, ""),
            Command::CancelOrphans => {
                tasks::cancel_orphans(&panes.views.attention.unfiltered, &shared.sessions, feedback);
            }
            Command::Refresh => peers::refresh(shared, panes, feedback),
            Command::Watch => resources::toggle_watch(shared, panes, feedback),
            Command::LogIn => login::log_in(shared, panes, feedback),
            Command::LogOut => login::log_out(shared, panes, feedback),
            Command::Trust => feedback.open(trust::review(&shared.loader)),
            Command::RevokeTrust => trust::revoke(&shared.loader, feedback),
            Command::Read => resources::read_by_uri(shared, panes, feedback),
            _ => calls::run(command, shared, panes, elicitations, feedback),
        }
    }

    pub fn choose(&mut self, choice: Choice) {
        let App { shared, panes, feedback, theme_choice, .. } = self;
        match choice {
            Choice::Command(command) => self.perform(command),
            Choice::Debug(command, target) => debugger::run_in(target, command, &shared.sessions, feedback),
            Choice::Conversation(conversation_ref) => {
                panes.show(ViewId::Agent, shared, feedback);
                panes.views.agent.choose_loop(conversation_ref);
            }
            Choice::Transcript(session) => {
                panes.show(ViewId::Agent, shared, feedback);
                panes.views.agent.choose_transcript(session);
            }
            Choice::Compare(one, other) => recordings::compare([one, other], shared.timeline(), feedback),
            Choice::Theme(name) => match theme_choice.switch_to(name, &shared.loader.home) {
                Ok(theme) => shared.theme = theme,
                Err(error) => feedback.open_notice("That theme has a mistake", error),
            },
            Choice::Read(call, read) => feedback.open_form(lookup::form(call, *read)),
            Choice::Session(path) => self.show_session(&path),
            Choice::AgentSession(path) => self.show_agent_session(&path),
        }
    }

    fn show_agent_session(&mut self, path: &Path) {
        if self.shared.is_past() {
            self.travel(Travel::End);
        }
        self.agent_opener.show(path, &self.shared, &mut self.panes, &mut self.feedback);
    }

    fn show_session(&mut self, path: &Path) {
        let index = match self.shared.sessions.open(path) {
            Ok(index) => index,
            Err(error) => {
                self.feedback.open_notice("That session cannot be read", error);
                return;
            }
        };
        if self.shared.is_past() {
            self.travel(Travel::End);
        }
        let App { shared, panes, feedback, .. } = self;
        if panes.view != ViewId::Wire {
            panes.show(ViewId::Calls, shared, feedback);
        }
        panes.replace_filter(&format!("session:{}", shared.timeline().sessions[index].id()), shared);
        panes.views.wire = WireView::new(index, &shared.filter);
    }

    pub(super) fn travel(&mut self, travel: Travel) {
        if let Some(Seek { call }) = self.player.travel(travel, &mut self.shared, &mut self.feedback) {
            self.panes.follow_seek(call, &mut self.shared);
        }
    }
}
