//! The commands that move about and change what is shown. None of them reaches a peer's tools.

use super::App;
use crate::session::{Report, Severity, wire_text};
use crate::tui::details::Pane;
use crate::tui::details::topic::Tab;
use crate::tui::effect::Effect;
use crate::tui::keymap::{BINDINGS, Binding, Command, Group, Motion, Travel, ViewId};
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::overlays::prompt::PromptKind;
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::theme::Theme;
use crate::tui::views::view::{Change, Outcome, PreviousSelection};
use crate::tui::views::wire::WireView;
use crate::tui::widgets::cursor::{Cursor, Fold, Step};
use crate::tui::widgets::document::Document;
use crate::tui::worker::reply::ListPurpose;
use crate::util::text::{plural, size};

/// Terminals drop a longer clipboard request, or stall on it.
const MAX_COPY_BYTES: usize = 1 << 20;

impl App<'_> {
    /// Offers a command to the view on screen, and gives it its usual meaning if the view ignores it.
    pub fn perform(&mut self, command: Command) {
        let outcome = if self.details.takes(command) {
            Outcome::Ignored
        } else {
            self.views.get_mut(self.view).handle(command, &self.shared)
        };
        self.apply_outcome(outcome, command);
    }

    fn apply_outcome(&mut self, outcome: Outcome, command: Command) {
        match outcome {
            Outcome::Ignored => self.perform_default(command),
            Outcome::Handled => {}
            Outcome::Forward(view) => {
                self.show_view(view);
                self.perform(command);
            }
            Outcome::Open(overlay) => self.overlays.push(*overlay),
            Outcome::Copy(text) => self.copy(text),
            Outcome::ShowCalls(filter) => {
                self.replace_filter(&filter);
                self.show_view(ViewId::Calls);
            }
            Outcome::OpenCatalogItem => self.open_catalog_item(),
        }
    }

    fn perform_default(&mut self, command: Command) {
        match command {
            Command::Show(view) => self.show_view(view),
            Command::Go(motion) => self.go(motion),
            Command::Travel(travel) => self.travel(travel),
            Command::File(command) => self.run_file_command(command),
            Command::Debug(command) => self.debug(command),
            Command::Launch(launch) => self.launch(launch),
            Command::Open => self.open(),
            Command::Back => self.back(),
            Command::Fold => self.details.set_fold(Fold::Closed),
            Command::Unfold => self.details.set_fold(Fold::Open),
            Command::NextTab => self.switch_tab(Step::Next),
            Command::PreviousTab => self.switch_tab(Step::Previous),
            Command::Zoom => {
                self.details.is_zoomed = !self.details.is_zoomed;
                self.details.has_focus = self.details.is_zoomed;
            }
            Command::Filter => {
                let text = &self.shared.filter_text;
                self.overlays.push(Overlay::prompt(PromptKind::Filter(text.clone()), text));
            }
            Command::ToggleAll => {
                self.views.calls.list.shows_all = !self.views.calls.list.shows_all;
                self.views.calls.list.restart();
                self.show_view(ViewId::Calls);
            }
            Command::Sessions => self.effects.push(Effect::ListSessions(ListPurpose::Picker)),
            Command::Copy => {
                if let Some(text) = self.selection_text() {
                    self.copy(text);
                }
            }
            Command::CopyRule => self.copy_rule(),
            Command::CopyKey => {
                if let Some(key) = self.selected().and_then(|call_ref| self.get(call_ref).1.key.clone()) {
                    self.copy(key.as_str().to_owned());
                }
            }
            Command::Theme => self.pick_theme(),
            Command::Palette => self.open_palette(),
            Command::Findings => self.show_findings(),
            Command::Help => self.overlays.push(Overlay::Help(Cursor::default())),
            Command::Quit => self.quit(),
            other => self.run_action(other),
        }
    }

    fn pick_theme(&mut self) {
        let entry = |name: String| {
            let remark = if name == self.theme_name { "in use" } else { "" };
            (name.clone(), remark.to_owned(), Choice::Theme(name))
        };
        let mut picker = Picker::new("Themes", Theme::names(&self.shared.source.home.themes()).into_iter().map(entry));
        picker.cursor.at = picker.entries.iter().position(|(name, ..)| *name == self.theme_name).unwrap_or(0);
        self.overlays.push(Overlay::Picker(picker));
    }

    fn open_palette(&mut self) {
        self.call_list_mut().stop_following();
        let is_listed = |binding: &&Binding| {
            !matches!(binding.group, Group::Form | Group::Move) && binding.command != Command::Palette
        };
        let entries = BINDINGS.iter().filter(is_listed).map(|binding| {
            let key = binding.keys.first().copied().unwrap_or_default();
            (format!("{:<15} {}", binding.name, binding.help), key.to_owned(), Choice::Command(binding.command))
        });
        self.overlays.push(Overlay::Picker(Picker::new("Commands", entries)));
    }

    pub fn show_view(&mut self, view: ViewId) {
        if view != self.view {
            let from = self.previous_selection();
            self.views.get_mut(view).enter(from, &self.shared);
        }
        if self.views.get(view).tabs() != self.current_view().tabs() {
            self.details.tab = Tab::Story;
        }
        self.view = view;
        self.details.leave();
        if view == ViewId::Catalog && !self.is_past() {
            self.list_own_peers();
        }
    }

    fn previous_selection(&self) -> PreviousSelection {
        let timeline = self.shared.timeline();
        let call = self.selected();
        let session = match (call, timeline.latest_record()) {
            (Some(call_ref), _) => call_ref.session as usize,
            (None, Some(record)) if self.has_timeline() => record.session,
            (None, _) => timeline.sessions.len().saturating_sub(1),
        };
        PreviousSelection {
            call,
            is_latest: call == self.views.calls.list.rows.last().map(|row| row.call_ref),
            session,
        }
    }

    /// Applies a filter to every list of calls, or returns what is wrong with it.
    pub fn set_filter(&mut self, text: &str) -> Result<(), String> {
        self.shared.filter = text.parse()?;
        self.shared.filter_text = text.trim().to_owned();

        let timeline = &mut self.shared.sessions.timeline;
        let is_named = |id: &str| text.split_whitespace().any(|word| word.strip_prefix("session:") == Some(id));
        timeline.focus = timeline.sessions.iter().position(|session| is_named(session.id()));
        self.views.broadcast(Change::Filter, &self.shared);
        Ok(())
    }

    /// Applies a filter that indoubt wrote. If it does not parse, the current one stays.
    pub fn replace_filter(&mut self, text: &str) {
        _ = self.set_filter(text);
    }

    pub fn go(&mut self, motion: Motion) {
        if self.details.has_focus {
            self.details.go(motion);
        } else {
            self.go_in_list(motion);
        }
    }

    pub fn go_in_list(&mut self, motion: Motion) {
        self.selection_moved_at = None;
        self.select_after_seek = None;
        self.views.get_mut(self.view).go(motion);
    }

    pub fn pick(&mut self, row: usize) {
        self.details.has_focus = false;
        self.selection_moved_at = None;
        let outcome = self.views.get_mut(self.view).click(row);
        self.apply_outcome(outcome, Command::Open);
    }

    /// A second click on a row opens it.
    pub fn pick_in_details(&mut self, row: usize) {
        let cursor = match &mut self.details.pane {
            Pane::Document(document) => &mut document.cursor,
            _ => &mut self.details.cursor,
        };
        let is_again = std::mem::replace(&mut cursor.at, row) == row;
        if std::mem::replace(&mut self.details.has_focus, true) && is_again {
            self.open();
        }
    }

    fn open(&mut self) {
        if !self.details.has_focus {
            self.details.has_focus = !matches!(self.details.pane, Pane::Empty);
            self.views.get_mut(self.view).pin_selection();
            self.call_list_mut().stop_following();
            return;
        }
        let opened = match &mut self.details.pane {
            Pane::Document(document) => document.open().map(|document| ("String", document)),
            Pane::Frames(_) => self.selection_text().map(|text| ("Record", Document::new(text))),
            Pane::Prose(_) | Pane::Task(_) | Pane::Empty => None,
        };
        if let Some((title, document)) = opened {
            self.overlays.push(Overlay::Viewer { title: title.into(), document });
        }
    }

    fn back(&mut self) {
        if self.details.has_focus {
            self.details.leave();
        } else if !self.shared.filter_text.is_empty() {
            self.replace_filter("");
        }
    }

    fn switch_tab(&mut self, step: Step) {
        let at = Tab::ALL.iter().position(|(tab, _)| *tab == self.details.tab).unwrap_or(0);
        self.details.tab = Tab::ALL[step.wrapping(at, self.current_view().tabs().len())].0;
    }

    /// The value under the cursor, or else the selected call or Catalog item as JSON.
    fn selection_text(&self) -> Option<String> {
        match (&self.details.pane, self.selected().map(|call_ref| self.get(call_ref))) {
            (Pane::Document(document), _) => Some(document.selection()),
            (Pane::Frames(rows), Some((session, _))) => wire_text(session, *rows.get(self.details.cursor.at)?).ok(),
            (_, Some((session, call))) => serde_json::to_string(&Report::new(session, call).ok()?).ok(),
            (_, None) => self.views.catalog.selected_definition(),
        }
    }

    pub fn copy(&mut self, text: String) {
        let bytes = size(text.len() as u64);
        if text.len() > MAX_COPY_BYTES {
            self.show_toast(
                format!("{bytes} is over the clipboard's limit of 1 MiB; use `indoubt show --json`."),
                Severity::Bad,
            );
            return;
        }
        self.show_toast(format!("Copied {bytes}."), Severity::Plain);
        self.effects.push(Effect::Copy(text));
    }

    pub fn choose(&mut self, choice: Choice) {
        match choice {
            Choice::Command(command) => self.perform(command),
            Choice::Debug(command, target) => self.debug_session(command, target),
            Choice::Conversation(conversation_ref) => {
                self.show_view(ViewId::Agent);
                self.views.agent.choose(conversation_ref);
            }
            Choice::Compare(one, other) => self.compare(one, other),
            Choice::Theme(name) => match Theme::load(&name, &self.shared.source.home.themes(), self.colour_depth) {
                Ok(theme) => {
                    self.shared.theme = theme;
                    self.theme_name = name;
                }
                Err(error) => self.overlays.push(Overlay::notice("That theme has a mistake", error.to_string())),
            },
            Choice::Session(path) => match self.shared.sessions.open(&path) {
                Ok(number) => {
                    if self.is_past() {
                        self.travel(Travel::End);
                    }
                    if self.view != ViewId::Wire {
                        self.show_view(ViewId::Calls);
                    }
                    self.replace_filter(&format!("session:{}", self.shared.sessions.timeline.sessions[number].id()));
                    self.views.wire = WireView::new(number, &self.shared.filter);
                }
                Err(error) => self.overlays.push(Overlay::notice("That session cannot be read", error.to_string())),
            },
        }
    }

    fn quit(&mut self) {
        let quit =
            DialogOption { keys: &["y", "q", "ctrl-c"], label: "quit", is_dangerous: true, effect: Effect::Quit };
        match self.shared.sessions.in_flight().count() {
            0 => self.effects.push(Effect::Quit),
            count => self.overlays.push(Overlay::Dialog(Dialog {
                title: format!("Quit with {} in flight?", plural(count, "call")),
                text: self.quit_warning(),
                options: vec![quit],
            })),
        }
    }
}
