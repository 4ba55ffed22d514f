//! Requests the Catalog's lists of tools, resources and prompts from the worker, and applies its replies.

use super::CatalogView;
use crate::config::{Origin, Peer};
use crate::runtime::CacheUse;
use crate::session::Health;
use crate::tui::feedback::Feedback;
use crate::tui::worker::request::Request;
use crate::tui::worker::resources::ResourceRequest;

impl CatalogView {
    /// Lists the tools of the user's own peers. A project's peers start only when they are chosen.
    pub fn list_own_peers(&mut self, feedback: &mut Feedback) {
        let waiting = self.peers.iter().filter(|peer_entry| !peer_entry.was_requested);
        let is_own = |peer: &Peer| matches!(peer.origin, Origin::User(_)) && !peer.is_only_rules();
        let own: Vec<Peer> = waiting.filter_map(|peer_entry| peer_entry.peer.clone()).filter(is_own).collect();
        for peer in own {
            self.list_tools(peer, CacheUse::Allow, feedback);
        }
    }

    pub fn list_tools(&mut self, peer: Peer, cache: CacheUse, feedback: &mut Feedback) {
        self.add(peer.clone());
        let peer_entry = self.peer_entry(&peer.name);
        peer_entry.was_requested = true;
        peer_entry.error = None;
        feedback.request(Request::Tools { peer: Box::new(peer), cache });
    }

    /// `dropped` has the name of each tool that cannot be called, with the reason.
    pub fn finish_listing_tools(&mut self, peer: &str, dropped: anyhow::Result<Vec<(String, String)>>) {
        let peer_entry = self.peer_entry(peer);
        // A server that fails to list tools may still have resources.
        peer_entry.listing.is_due = true;
        peer_entry.error = dropped.as_ref().err().map(ToString::to_string);
        peer_entry.dropped = dropped.unwrap_or_default();
    }

    /// Requests the outdated lists of resources and prompts, from the servers that this process has connected to.
    pub fn request_due_lists(&mut self, feedback: &mut Feedback) {
        for peer_entry in &mut self.peers {
            let is_up = peer_entry.health == Some(Health::Up) && peer_entry.info.has_handshake();
            if !is_up || !peer_entry.listing.is_due || peer_entry.listing.in_flight {
                continue;
            }
            let Some(peer) = peer_entry.peer.clone() else { continue };
            let kinds = peer_entry.info.kinds();
            peer_entry.listing.is_due = false;
            peer_entry.listing.in_flight = !kinds.is_empty();
            if !kinds.is_empty() {
                feedback.request(Request::Resource(Box::new(peer), ResourceRequest::List(kinds)));
            }
        }
    }

    pub fn finish_listing_resources(&mut self, peer: &str, problem: Option<String>) {
        let listing = &mut self.peer_entry(peer).listing;
        listing.in_flight = false;
        // A failed list is not requested again at each change, or a server that crashes on it would restart forever.
        listing.is_due = listing.is_due && problem.is_none();
        listing.error = problem;
    }
}
