//! The two panes of the screen: a view's list, and the details of its selection.

use std::time::Instant;

use anyhow::Result;

use super::details::{Details, Pane};
use super::effect::Effect;
use super::feedback::Feedback;
use super::keymap::{Command, Motion, ViewId};
use super::overlays::Overlay;
use super::shared::Shared;
use super::summaries::Summaries;
use super::topic::Tab;
use super::typing::REACTION_TIME;
use super::view::{Change, Outcome, PreviousSelection, View};
use super::views::Views;
use super::views::agent::has_turn;
use super::views::call_list::CallList;
use super::widgets::cursor::Step;
use super::widgets::document::Document;
use super::worker::agent_watcher::AgentRequest;
use crate::session::{CallLocator, CallRef, LinkedRequest, Report, Severity, wire_text};

#[derive(Default)]
pub struct Panes {
    pub views: Views,
    /// The view that is on screen.
    pub view: ViewId,
    pub details: Details,
    pub summaries: Summaries,
    /// When the selection moved by itself, for as long as a key may still be meant for the previous call.
    pub selection_moved_at: Option<Instant>,
    /// A call to select as soon as it has been read.
    pub select_when_read: Option<CallLocator>,
    /// The call that a jump in time led to, which is selected once the lists have caught up.
    select_after_seek: Option<CallRef>,
    /// The view from which the operator came to the Agent view.
    view_before_agent: ViewId,
}

/// What is on screen.
impl Panes {
    pub fn current_view(&self) -> &dyn View {
        self.views.get(self.view)
    }

    /// The list of calls that is on screen, or else that of the Calls view.
    pub fn call_list(&self) -> &CallList {
        if self.view == ViewId::Attention { &self.views.attention.list } else { &self.views.calls.list }
    }

    pub fn call_list_mut(&mut self) -> &mut CallList {
        if self.view == ViewId::Attention { &mut self.views.attention.list } else { &mut self.views.calls.list }
    }

    /// The call that an action would apply to.
    pub fn selected(&self, shared: &Shared<'_>) -> Option<CallRef> {
        self.current_view().selected_call(shared.timeline())
    }

    /// The value under the cursor, or else the selected call or item as JSON.
    pub fn selection_text(&self, shared: &Shared<'_>) -> Option<String> {
        match (&self.details.pane, self.selected(shared).map(|call_ref| shared.get(call_ref))) {
            (Pane::Document(document), _) => Some(document.selection()),
            (Pane::Frames(rows), Some((session, _))) => wire_text(session, *rows.get(self.details.cursor.at)?).ok(),
            (_, Some(_)) => {
                serde_json::to_string(&Report::in_timeline(shared.timeline(), self.selected(shared)?).ok()?).ok()
            }
            (_, None) => self.current_view().selected_json(),
        }
    }

    /// The call that the selected one may have resent, or else the first that may have resent it.
    pub fn linked_call(&self, shared: &Shared<'_>) -> Option<CallRef> {
        match shared.timeline().links(self.selected(shared)?).next()?.other {
            LinkedRequest::Call(call_ref) => Some(call_ref),
            LinkedRequest::Refused(..) => None,
        }
    }

    fn previous_selection(&self, shared: &Shared<'_>) -> PreviousSelection {
        let timeline = shared.timeline();
        let call = self.selected(shared);
        let session = match (call, timeline.latest_record()) {
            (Some(call_ref), _) => call_ref.session as usize,
            (None, Some(record)) if shared.has_timeline() => record.session,
            (None, _) => timeline.sessions.len().saturating_sub(1),
        };
        PreviousSelection {
            call,
            is_latest: call == self.views.calls.list.rows.last().map(|row| row.call_ref),
            session,
        }
    }
}

/// Navigation.
impl Panes {
    pub fn show(&mut self, view: ViewId, shared: &Shared<'_>, feedback: &mut Feedback) {
        if view != self.view {
            let from = self.previous_selection(shared);
            if view == ViewId::Agent {
                self.view_before_agent = self.view;
                self.views.agent.enter(from, shared.timeline());
            }
            self.views.get_mut(view).enter(from, shared);
        }
        if self.views.get(view).tabs() != self.current_view().tabs() {
            self.details.tab = Tab::Story;
        }
        self.view = view;
        self.details.leave();
        if view == ViewId::Catalog && shared.is_live && !shared.is_past() {
            self.views.catalog.list_own_peers(feedback);
        }
        if view == ViewId::Sessions {
            feedback.effects.push(Effect::Agents(AgentRequest::List));
        }
    }

