//! The commands that move about and change what is shown. None of them reaches a peer's tools.

use super::{App, Effect, ViewId};
use crate::session::{Filter, Report, Severity};
use crate::tui::details::{Pane, Tab};
use crate::tui::keymap::{BINDINGS, Command, DebugCommand, Group, Launch, Motion, Travel};
use crate::tui::overlays::{Choice, Dialog, DialogOption, Overlay, Picker, PromptKind};
use crate::tui::theme::Theme;
use crate::tui::views::agent::{ConversationRef, conversations};
use crate::tui::views::catalog::CatalogItem;
use crate::tui::views::wire::WireView;
use crate::tui::widgets::cursor::Cursor;
use crate::tui::widgets::document::Document;
use crate::util::text::{plural, size};

/// How many of the latest calls in the queue a hint takes into account.
const MAX_COUNTED: usize = 1_024;
/// Terminals drop a longer clipboard request, or stall on it.
const MAX_COPY_BYTES: usize = 1 << 20;

impl App<'_> {
    pub fn perform(&mut self, command: Command) {
        match command {
            Command::Show(view) => self.show_view(view),
            Command::Go(motion) => self.go(motion),
            Command::Travel(travel) => self.travel(travel),
            Command::File(command) => self.run_file_command(command),
            Command::Debug(command) => self.debug(command),
            Command::Launch(launch) => self.launch(launch),
            Command::Open => self.open(),
            Command::Back => self.back(),
            Command::Fold | Command::Unfold => self.fold(command == Command::Fold),
            Command::NextTab | Command::PreviousTab => self.switch_tab(command == Command::NextTab),
            Command::Zoom => {
                self.details.is_zoomed = !self.details.is_zoomed;
                self.details.has_focus = self.details.is_zoomed;
            }
            Command::Filter if self.view == ViewId::Agent => {
                self.show_view(ViewId::Calls);
                self.perform(command);
            }
            Command::Filter => self.overlays.push(match self.view {
                ViewId::Catalog => Overlay::prompt(PromptKind::Search(self.catalog.query.clone()), &self.catalog.query),
                _ => Overlay::prompt(PromptKind::Filter(self.filter_text.clone()), &self.filter_text),
            }),
            Command::ToggleAll => {
                self.calls.shows_all = !self.calls.shows_all;
                self.calls.restart();
                self.show_view(ViewId::Calls);
            }
            Command::Sessions => self.effects.push(Effect::ListSessions { is_for_picker: true }),
            Command::Copy => self.selection_text().into_iter().for_each(|text| self.copy(text)),
            Command::CopyRule => self.copy_rule(),
            Command::CopyKey => {
                let key = self.selected().and_then(|spot| self.get(spot).1.key.clone());
                key.into_iter().for_each(|key| self.copy(key.as_str().to_owned()));
            }
            Command::Theme => {
                let names = Theme::names(&self.source.home.themes()).into_iter();
                let remark = |name: &str| if name == self.theme_name { "in use" } else { "" }.to_owned();
                let mut picker = Picker::new("Themes", names.map(|it| (it.clone(), remark(&it), Choice::Theme(it))));
                picker.cursor.at = picker.entries.iter().position(|(name, ..)| *name == self.theme_name).unwrap_or(0);
                self.overlays.push(Overlay::Picker(picker));
            }
            Command::Palette => {
                self.call_list_mut().stop_following();
                let listed = BINDINGS
                    .iter()
                    .filter(|it| !matches!(it.group, Group::Form | Group::Move) && it.command != command);
                let entries = listed.map(|it| {
                    (
                        format!("{:<15} {}", it.name, it.help),
                        it.keys.first().copied().unwrap_or_default().to_owned(),
                        Choice::Command(it.command),
                    )
                });
                self.overlays.push(Overlay::Picker(Picker::new("Commands", entries)));
            }
            Command::Findings => self.show_findings(),
            Command::Help => self.overlays.push(Overlay::Help(Cursor::default())),
            Command::Quit => self.quit(),
            other => self.run_action(other),
        }
    }

    /// Whether the hint bar should offer a command for what is selected now.
    pub fn shows_hint(&self, command: Command) -> bool {
        let has_focus = self.details.has_focus;
        match command {
            Command::Travel(Travel::Faster | Travel::Slower) => self.player.is_playing(),
            Command::Travel(Travel::End) => self.is_past(),
            Command::Travel(Travel::NextEvent) => self.is_past() && !self.player.is_playing(),
            Command::Travel(Travel::PreviousEvent) => self.has_timeline() && !self.player.is_playing(),
            Command::Travel(_) => self.has_timeline(),
            Command::Open if self.view == ViewId::Stats => !has_focus && self.stats.selected().is_some(),
            Command::Open
            | Command::NewCall
            | Command::Connect
            | Command::ConnectAgent
            | Command::Refresh
            | Command::CancelOrphans
            | Command::Watch
            | Command::LogIn
            | Command::Launch(Launch::Ask | Launch::FollowUp | Launch::Fork | Launch::Probe)
                if self.is_past() =>
            {
                false
            }
            Command::Open => !has_focus && self.view == ViewId::Catalog && !self.catalog.rows.is_empty(),
            Command::Back => has_focus || !self.query().is_empty(),
            Command::NextTab => {
                self.view == ViewId::Catalog && self.catalog.selected().is_some_and(|(_, ware)| ware.is_some())
                    || self.view != ViewId::Wire && self.selected().is_some()
            }
            Command::Copy => has_focus,
            Command::Debug(DebugCommand::Pause)
                if self.selected().is_some_and(|it| self.get(it).1.paused().is_some()) =>
            {
                false
            }
            Command::Debug(command) => self.can_debug(command),
            Command::Launch(Launch::Probe) => {
                self.view == ViewId::Catalog
                    && self
                        .catalog
                        .selected()
                        .is_some_and(|(shelf, ware)| matches!(ware, Some(CatalogItem::Tool(_))) && !shelf.is_agent())
            }
            Command::Launch(_) if self.view != ViewId::Agent => false,
            Command::Launch(Launch::Conversations) => conversations(&self.sessions.timeline).len() > 1,
            Command::Launch(Launch::Ask) => !self.is_conversation_running(),
            Command::Launch(_) => self.agent.current().is_some() && !self.is_conversation_running(),
            Command::NewCall | Command::Connect | Command::ConnectAgent | Command::Filter
                if self.view == ViewId::Agent =>
            {
                false
            }
            Command::NewCall => {
                self.view != ViewId::Catalog && self.is_live && self.catalog.peers.iter().any(|it| it.peer.is_some())
            }
            Command::Connect | Command::ConnectAgent => {
                self.view == ViewId::Catalog || (self.is_live && self.calls.rows.is_empty())
            }
            Command::Refresh => {
                self.view == ViewId::Catalog && self.catalog.selected().is_some_and(|it| it.0.peer.is_some())
            }
            Command::CancelOrphans => {
                self.view == ViewId::Attention && {
                    let latest = self.waiting.rows.iter().rev().take(MAX_COUNTED);
                    latest.filter(|row| self.is_orphan(row.spot)).nth(1).is_some()
                }
            }
            Command::LogIn => self.may_log_in(),
            Command::Watch => self.selected_watch().is_some(),
            Command::Findings => self.sessions_with_findings().next().is_some(),
            Command::Save if self.selected().is_some_and(|spot| self.get(spot).1.rules.finds_tasks()) => {
                !matches!(&self.details.pane, Pane::Task(work) if work.artifacts.is_empty())
                    && !self.details.call_context.lacks_arguments
                    && self.selected().is_some_and(|spot| self.is_enabled(command, spot))
            }
            Command::Save | Command::OpenFiles => !self.details.files.descriptions.is_empty(),
            Command::Filter | Command::Palette | Command::Help => true,
            other => self.target(other).is_some_and(|spot| self.is_enabled(other, spot)),
        }
    }

    /// The filter or the search that narrows this view.
    pub fn query(&self) -> &str {
        match self.view {
            ViewId::Catalog => &self.catalog.query,
            ViewId::Agent => "",
            _ => &self.filter_text,
        }
    }

    pub fn show_view(&mut self, view: ViewId) {
        let last = self.sessions.timeline.sessions.len().saturating_sub(1);
        let last = self.sessions.timeline.latest_record().filter(|_| self.has_timeline()).map_or(last, |it| it.session);
        let session = self.selected().map_or(last, |spot| spot.session as usize);
        if view == ViewId::Wire && self.view != ViewId::Wire {
            self.wire = WireView::new(session, &self.calls.filter);
            // It opens on the selected call's last record. From the latest call, it follows instead.
            let latest = self.calls.rows.last().map(|row| row.spot);
            if let Some(spot) = self.selected().filter(|spot| Some(*spot) != latest && self.filter_text.is_empty()) {
                self.wire.pick(self.get(spot).0.rows_end_of(spot.call as usize).saturating_sub(1));
            }
        }
        let conversation = self.selected().and_then(|spot| self.get(spot).0.conversation_of(spot.call as usize));
        if let Some(id) = conversation.filter(|_| view == ViewId::Agent && self.view != ViewId::Agent) {
            self.agent.choose(ConversationRef { session, id });
        }
        if (view == ViewId::Catalog) != (self.view == ViewId::Catalog) {
            self.details.tab = Tab::Story;
        }
        (self.view, self.details.has_focus, self.details.is_zoomed) = (view, false, false);
        if view == ViewId::Catalog && !self.is_past() {
            self.list_own_peers();
        }
    }

    /// Applies a filter to every list of calls, or returns what is wrong with it.
    pub fn set_filter(&mut self, text: &str) -> Option<String> {
        let filter: Filter = match text.parse() {
            Ok(filter) => filter,
            Err(problem) => return Some(problem),
        };
        self.filter_text = text.trim().to_owned();
        self.wire = WireView::new(self.wire.session, &filter);
        for list in [&mut self.calls, &mut self.attention] {
            list.filter = filter.clone();
            list.restart();
        }
        self.stats.scan.restart();
        let timeline = &mut self.sessions.timeline;
        let is_named = |id: &str| text.split_whitespace().any(|word| word.strip_prefix("session:") == Some(id));
        timeline.focus = timeline.sessions.iter().position(|session| is_named(session.id()));
        self.calls.is_scoped = timeline.focus.is_some() && text.split_whitespace().count() == 1;
        None
    }

    pub fn go(&mut self, motion: Motion) {
        if self.details.has_focus { self.go_in_details(motion) } else { self.go_in_list(motion) }
    }

    pub fn go_in_list(&mut self, motion: Motion) {
        (self.selection_moved_at, self.select_after_seek) = (None, None);
        match self.view {
            ViewId::Calls | ViewId::Attention => self.call_list_mut().go(motion),
            ViewId::Catalog => self.catalog.cursor.go(motion, self.catalog.rows.len()),
            ViewId::Wire => self.wire.go(motion),
            ViewId::Agent => self.agent.go(motion),
            ViewId::Stats => self.stats.cursor.go(motion, self.stats.groups.len()),
        }
    }

    pub fn go_in_details(&mut self, motion: Motion) {
        match &mut self.details.pane {
            Pane::Document(document) => document.go(motion),
            Pane::Frames(rows) => self.details.cursor.go(motion, rows.len()),
            Pane::Prose(_) | Pane::Task(_) | Pane::Empty => self.details.cursor.scroll(motion),
        }
    }

    pub fn pick(&mut self, row: usize) {
        (self.details.has_focus, self.selection_moved_at) = (false, None);
        match self.view {
            ViewId::Calls | ViewId::Attention => self.call_list_mut().pick(row),
            ViewId::Catalog if self.catalog.cursor.at == row => self.open(),
            ViewId::Catalog => self.catalog.cursor.at = row,
            ViewId::Wire => self.wire.pick(row),
            ViewId::Agent => self.agent.pick(row),
            ViewId::Stats => self.stats.cursor.at = row,
        }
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
            if self.view == ViewId::Catalog {
                return self.open_catalog_item();
            } else if self.view == ViewId::Stats {
                return self.open_tally();
            }
            self.details.has_focus = !matches!(self.details.pane, Pane::Empty);
            self.wire.pick(self.wire.cursor.at);
            self.agent.is_pinned |= self.view == ViewId::Agent;
            return self.call_list_mut().stop_following();
        }
        let opened = match &mut self.details.pane {
            Pane::Document(document) => document.open().map(|document| ("String", document)),
            Pane::Frames(_) => self.selection_text().map(|text| ("Record", Document::new(text))),
            Pane::Prose(_) | Pane::Task(_) | Pane::Empty => None,
        };
        self.overlays.extend(opened.map(|(title, document)| Overlay::Viewer { title: title.into(), document }));
    }

    /// Lists the calls that the selected row of Stats sums up.
    fn open_tally(&mut self) {
        let Some(words) = self.stats.selected().map(crate::tui::views::stats::filter_for) else { return };
        let fresh = words.split_whitespace().filter(|word| !self.filter_text.split_whitespace().any(|it| it == *word));
        let text = fresh.fold(self.filter_text.clone(), |text, word| format!("{text} {word}"));
        self.set_filter(&text);
        self.show_view(ViewId::Calls);
    }

    fn back(&mut self) {
        match self.view {
            _ if self.details.has_focus => (self.details.has_focus, self.details.is_zoomed) = (false, false),
            ViewId::Catalog => self.catalog.search(""),
            _ if !self.filter_text.is_empty() => _ = self.set_filter(""),
            _ => {}
        }
    }

    fn fold(&mut self, is_folded: bool) {
        match &mut self.details.pane {
            Pane::Document(document) if self.details.has_focus => document.set_folded(is_folded),
            _ if self.view == ViewId::Calls => self.calls.set_unfolded(&self.sessions.timeline, !is_folded),
            _ => {}
        }
    }

    fn switch_tab(&mut self, is_forward: bool) {
        let count = if self.view == ViewId::Catalog { 2 } else { Tab::ALL.len() };
        let at = Tab::ALL.iter().position(|(tab, _)| *tab == self.details.tab).unwrap_or(0);
        self.details.tab = Tab::ALL[(at + if is_forward { 1 } else { count - 1 }) % count].0;
    }

    /// The value under the cursor, or else the selected call or ware as JSON.
    fn selection_text(&self) -> Option<String> {
        match (&self.details.pane, self.selected().map(|spot| self.get(spot))) {
            (Pane::Document(document), _) => Some(document.selection()),
            (Pane::Frames(rows), Some((session, _))) => session.wire_text(*rows.get(self.details.cursor.at)?).ok(),
            (_, Some((session, call))) => serde_json::to_string(&Report::new(session, call).ok()?).ok(),
            (_, None) if self.view == ViewId::Stats => Some(self.stats.selected()?.json().to_string()),
            (_, None) => Some(self.catalog.selected()?.1?.definition().to_string()),
        }
    }

    pub fn copy(&mut self, text: String) {
        let bytes = size(text.len() as u64);
        if text.len() > MAX_COPY_BYTES {
            return self.show_toast(
                format!("{bytes} is over the clipboard's limit of 1 MiB; use `indoubt show --json`."),
                Severity::Bad,
            );
        }
        self.show_toast(format!("Copied {bytes}."), Severity::Plain);
        self.effects.push(Effect::Copy(text));
    }

    pub fn choose(&mut self, choice: Choice) {
        match choice {
            Choice::Command(command) => self.perform(command),
            Choice::Debug(command, target) => self.debug_session(command, target),
            Choice::Conversation(thread) => {
                self.show_view(ViewId::Agent);
                self.agent.choose(thread);
            }
            Choice::Compare(one, other) => self.compare(one, other),
            Choice::Theme(name) => match Theme::load(&name, &self.source.home.themes(), self.colour_depth) {
                Ok(theme) => (self.theme, self.theme_name) = (theme, name),
                Err(error) => self.overlays.push(Overlay::notice("That theme has a mistake", error.to_string())),
            },
            Choice::Session(path) => match self.sessions.open(&path) {
                Ok(number) => {
                    if self.is_past() {
                        self.travel(Travel::End);
                    }
                    if self.view != ViewId::Wire {
                        self.show_view(ViewId::Calls);
                    }
                    self.set_filter(&format!("session:{}", self.sessions.timeline.sessions[number].id()));
                    self.wire = WireView::new(number, &self.calls.filter);
                }
                Err(error) => self.overlays.push(Overlay::notice("That session cannot be read", error.to_string())),
            },
        }
    }

    fn quit(&mut self) {
        let quit =
            DialogOption { keys: &["y", "q", "ctrl-c"], label: "quit", is_dangerous: true, effect: Effect::Quit };
        match self.in_flight().count() {
            0 => self.effects.push(Effect::Quit),
            count => self.overlays.push(Overlay::Dialog(Dialog {
                title: format!("Quit with {} in flight?", plural(count, "call")),
                text: self.quit_warning(),
                options: vec![quit],
            })),
        }
    }
}
