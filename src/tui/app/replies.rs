//! Routes each reply from the worker, or from another thread, to the part that waits for it.

use super::App;
use crate::runtime::{Action, ActionReply};
use crate::session::{CallLocator, Severity};
use crate::tui::actions::{harness, login, lookup, recordings};
use crate::tui::keymap::Travel;
use crate::tui::notifications::outcomes::PendingOutcome;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::report::Report;
use crate::tui::sessions::ConversationRef;
use crate::tui::worker::lookup::LookupRequest;
use crate::tui::worker::reply::Reply;

impl App<'_> {
    pub fn handle_reply(&mut self, reply: Reply) {
        let App { shared, panes, feedback, typing, elicitations, completion, .. } = self;
        match reply {
            Reply::OwnedSessions(paths) => {
                for path in &paths {
                    shared.sessions.discover(path);
                }
                shared.sessions.owned = paths;
            }
            Reply::Started(locator) => {
                shared.sessions.discover(&locator.path);
                panes.select_when_read = Some(locator);
            }
            Reply::Acted { locator, attempts, action, message } => {
                self.handle_acted(locator, attempts, &action, message);
            }
            Reply::Lookup(call, reply) => lookup::handle_reply(call, reply, shared, feedback),
            Reply::ToolsListed { peer, dropped } => panes.views.catalog.finish_listing_tools(&peer, dropped),
            Reply::ResourcesListed { peer, problem } => panes.views.catalog.finish_listing_resources(&peer, problem),
            Reply::Completed { entry, start, values } => completion.finish(&entry, &start, &values, feedback),
            Reply::WatchEnded(watch, problem) => {
                shared.watches.remove(&watch);
                feedback.open_notice("It is not watched", problem);
            }
            Reply::Login(event) => login::handle_event(event, shared, &mut panes.views.catalog, typing, feedback),
            Reply::Sampled(question_ref, result) => {
                elicitations.finish_sampling(question_ref, result, shared, typing, feedback);
            }
            Reply::Narration(text) => {
                if let Some(demo) = &mut shared.demo {
                    demo.narration = text;
                }
            }
            Reply::DemoFinished => {
                if let Some(demo) = &mut shared.demo {
                    demo.is_finished = true;
                }
                let first = panes.views.attention.unfiltered.rows.first().map(|row| shared.get(row.call_ref));
                panes.select_when_read = first.map(|(session, call)| session.locator(call));
            }
            Reply::Report { title, lines } => {
                feedback.toast = None;
                feedback.open(Overlay::Report(Report::new(title, lines)));
            }
            Reply::Toast(text, severity) => feedback.show_toast(text, severity),
            Reply::ConversationStarted(locator) => {
                if let Ok(session) = shared.sessions.open(&locator.path) {
                    panes.views.agent.choose_loop(ConversationRef { session, id: locator.call });
                }
            }
            Reply::ProbePlanned { number, text } => feedback.open_dialog(harness::confirm_probe(number, text)),
            Reply::PrunePlanned { age, text } => recordings::confirm_pruning(age, text, feedback),
            Reply::Pruned { removed, text } => {
                if shared.is_past() && !removed.is_empty() {
                    self.travel(Travel::End);
                }
                recordings::finish_pruning(&removed, text, &mut self.shared.sessions, &mut self.feedback);
            }
            Reply::Finished => {}
            Reply::Failed(text) => feedback.open_notice("That did not work", text),
        }
    }

    fn handle_acted(&mut self, locator: CallLocator, attempts: usize, action: &Action, message: ActionReply) {
        let App { shared, feedback, outcomes, .. } = self;
        shared.sessions.discover(&locator.path);
        match action {
            Action::Order { goal, .. } if message.summary.is_empty() => {
                outcomes.add(PendingOutcome { locator, attempts, goal: Some(*goal) });
            }
            Action::Cancel | Action::CancelTasks { .. } => {
                feedback.show_toast(message.summary, Severity::Plain);
                outcomes.add(PendingOutcome { locator, attempts, goal: None });
            }
            _ if message.rule_advice.is_some() => {
                lookup::request(locator, LookupRequest::Offer, feedback);
            }
            _ => feedback.show_toast(message.summary, Severity::Plain),
        }
    }
}
