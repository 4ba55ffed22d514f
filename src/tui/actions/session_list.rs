//! Uses the list of stored sessions, at startup and for the session picker.

use crate::engine::Time;
use crate::session::{Listing, Severity, format_local_time};
use crate::tui::feedback::Feedback;
use crate::tui::overlays::picker::{Choice, Picker};
use crate::tui::shared::Shared;
use crate::tui::worker::reply::ListPurpose;
use crate::util::text::{plural, size};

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
        pick(listings, feedback);
    } else if orphans > 0 && feedback.overlays.is_empty() {
        let orphans = plural(orphans, "orphan");
        feedback.show_toast(format!("Press 2: {orphans} from earlier may still be running."), Severity::Doubt);
    }
}

fn pick(listings: Vec<Listing>, feedback: &mut Feedback) {
    if listings.is_empty() {
        feedback.show_toast("There are no sessions yet.", Severity::Plain);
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
    feedback.open_picker(Picker::new("Sessions", listings.into_iter().rev().map(entry)));
}
