//! Asks a server to complete the focused field of a prompt's or a template's form.

use anyhow::Result;

use crate::protocol::mcp::resources::Entry;
use crate::tui::feedback::Feedback;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::Purpose;
use crate::tui::worker::reply::PartialArgument;
use crate::tui::worker::request::Request;
use crate::tui::worker::resources::ResourceRequest;

#[derive(Default)]
pub struct Completion {
    /// Only one request is in flight at a time.
    is_in_flight: bool,
}

impl Completion {
    /// Requests suggestions for the focused field, if those that it has are out of date.
    pub fn request(&mut self, feedback: &mut Feedback) {
        if self.is_in_flight {
            return;
        }
        let Some(Overlay::Form(form)) = feedback.overlays.last() else { return };
        let Some(start) = form.needs_completion() else { return };
        if let Purpose::Fetch { peer, entry } = &form.purpose {
            let request = Request::Resource(peer.clone(), ResourceRequest::Complete(entry.clone(), start));
            self.is_in_flight = true;
            feedback.request(request);
        }
    }

    pub fn finish(
        &mut self,
        completed: &Entry,
        start: &PartialArgument,
        values: &Result<Vec<String>>,
        feedback: &mut Feedback,
    ) {
        self.is_in_flight = false;
        for overlay in &mut feedback.overlays {
            if let Overlay::Form(form) = overlay
                && matches!(&form.purpose, Purpose::Fetch { entry, .. } if entry == completed)
            {
                form.suggest(start, values);
            }
        }
        self.request(feedback);
    }
}
