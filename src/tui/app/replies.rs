//! Applies what the worker and the other threads report.

use super::{App, PendingOutcome};
use crate::engine::Time;
use crate::runtime::Action;
use crate::session::{CallLocator, Listing, Severity, format_local_time};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::sessions::ConversationRef;
use crate::tui::worker::reply::{ListPurpose, Reply};
use crate::util::text::{plural, size};

impl App<'_> {
    pub fn handle_reply(&mut self, reply: Reply) {
        match reply {
            Reply::OwnedSessions(paths) => {
                for path in &paths {
                    self.shared.sessions.discover(path);
                }
                self.shared.sessions.owned = paths;
            }
            Reply::Started(locator) => {
                self.shared.sessions.discover(&locator.path);
                self.select_when_read = Some(locator);
            }
            Reply::Acted { locator, attempts, action, message } => {
                self.shared.sessions.discover(&locator.path);
                match action {
                    Action::Order { goal, .. } if message.is_empty() => {
                        self.pending_outcomes.push(PendingOutcome { locator, attempts, goal: Some(goal) });
                    }
                    Action::Cancel | Action::CancelTasks { .. } => {
                        self.show_toast(message, Severity::Plain);
                        self.pending_outcomes.push(PendingOutcome { locator, attempts, goal: None });
                    }
                    _ => self.show_action_message(&locator, message),
                }
            }
            Reply::ToolsListed { peer, dropped } => {
                let peer_entry = self.views.catalog.peer_entry(&peer);
                // A server that fails to list tools may still have resources.
                peer_entry.listing.is_due = true;
                peer_entry.error = dropped.as_ref().err().cloned();
                peer_entry.dropped = dropped.unwrap_or_default();
            }
            Reply::ResourcesListed { peer, problem } => {
                let listing = &mut self.views.catalog.peer_entry(&peer).listing;
                // A failed list is not requested again at each change, or a server that crashes on it would restart forever.
                listing.in_flight = false;
                listing.is_due = listing.is_due && problem.is_none();
                listing.error = problem;
            }
            Reply::Completed { entry, start, values } => self.handle_completion(&entry, &start, values),
            Reply::WatchEnded(watch, problem) => {
                self.shared.watches.remove(&watch);
                self.overlays.push(Overlay::notice("It is not watched", problem));
            }
            Reply::Login(event) => self.handle_login_event(event),
            Reply::Sampled(question_ref, result) => self.handle_sampled(question_ref, result),
            Reply::Narration(text) => {
                if let Some(demo) = &mut self.shared.demo {
                    demo.narration = text;
                }
            }
            Reply::DemoFinished => {
                if let Some(demo) = &mut self.shared.demo {
                    demo.is_finished = true;
                }
                let first = self.views.attention.unfiltered.rows.first().map(|row| self.get(row.call_ref));
                self.select_when_read = first.map(|(session, call)| session.locator(call));
            }
            Reply::Report(report) => {
                self.toast = None;
                self.overlays.push(Overlay::Report(report));
            }
            Reply::Toast(text, severity) => self.show_toast(text, severity),
            Reply::ConversationStarted(locator) => {
                if let Ok(session) = self.shared.sessions.open(&locator.path) {
                    self.views.agent.choose(ConversationRef { session, id: locator.call });
                }
            }
            Reply::ProbePlanned { number, text } => self.confirm_probe(number, text),
            Reply::PrunePlanned { age, text } => self.confirm_pruning(age, text),
            Reply::Pruned { removed, text } => self.handle_pruned(&removed, text),
            Reply::Finished => {}
            Reply::Failed(text) => self.overlays.push(Overlay::notice("That did not work", text)),
        }
    }

    /// A message of several lines does not fit in a toast. Only the one that suggests a verify rule is that long.
    fn show_action_message(&mut self, locator: &CallLocator, message: String) {
        if message.contains('\n') {
            self.offer_rule(self.shared.sessions.locate(locator), message);
        } else {
            self.show_toast(message, Severity::Plain);
        }
    }

    pub fn handle_sessions_listed(&mut self, listings: Vec<Listing>, purpose: ListPurpose) {
        for listing in &listings {
            if self.shared.is_live && (listing.summary.live || listing.summary.attention > 0) {
                self.shared.sessions.discover(&listing.path);
            }
        }
        let orphans: usize =
            listings.iter().filter(|listing| !listing.summary.live).map(|listing| listing.summary.orphans).sum();
        if purpose == ListPurpose::Picker {
            self.pick_session(listings);
        } else if orphans > 0 && self.overlays.is_empty() {
            let orphans = plural(orphans, "orphan");
            self.show_toast(format!("Press 2: {orphans} from earlier may still be running."), Severity::Doubt);
        }
    }

    fn pick_session(&mut self, listings: Vec<Listing>) {
        if listings.is_empty() {
            self.show_toast("There are no sessions yet.", Severity::Plain);
            return;
        }
        let width = listings.iter().map(|listing| listing.summary.calls.to_string().len()).max().unwrap_or(0);
        let entry = |Listing { summary, path, bytes, .. }: Listing| {
            let started = format_local_time(Time(summary.started.as_microsecond()), "%F %T");
            let calls = summary.calls;
            let noun = if calls == 1 { "call " } else { "calls" };
            let label = format!("{started}  {calls:>width$} {noun} {:>8}  {}", size(bytes), summary.peers.join(" "));
            (label, summary.status(), Choice::Session(path))
        };
        self.overlays.push(Overlay::Picker(Picker::new("Sessions", listings.into_iter().rev().map(entry))));
    }
}
