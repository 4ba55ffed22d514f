//! Applies what the worker and the other threads report.

use super::App;
use super::notifications::PendingOutcome;
use crate::runtime::Action;
use crate::session::{Listing, Severity};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::views::agent::ConversationRef;
use crate::tui::worker::reply::Reply;

impl App<'_> {
    pub fn handle_reply(&mut self, reply: Reply) {
        match reply {
            Reply::OwnedSessions(paths) => {
                paths.iter().for_each(|path| self.shared.sessions.discover(path));
                self.owned_sessions = paths;
            }
            Reply::Started(handle) => {
                self.shared.sessions.discover(&handle.path);
                self.select_when_read = Some(handle);
            }
            Reply::Acted { handle, attempts, action, told } => {
                self.shared.sessions.discover(&handle.path);
                match action {
                    Action::Order { goal, .. } if told.is_empty() => {
                        self.pending_outcomes.push(PendingOutcome { handle, attempts, goal: Some(goal) })
                    }
                    Action::Cancel | Action::CancelTasks { .. } => {
                        self.show_toast(told, Severity::Plain);
                        self.pending_outcomes.push(PendingOutcome { handle, attempts, goal: None })
                    }
                    _ if told.contains('\n') => self.offer_rule(self.shared.sessions.locate(&handle), told),
                    _ => self.show_toast(told, Severity::Plain),
                }
            }
            Reply::ToolsListed { peer, dropped } => {
                let shelf = self.views.catalog.peer_entry(&peer);
                // A server that fails to list tools may still have resources.
                (shelf.listing.is_due, shelf.error) = (true, dropped.as_ref().err().cloned());
                shelf.dropped = dropped.unwrap_or_default();
            }
            Reply::ResourcesListed { peer, trouble } => {
                let listing = &mut self.views.catalog.peer_entry(&peer).listing;
                // Were a list that fails asked for at each change, a server that it crashes would never rest.
                (listing.in_flight, listing.is_due) = (false, listing.is_due && trouble.is_none());
                listing.error = trouble;
            }
            Reply::Completed { entry, start, values } => self.handle_completion(&entry, &start, values),
            Reply::WatchEnded(watch, problem) => {
                self.shared.watches.remove(&watch);
                self.overlays.push(Overlay::notice("It is not watched", problem));
            }
            Reply::Login(news) => self.handle_login_event(news),
            Reply::Sampled(asked, result) => self.handle_sampled(asked, result),
            Reply::Narration(text) => self.shared.demo.iter_mut().for_each(|demo| demo.narration = text),
            Reply::DemoFinished => {
                self.shared.demo.iter_mut().for_each(|demo| demo.is_finished = true);
                let first = self.views.attention.unfiltered.rows.first().map(|row| self.get(row.spot));
                self.select_when_read = first.map(|(session, call)| session.locator(call));
            }
            Reply::Report(report) => {
                self.toast = None;
                self.overlays.push(Overlay::Report(report));
            }
            Reply::Toast(text, tone) => self.show_toast(text, tone),
            Reply::ConversationStarted(handle) => {
                let session = self.shared.sessions.open(&handle.path).ok();
                session
                    .into_iter()
                    .for_each(|session| self.views.agent.choose(ConversationRef { session, id: handle.call }));
            }
            Reply::ProbePlanned { number, text } => self.confirm_probe(number, text),
            Reply::PrunePlanned { age, text } => self.confirm_pruning(age, text),
            Reply::Pruned { removed, text } => self.handle_pruned(&removed, text),
            Reply::Finished => {}
            Reply::Failed(text) => self.overlays.push(Overlay::notice("That did not work", text)),
        }
    }

    pub fn handle_sessions_listed(&mut self, listings: Vec<Listing>, is_for_picker: bool) {
        let wanted = listings.iter().filter(|it| self.shared.is_live && (it.summary.live || it.summary.attention > 0));
        wanted.for_each(|listing| self.shared.sessions.discover(&listing.path));
        let orphans: usize = listings.iter().filter(|it| !it.summary.live).map(|it| it.summary.orphans).sum();
        if orphans > 0 && !is_for_picker && self.overlays.is_empty() {
            let orphans = crate::util::text::plural(orphans, "orphan");
            self.show_toast(format!("Press 2: {orphans} from earlier may still be running."), Severity::Doubt);
        }
        if is_for_picker && listings.is_empty() {
            self.show_toast("There are no sessions yet.", Severity::Plain);
        } else if is_for_picker {
            let width = listings.iter().map(|it| it.summary.calls.to_string().len()).max().unwrap_or(0);
            let entry = |Listing { summary, path, bytes, .. }: Listing| {
                let started =
                    crate::session::format_local_time(crate::engine::Time(summary.started.as_microsecond()), "%F %T");
                let (calls, size) = (summary.calls, crate::util::text::size(bytes));
                let noun = if calls == 1 { "call " } else { "calls" };
                let label = format!("{started}  {calls:>width$} {noun} {size:>8}  {}", summary.peers.join(" "));
                (label, summary.status(), Choice::Session(path))
            };
            self.overlays.push(Overlay::Picker(Picker::new("Sessions", listings.into_iter().rev().map(entry))));
        }
    }
}
