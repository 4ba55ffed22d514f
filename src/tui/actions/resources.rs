//! Listing, reading and watching a server's resources, and getting its prompts.

use serde_json::{Value, json};

use crate::config::Peer;
use crate::protocol::mcp::READ;
use crate::protocol::mcp::resources::{self, Entry};
use crate::runtime::{self, FetchRequest};
use crate::session::{CallRef, Health, Severity};
use crate::tui::app::App;
use crate::tui::keymap::ViewId;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::views::catalog::peer::{CatalogItem, PeerEntry};
use crate::tui::worker::reply::{PartialArgument, Watch};
use crate::tui::worker::request::Request;
use crate::tui::worker::resources::ResourceRequest;
use crate::util::json::{self, Object};

/// Whether a read or a prompt is sent again as it was, or after a form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refetch {
    Unchanged,
    Edited,
}

impl App<'_> {
    /// Asks for the lists that are out of date, of the servers that were connected to from here.
    pub fn request_due_lists(&mut self) {
        for at in 0..self.views.catalog.peers.len() {
            let peer_entry = &mut self.views.catalog.peers[at];
            let is_up = peer_entry.health == Some(Health::Up) && peer_entry.info.has_handshake();
            if !is_up || !peer_entry.listing.is_due || peer_entry.listing.in_flight {
                continue;
            }
            let Some(peer) = peer_entry.peer.clone() else { continue };
            let kinds = peer_entry.info.kinds();
            peer_entry.listing.is_due = false;
            peer_entry.listing.in_flight = !kinds.is_empty();
            if !kinds.is_empty() {
                self.request(Request::Resource(Box::new(peer), ResourceRequest::List(kinds)));
            }
        }
    }

    /// A resource is read at once, and anything else has a form.
    pub fn open_entry(&mut self, peer: Peer, entry: Entry, arguments: Object) {
        let title = match entry.kind {
            resources::ListKind::Resources => {
                self.fetch(peer, FetchRequest::Resource(entry.address().into()));
                return;
            }
            resources::ListKind::Templates => format!("Read {} {}", peer.name, entry.address()),
            resources::ListKind::Prompts => format!("Get {} {}", peer.name, entry.address()),
        };
        let schema = entry.schema();
        let completes = self.views.catalog.peer_entry(&peer.name).info.supports_completion();
        let mut form = Form::new(title, Purpose::Fetch { peer: Box::new(peer), entry }, schema, arguments);
        form.has_suggestions = completes;
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    /// Opens a form for any URI, which suggests the links in the selected call's result.
    pub fn read_by_uri(&mut self) {
        let Some(peer) = self.current_peer() else { return };
        let links = if self.selected().is_some() { self.details.files.links.clone() } else { Vec::new() };
        self.open_uri(peer, Object::new(), links);
    }

    fn open_uri(&mut self, peer: Peer, arguments: Object, links: Vec<String>) {
        let uri = json!({"type": "string", "description": "The resource's URI, which its server need not list."});
        let schema = json!({"type": "object", "required": ["uri"], "properties": {"uri": uri}});
        let mut form = Form::new(format!("Read from {}", peer.name), Purpose::Read(Box::new(peer)), schema, arguments);
        form.has_suggestions = !links.is_empty();
        form.fields[0].suggestions = links;
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    pub fn fetch(&mut self, peer: Peer, fetch: FetchRequest) {
        self.request(Request::Fetch(Box::new(peer), fetch));
    }

    /// Sends the form of a template or a prompt. Returns whether the form can close.
    pub fn send_entry(&mut self, peer: &Peer, entry: &Entry, arguments: Object) -> bool {
        let fetch = match entry.kind {
            resources::ListKind::Prompts => Ok(FetchRequest::Prompt(entry.address().into(), arguments)),
            _ => resources::expand(entry.address(), &arguments).map(FetchRequest::Resource),
        };
        match fetch {
            Ok(fetch) => {
                self.fetch(peer.clone(), fetch);
                true
            }
            Err(problem) => {
                self.overlays.push(Overlay::notice("Nothing was sent", problem));
                false
            }
        }
    }

    /// Reads or gets the same again as a new call, at once or by way of a form.
    pub fn refetch(&mut self, call_ref: CallRef, mode: Refetch) {
        let Some(peer) = self.peer_of(call_ref) else { return };
        let (session, call) = self.get(call_ref);
        let name = call.target.name.to_string();
        if &*call.target.method == READ {
            match mode {
                Refetch::Edited => self.open_uri(peer, Object::from_iter([("uri".into(), name.into())]), Vec::new()),
                Refetch::Unchanged => self.fetch(peer, FetchRequest::Resource(name)),
            }
            return;
        }
        let Some(arguments) =
            session.payloads().arguments(call).ok().and_then(|(text, _)| json::parse_object(&text).ok())
        else {
            self.show_toast("Its arguments are not a JSON object that can be sent again.", Severity::Bad);
            return;
        };
        if mode == Refetch::Unchanged {
            self.fetch(peer, FetchRequest::Prompt(name, arguments));
            return;
        }
        let mut listed = self.views.catalog.peer_entry(&peer.name).info.entries.iter();
        let listed =
            listed.find(|entry| entry.kind == resources::ListKind::Prompts && entry.address() == name).cloned();
        let entry = listed.unwrap_or(Entry { kind: resources::ListKind::Prompts, definition: json!({"name": name}) });
        self.open_entry(peer, entry, arguments);
    }

    /// Finds a call's peer in the current config. Returns `None` after showing why there is none.
    pub fn peer_of(&mut self, call_ref: CallRef) -> Option<Peer> {
        let (session, call) = self.get(call_ref);
        let is_own = self.shared.sessions.is_in_own_store(call_ref);
        let found = runtime::resolve_peer(&self.shared.source, session, call, None, is_own);
        // One that was connected to by hand is still known, even if its record had to leave parts out.
        let mut known = self.views.catalog.peers.iter().filter_map(|peer_entry| peer_entry.peer.as_ref());
        let known = known.find(|peer| peer.address().is_ok_and(|address| address.identity == call.target.identity));
        match found.or_else(|error| known.cloned().ok_or(error)) {
            Ok(peer) => return Some(runtime::with_protocol_of(peer, call)),
            Err(error) => self.overlays.push(Overlay::notice("Nothing was sent", error.to_string())),
        }
        None
    }

    /// The peer of the selected call, or the one that is selected in the Catalog.
    pub fn current_peer(&mut self) -> Option<Peer> {
        match self.selected() {
            Some(call_ref) => self.peer_of(call_ref),
            None if self.view == ViewId::Catalog && self.views.catalog.selected().is_some() => self.selected_peer(),
            None => {
                self.show_toast("Select a peer in the Catalog, or one of its calls.", Severity::Plain);
                None
            }
        }
    }

    /// The resource that is selected in the Catalog, or that the selected call read.
    pub fn selected_watch(&self) -> Option<Watch> {
        let (peer, uri) = match (self.selected().map(|call_ref| self.get(call_ref).1), self.views.catalog.selected()) {
            (Some(call), _) if &*call.target.method == READ => (&*call.target.peer, &*call.target.name),
            (None, Some((PeerEntry { name, .. }, Some(CatalogItem::Resource(entry)))))
                if self.view == ViewId::Catalog && entry.kind == resources::ListKind::Resources =>
            {
                (name.as_str(), entry.address())
            }
            _ => return None,
        };
        Some(Watch { peer: peer.into(), uri: uri.into() })
    }

    pub fn toggle_watch(&mut self) {
        let Some(watch) = self.selected_watch() else {
            self.show_toast("Select a resource in the Catalog, or a call that read one.", Severity::Plain);
            return;
        };
        if self.shared.watches.remove(&watch) {
            self.show_toast(format!("No longer watching {}.", watch.uri), Severity::Plain);
            self.request(Request::Unwatch(watch));
            return;
        }
        let Some(peer) = self.current_peer() else { return };
        self.shared.watches.insert(watch.clone());
        self.request(Request::Resource(Box::new(peer), ResourceRequest::Watch(watch)));
    }

    /// Asks the server for completions of the focused field. Only one request is in flight at a time.
    pub fn request_completion(&mut self) {
        if self.is_completing {
            return;
        }
        let Some(Overlay::Form(form)) = self.overlays.last_mut() else { return };
        let Some(start) = form.needs_completion() else { return };
        if let Purpose::Fetch { peer, entry } = &form.purpose {
            let request = Request::Resource(peer.clone(), ResourceRequest::Complete(entry.clone(), start));
            self.is_completing = true;
            self.request(request);
        }
    }

    pub fn handle_completion(&mut self, of: &Entry, start: &PartialArgument, values: Result<Vec<String>, String>) {
        self.is_completing = false;
        for overlay in &mut self.overlays {
            if let Overlay::Form(form) = overlay
                && matches!(&form.purpose, Purpose::Fetch { entry, .. } if entry == of)
            {
                form.suggest(start, values.clone());
            }
        }
        self.request_completion();
    }
}

/// The URI in the form that `read_by_uri` opened.
pub fn typed_uri(arguments: &Object) -> FetchRequest {
    FetchRequest::Resource(arguments.get("uri").and_then(Value::as_str).unwrap_or_default().trim().into())
}
