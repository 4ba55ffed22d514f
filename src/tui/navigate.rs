//! The commands that move about and change what is shown. None of them reaches a peer's tools.

use super::app::{App, Effect, View};
use super::catalog::Ware;
use super::cursor::Cursor;
use super::details::{Pane, Tab};
use super::document::Document;
use super::keymap::{BINDINGS, Command, Debug, Group, Launch, Motion, Travel};
use super::overlay::{Answer, Choice, Dialog, Overlay, Picker, Question};
use super::talks::{Thread, threads};
use super::theme::Theme;
use super::wire::WireList;
use crate::session::{Filter, Report, Tone};
use crate::util::text::{plural, size};

/// How many of the latest calls in the queue a hint takes into account.
const MAX_COUNTED: usize = 1_024;
/// Terminals drop a longer clipboard request, or stall on it.
const MAX_COPY_BYTES: usize = 1 << 20;

impl App<'_> {
    pub fn perform(&mut self, command: Command) {
        match command {
            Command::Show(view) => self.show(view),
            Command::Go(motion) => self.go(motion),
            Command::Travel(travel) => self.travel(travel),
            Command::File(command) => self.work_on_files(command),
            Command::Debug(command) => self.debug(command),
            Command::Launch(launch) => self.launch(launch),
            Command::Open => self.open(),
            Command::Back => self.back(),
            Command::Fold | Command::Unfold => self.fold(command == Command::Fold),
            Command::NextTab | Command::PreviousTab => self.turn_tab(command == Command::NextTab),
            Command::Zoom => {
                self.details.is_zoomed = !self.details.is_zoomed;
                self.details.has_focus = self.details.is_zoomed;
            }
            Command::Filter if self.view == View::Agent => {
                self.show(View::Calls);
                self.perform(command);
            }
            Command::Filter => self.overlays.push(match self.view {
                View::Catalog => Overlay::prompt(Question::Search(self.catalog.query.clone()), &self.catalog.query),
                _ => Overlay::prompt(Question::Filter(self.filter_text.clone()), &self.filter_text),
            }),
            Command::ToggleAll => {
                self.calls.shows_all = !self.calls.shows_all;
                self.calls.restart();
                self.show(View::Calls);
            }
            Command::Sessions => self.effects.push(Effect::ListSessions { is_for_picker: true }),
            Command::Copy => self.selection().into_iter().for_each(|text| self.copy(text)),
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
                self.list_mut().stop_following();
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
            other => self.operate(other),
        }
    }

    /// Whether the hint bar should offer a command for what is selected now.
    pub fn offers(&self, command: Command) -> bool {
        let has_focus = self.details.has_focus;
        match command {
            Command::Travel(Travel::Faster | Travel::Slower) => self.player.is_playing(),
            Command::Travel(Travel::End) => self.is_past(),
            Command::Travel(Travel::NextEvent) => self.is_past() && !self.player.is_playing(),
            Command::Travel(Travel::PreviousEvent) => self.has_timeline() && !self.player.is_playing(),
            Command::Travel(_) => self.has_timeline(),
            Command::Open if self.view == View::Stats => !has_focus && self.stats.selected().is_some(),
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
            Command::Open => !has_focus && self.view == View::Catalog && !self.catalog.items.is_empty(),
            Command::Back => has_focus || !self.query().is_empty(),
            Command::NextTab => {
                self.view == View::Catalog && self.catalog.selected().is_some_and(|(_, ware)| ware.is_some())
                    || self.view != View::Wire && self.selected().is_some()
            }
            Command::Copy => has_focus,
            Command::Debug(Debug::Pause) if self.selected().is_some_and(|it| self.get(it).1.paused().is_some()) => {
                false
            }
            Command::Debug(command) => self.is_steerable(command),
            Command::Launch(Launch::Probe) => {
                self.view == View::Catalog
                    && self
                        .catalog
                        .selected()
                        .is_some_and(|(shelf, ware)| matches!(ware, Some(Ware::Tool(_))) && !shelf.is_agent())
            }
            Command::Launch(_) if self.view != View::Agent => false,
            Command::Launch(Launch::Conversations) => threads(&self.library.timeline).len() > 1,
            Command::Launch(Launch::Ask) => !self.is_talking(),
            Command::Launch(_) => self.talks.thread().is_some() && !self.is_talking(),
            Command::NewCall | Command::Connect | Command::ConnectAgent | Command::Filter
                if self.view == View::Agent =>
            {
                false
            }
            Command::NewCall => {
                self.view != View::Catalog && self.is_live && self.catalog.shelves.iter().any(|it| it.peer.is_some())
            }
            Command::Connect | Command::ConnectAgent => {
                self.view == View::Catalog || (self.is_live && self.calls.rows.is_empty())
            }
            Command::Refresh => {
                self.view == View::Catalog && self.catalog.selected().is_some_and(|it| it.0.peer.is_some())
            }
            Command::CancelOrphans => {
                self.view == View::Attention && {
                    let latest = self.waiting.rows.iter().rev().take(MAX_COUNTED);
                    latest.filter(|row| self.is_orphan(row.spot)).nth(1).is_some()
                }
            }
            Command::LogIn => self.may_log_in(),
            Command::Watch => self.watchable().is_some(),
            Command::Findings => self.faulted_sessions().next().is_some(),
            Command::Save if self.selected().is_some_and(|spot| self.get(spot).1.rules.finds_tasks()) => {
                !matches!(&self.details.pane, Pane::Task(work) if work.artifacts.is_empty())
                    && !self.details.background.lacks_arguments
                    && self.selected().is_some_and(|spot| self.suits(command, spot))
            }
            Command::Save | Command::OpenFiles => !self.details.files.held.is_empty(),
            Command::Filter | Command::Palette | Command::Help => true,
            other => self.target(other).is_some_and(|spot| self.suits(other, spot)),
        }
    }

    /// The filter or the search that narrows this view.
    pub fn query(&self) -> &str {
        match self.view {
            View::Catalog => &self.catalog.query,
            View::Agent => "",
            _ => &self.filter_text,
        }
    }

    pub fn show(&mut self, view: View) {
        let last = self.library.timeline.sessions.len().saturating_sub(1);
        let last = self.library.timeline.latest_instant().filter(|_| self.has_timeline()).map_or(last, |it| it.session);
        let session = self.selected().map_or(last, |spot| spot.session as usize);
        if view == View::Wire && self.view != View::Wire {
            self.wire = WireList::new(session, &self.calls.filter);
            // It opens on the selected call's last record. From the latest call, it follows instead.
            let latest = self.calls.rows.last().map(|row| row.spot);
            if let Some(spot) = self.selected().filter(|spot| Some(*spot) != latest && self.filter_text.is_empty()) {
                self.wire.pick(self.get(spot).0.rows_end_of(spot.call as usize).saturating_sub(1));
            }
        }
        let conversation = self.selected().and_then(|spot| self.get(spot).0.conversation_of(spot.call as usize));
        if let Some(id) = conversation.filter(|_| view == View::Agent && self.view != View::Agent) {
            self.talks.choose(Thread { session, id });
        }
        if (view == View::Catalog) != (self.view == View::Catalog) {
            self.details.tab = Tab::Story;
        }
        (self.view, self.details.has_focus, self.details.is_zoomed) = (view, false, false);
        if view == View::Catalog && !self.is_past() {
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
        self.wire = WireList::new(self.wire.session, &filter);
        for list in [&mut self.calls, &mut self.attention] {
            list.filter = filter.clone();
            list.restart();
        }
        self.stats.sweep.restart();
        let timeline = &mut self.library.timeline;
        let is_named = |id: &str| text.split_whitespace().any(|word| word.strip_prefix("session:") == Some(id));
        timeline.focus = timeline.sessions.iter().position(|session| is_named(session.id()));
        self.calls.is_scoped = timeline.focus.is_some() && text.split_whitespace().count() == 1;
        None
    }

    pub fn go(&mut self, motion: Motion) {
        if self.details.has_focus { self.go_in_details(motion) } else { self.go_in_list(motion) }
    }

    pub fn go_in_list(&mut self, motion: Motion) {
        (self.slipped, self.sought) = (None, None);
        match self.view {
            View::Calls | View::Attention => self.list_mut().go(motion),
            View::Catalog => self.catalog.cursor.go(motion, self.catalog.items.len()),
            View::Wire => self.wire.go(motion),
            View::Agent => self.talks.go(motion),
            View::Stats => self.stats.cursor.go(motion, self.stats.groups.len()),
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
        (self.details.has_focus, self.slipped) = (false, None);
        match self.view {
            View::Calls | View::Attention => self.list_mut().pick(row),
            View::Catalog if self.catalog.cursor.at == row => self.open(),
            View::Catalog => self.catalog.cursor.at = row,
            View::Wire => self.wire.pick(row),
            View::Agent => self.talks.pick(row),
            View::Stats => self.stats.cursor.at = row,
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
            if self.view == View::Catalog {
                return self.open_catalog_item();
            } else if self.view == View::Stats {
                return self.open_tally();
            }
            self.details.has_focus = !matches!(self.details.pane, Pane::Empty);
            self.wire.pick(self.wire.cursor.at);
            self.talks.is_still |= self.view == View::Agent;
            return self.list_mut().stop_following();
        }
        let opened = match &mut self.details.pane {
            Pane::Document(document) => document.open().map(|document| ("String", document)),
            Pane::Frames(_) => self.selection().map(|text| ("Record", Document::new(text))),
            Pane::Prose(_) | Pane::Task(_) | Pane::Empty => None,
        };
        self.overlays.extend(opened.map(|(title, document)| Overlay::Viewer { title: title.into(), document }));
    }

    /// Lists the calls that the selected row of Stats sums up.
    fn open_tally(&mut self) {
        let Some(words) = self.stats.selected().map(super::stats::filter_for) else { return };
        let fresh = words.split_whitespace().filter(|word| !self.filter_text.split_whitespace().any(|it| it == *word));
        let text = fresh.fold(self.filter_text.clone(), |text, word| format!("{text} {word}"));
        self.set_filter(&text);
        self.show(View::Calls);
    }

    fn back(&mut self) {
        match self.view {
            _ if self.details.has_focus => (self.details.has_focus, self.details.is_zoomed) = (false, false),
            View::Catalog => self.catalog.search(""),
            _ if !self.filter_text.is_empty() => _ = self.set_filter(""),
            _ => {}
        }
    }

    fn fold(&mut self, is_folded: bool) {
        match &mut self.details.pane {
            Pane::Document(document) if self.details.has_focus => document.set_folded(is_folded),
            _ if self.view == View::Calls => self.calls.set_unfolded(&self.library.timeline, !is_folded),
            _ => {}
        }
    }

    fn turn_tab(&mut self, is_forward: bool) {
        let count = if self.view == View::Catalog { 2 } else { Tab::ALL.len() };
        let at = Tab::ALL.iter().position(|(tab, _)| *tab == self.details.tab).unwrap_or(0);
        self.details.tab = Tab::ALL[(at + if is_forward { 1 } else { count - 1 }) % count].0;
    }

    /// The value under the cursor, or else the selected call or ware as JSON.
    fn selection(&self) -> Option<String> {
        match (&self.details.pane, self.selected().map(|spot| self.get(spot))) {
            (Pane::Document(document), _) => Some(document.selection()),
            (Pane::Frames(rows), Some((session, _))) => session.wire_text(*rows.get(self.details.cursor.at)?).ok(),
            (_, Some((session, call))) => serde_json::to_string(&Report::new(session, call).ok()?).ok(),
            (_, None) if self.view == View::Stats => Some(self.stats.selected()?.json().to_string()),
            (_, None) => Some(self.catalog.selected()?.1?.definition().to_string()),
        }
    }

    pub fn copy(&mut self, text: String) {
        let bytes = size(text.len() as u64);
        if text.len() > MAX_COPY_BYTES {
            return self
                .say(format!("{bytes} is over the clipboard's limit of 1 MiB; use `indoubt show --json`."), Tone::Bad);
        }
        self.say(format!("Copied {bytes}."), Tone::Plain);
        self.effects.push(Effect::Copy(text));
    }

    pub fn choose(&mut self, choice: Choice) {
        match choice {
            Choice::Command(command) => self.perform(command),
            Choice::Steer(command, target) => self.steer(command, target),
            Choice::Conversation(thread) => {
                self.show(View::Agent);
                self.talks.choose(thread);
            }
            Choice::Rival(one, other) => self.compare(one, other),
            Choice::Theme(name) => match Theme::load(&name, &self.source.home.themes(), self.depth) {
                Ok(theme) => (self.theme, self.theme_name) = (theme, name),
                Err(error) => self.overlays.push(Overlay::notice("That theme has a mistake", error.to_string())),
            },
            Choice::Session(path) => match self.library.open(&path) {
                Ok(number) => {
                    if self.is_past() {
                        self.travel(Travel::End);
                    }
                    if self.view != View::Wire {
                        self.show(View::Calls);
                    }
                    self.set_filter(&format!("session:{}", self.library.timeline.sessions[number].id()));
                    self.wire = WireList::new(number, &self.calls.filter);
                }
                Err(error) => self.overlays.push(Overlay::notice("That session cannot be read", error.to_string())),
            },
        }
    }

    fn quit(&mut self) {
        let quit = Answer { keys: &["y", "q", "ctrl-c"], label: "quit", is_dangerous: true, effect: Effect::Quit };
        match self.in_flight().count() {
            0 => self.effects.push(Effect::Quit),
            count => self.overlays.push(Overlay::Dialog(Dialog {
                title: format!("Quit with {} in flight?", plural(count, "call")),
                text: self.cost_of_quitting(),
                answers: vec![quit],
            })),
        }
    }
}