    pub fn go_to_linked_call(&mut self, shared: &mut Shared<'_>, feedback: &mut Feedback) {
        let Some(call_ref) = self.linked_call(shared) else {
            feedback.show_toast("No other call is linked to this one.", Severity::Plain);
            return;
        };
        self.show_in_calls(call_ref, shared, feedback);
    }

    /// Goes from the selected call to the turn that asked for it, or from a conversation back to the list.
    pub fn go_between_call_and_turn(&mut self, shared: &mut Shared<'_>, feedback: &mut Feedback) {
        let selected = self.selected(shared);
        if self.view == ViewId::Agent {
            let list = self.view_before_agent;
            let attention = &mut self.views.attention.list;
            match selected {
                Some(call_ref) if list != ViewId::Attention || !attention.select(shared.timeline(), call_ref) => {
                    self.show_in_calls(call_ref, shared, feedback);
                }
                _ => self.show(list, shared, feedback),
            }
            return;
        }
        let Some(call_ref) = selected.filter(|call_ref| has_turn(*call_ref, shared.timeline())) else {
            feedback.show_toast("No open conversation asked for this call.", Severity::Plain);
            return;
        };
        self.show(ViewId::Agent, shared, feedback);
        self.views.agent.reveal(call_ref, shared.timeline());
    }

    fn show_in_calls(&mut self, call_ref: CallRef, shared: &mut Shared<'_>, feedback: &mut Feedback) {
        let (session, call) = shared.get(call_ref);
        self.select_when_read = Some(session.locator(call));
        if !shared.filter.matches(session, call) {
            self.clear_filter(shared);
        }
        if self.view != ViewId::Calls {
            self.show(ViewId::Calls, shared, feedback);
        }
    }

    /// Offers a command to the view on screen, unless the details pane takes it.
    pub fn offer(&mut self, command: Command, shared: &Shared<'_>) -> Outcome {
        if self.details.takes(command) {
            Outcome::Ignored
        } else {
            self.views.get_mut(self.view).handle(command, shared)
        }
    }

    /// Applies a filter to every list of calls.
    pub fn set_filter(&mut self, text: &str, shared: &mut Shared<'_>) -> Result<()> {
        shared.set_filter(text)?;
        self.views.broadcast(Change::Filter, shared);
        Ok(())
    }

    /// Applies a filter that indoubt wrote. If the text does not parse, the current filter stays.
    pub fn replace_filter(&mut self, text: &str, shared: &mut Shared<'_>) {
        _ = self.set_filter(text, shared);
    }

    pub fn clear_filter(&mut self, shared: &mut Shared<'_>) {
        if !shared.filter_text.is_empty() {
            self.replace_filter("", shared);
        }
    }

    /// Moves the cursor of the pane that has the focus.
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

    pub fn click_in_list(&mut self, row: usize) -> Outcome {
        self.details.has_focus = false;
        self.selection_moved_at = None;
        self.views.get_mut(self.view).click(row)
    }

    /// A second click on a row opens it.
    pub fn click_in_details(&mut self, row: usize, shared: &Shared<'_>, feedback: &mut Feedback) {
        let cursor = match &mut self.details.pane {
            Pane::Document(document) => &mut document.cursor,
            _ => &mut self.details.cursor,
        };
        let is_again = std::mem::replace(&mut cursor.at, row) == row;
        if std::mem::replace(&mut self.details.has_focus, true) && is_again {
            self.open(shared, feedback);
        }
    }

    /// Gives the focus to the details pane, or opens the row under its cursor if it has the focus already.
    pub fn open(&mut self, shared: &Shared<'_>, feedback: &mut Feedback) {
        if !self.details.has_focus {
            self.details.has_focus = !matches!(self.details.pane, Pane::Empty);
            self.views.get_mut(self.view).pin_selection();
            self.call_list_mut().stop_following();
            return;
        }
        let opened = match &mut self.details.pane {
            Pane::Document(document) => document.open().map(|document| ("String", document)),
            Pane::Frames(_) => self.selection_text(shared).map(|text| ("Record", Document::new(text))),
            Pane::Prose(_) | Pane::Task(_) | Pane::Empty => None,
        };
        if let Some((title, document)) = opened {
            feedback.open(Overlay::Viewer { title: title.into(), document });
        }
    }

    /// Whether the conversation on screen was opened from the Sessions view.
    pub fn is_in_listed_session(&self) -> bool {
        self.view == ViewId::Agent && self.view_before_agent == ViewId::Sessions
    }

    pub fn back(&mut self, shared: &mut Shared<'_>, feedback: &mut Feedback) {
        if self.details.has_focus {
            self.details.leave();
        } else if self.is_in_listed_session() {
            self.show(ViewId::Sessions, shared, feedback);
        } else {
            self.clear_filter(shared);
        }
    }

