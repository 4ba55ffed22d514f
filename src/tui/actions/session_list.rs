//! Uses the list of stored sessions, at startup and for the session picker.

use std::cmp::Reverse;

use crate::engine::Time;
use crate::session::agent_sessions::AgentListing;
use crate::session::{AgentSummary, Listing, Severity, format_local_time};
use crate::tui::agent_list::{AgentList, project_name};
use crate::tui::feedback::Feedback;
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::shared::Shared;
use crate::tui::worker::reply::ListPurpose;
use crate::util::text::{excerpt, plural, size};

/// Opens the sessions that are live or need attention, and then shows the picker or a reminder of orphans.
pub fn apply(listings: Vec<Listing>, purpose: ListPurpose, shared: &mut Shared<'_>, feedback: &mut Feedback) {
    for listing in &listings {
        if shared.is_live && (listing.summary.live || listing.summary.attention > 0) {
            shared.sessions.discover(&listing.path);
        }
    }
    let orphans: usize =
        listings.iter().filter(|listing| !listing.summary.live).map(|listing| listing.summary.orphans).sum();
    if purpose == ListPurpose::Picker {
        pick(listings, &shared.agents, feedback);
    } else if orphans > 0 && feedback.overlays.is_empty() {
        let orphans = plural(orphans, "orphan");
        feedback.show_toast(format!("Press 2: {orphans} from earlier may still be running."), Severity::Doubt);
    }
}

fn pick(listings: Vec<Listing>, agents: &AgentList, feedback: &mut Feedback) {
    if listings.is_empty() && agents.listings().is_empty() {
        feedback.show_toast("There are no sessions yet.", Severity::Plain);
        return;
    }
    let width = listings.iter().map(|listing| listing.summary.calls.to_string().len()).max().unwrap_or(0);
    let title = format!("Sessions, {} recorded", size(listings.iter().map(|listing| listing.bytes).sum()));
    let entry = |Listing { summary, path, bytes, .. }: Listing| {
        let started = format_local_time(Time(summary.started.as_microsecond()), "%F %T");
        let calls = summary.calls;
        let noun = if calls == 1 { "call " } else { "calls" };
        let label = format!("{started}  {calls:>width$} {noun} {:>8}  {}", size(bytes), summary.peers.join(" "));
        (summary.started, (label, summary.status(), Choice::Session(path)))
    };
    let agent_entry = |listing: &AgentListing| {
        let AgentListing { found, heading, .. } = listing;
        let started = heading.started.unwrap_or(found.modified);
        let time = format_local_time(Time(started.as_microsecond()), "%F %T");
        let label =
            format!("{time}  {} {}  {}", found.agent, project_name(&heading.directory), excerpt(&heading.first_prompt));
        let status = agents.summary(listing).and_then(Result::ok).map(AgentSummary::status).unwrap_or_default();
        (started, (label, status, Choice::AgentSession(found.path.clone())))
    };
    let mut entries: Vec<_> =
        listings.into_iter().rev().map(entry).chain(agents.listings().iter().map(agent_entry)).collect();
    entries.sort_by_key(|(started, _)| Reverse(*started));
    feedback.open_picker(Picker::new(title, entries.into_iter().map(|(_, entry)| entry)));
}