    pub fn switch_tab(&mut self, step: Step) {
        let at = Tab::ALL.iter().position(|(tab, _)| *tab == self.details.tab).unwrap_or(0);
        self.details.tab = Tab::ALL[step.wrapping(at, self.current_view().tabs().len())].0;
    }
}

/// Keeping up with the recordings.
impl Panes {
    /// Whether there is filtering, summing or reading of a payload left to do.
    pub fn is_busy(&self, shared: &Shared<'_>) -> bool {
        ViewId::ALL.into_iter().any(|id| self.views.get(id).has_background_work())
            || self.current_view().is_busy(shared.timeline())
            || self.details.due.is_some()
    }

    /// Makes the details pane show the selection.
    pub fn load_details(&mut self, shared: &Shared<'_>) {
        self.details.load(self.views.get(self.view), shared.timeline());
    }

    /// Reads a large payload once the selection has stayed on it. Returns whether it did.
    pub fn load_details_if_due(&mut self, shared: &Shared<'_>) -> bool {
        self.details.due.is_some() && self.details.load_if_due(self.views.get(self.view), shared.timeline())
    }

    /// Merges new calls into the timeline and notifies the views. Returns the first position that changed.
    pub fn merge_calls(&mut self, shared: &mut Shared<'_>) -> Option<usize> {
        let timeline = &mut shared.sessions.timeline;
        let from = timeline.merge().map(|from| timeline.position(timeline.root(timeline.full_order()[from])));
        self.views.broadcast(Change::Calls { from }, shared);
        from
    }

    /// Moves every list to the latest event after a jump in time, or to the `selected` call.
    pub fn follow_seek(&mut self, selected: Option<CallRef>, shared: &mut Shared<'_>) {
        self.select_after_seek = selected;
        self.views.broadcast(Change::Seek, shared);
        self.follow_time(shared);
    }

    /// Makes every view show the state at the timeline's current moment.
    pub fn follow_time(&mut self, shared: &mut Shared<'_>) {
        let from = self.merge_calls(shared);
        self.views.broadcast(Change::Time { from }, shared);
    }

    /// Does what the view on screen needs before it advances, and may not do itself.
    pub fn prepare_view(&mut self, shared: &mut Shared<'_>, feedback: &mut Feedback) {
        match self.view {
            ViewId::Agent => self.views.agent.fill(shared.timeline()),
            ViewId::Sessions => self.views.sessions.request_search(shared, feedback),
            _ => {}
        }
        // Time travel in a transcript steps through that session alone.
        if !shared.is_past() {
            shared.focus_timeline(self.views.agent.transcript_session().filter(|_| self.view == ViewId::Agent));
        }
    }

    /// Updates the views until `deadline`, starting with the view on screen. Returns whether any has changed.
    pub fn advance(&mut self, shared: &Shared<'_>, deadline: Instant) -> bool {
        let mut has_changed = self.views.get_mut(self.view).advance(shared, deadline);
        for id in ViewId::ALL {
            if id != self.view {
                has_changed |= self.views.get_mut(id).advance_in_background(shared, deadline);
            }
        }
        let timeline = shared.timeline();
        if let Some(call_ref) = self.select_when_read.as_ref().and_then(|locator| shared.sessions.locate(locator)) {
            self.views.calls.list.unfold_ancestors(timeline, call_ref);
            if self.views.calls.list.select(timeline, call_ref) {
                self.select_when_read = None;
                has_changed = true;
            }
        }
        let are_lists_ready = !self.views.calls.list.is_busy() && !self.views.attention.list.is_busy();
        if are_lists_ready && let Some(call_ref) = self.select_after_seek.take() {
            for list in [&mut self.views.calls.list, &mut self.views.attention.list] {
                has_changed |= list.select(timeline, call_ref) || list.select(timeline, timeline.root(call_ref));
            }
        }
        has_changed
    }

    /// Records whether an update, which no key caused, has moved the selection away from `previous`.
    pub fn track_selection(&mut self, previous: Option<CallRef>, shared: &Shared<'_>, feedback: &Feedback) {
        // The palette covers the list, so a move behind it goes unseen for as long as it is open.
        let is_covered = matches!(feedback.overlays.last(), Some(Overlay::Picker(_)));
        self.selection_moved_at.take_if(|since| since.elapsed() >= REACTION_TIME && !is_covered);
        if self.selected(shared) != previous {
            self.selection_moved_at = Some(Instant::now());
        }
    }
}
