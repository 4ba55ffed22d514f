//! Listing, reading and watching a server's resources, and getting its prompts.

use serde_json::{Value, json};

use super::app::{App, View};
use super::catalog::{Shelf, Ware};
use super::errands::{Errand, Watch};
use super::form::{Form, Purpose};
use super::overlay::Overlay;
use super::worker::Request;
use crate::config::Peer;
use crate::protocol::mcp::READ;
use crate::protocol::mcp::resources::{self, Entry};
use crate::runtime::{self, Fetch};
use crate::session::{Health, Spot, Tone};
use crate::util::json::{self, Object};

impl App<'_> {
    /// Asks for the lists that are out of date, of the servers that were connected to from here.
    pub fn list_entries(&mut self) {
        for at in 0..self.catalog.shelves.len() {
            let shelf = &mut self.catalog.shelves[at];
            let is_up = shelf.health == Some(Health::Up) && shelf.stock.is_greeted();
            let is_due = |_: &&Peer| is_up && shelf.listing.is_due && !shelf.listing.is_out;
            let Some(peer) = shelf.peer.as_ref().filter(is_due).cloned() else { continue };
            let kinds = shelf.stock.kinds();
            (shelf.listing.is_due, shelf.listing.is_out) = (false, !kinds.is_empty());
            if !kinds.is_empty() {
                self.ask(Request::Errand(Box::new(peer), Errand::List(kinds)));
            }
        }
    }

    /// A resource is read at once, and anything else has a form.
    pub fn open_entry(&mut self, peer: Peer, entry: Entry, arguments: Object) {
        let title = match entry.shelf {
            resources::Shelf::Resources => return self.fetch(peer, Fetch::Resource(entry.address().into())),
            resources::Shelf::Templates => format!("Read {} {}", peer.name, entry.address()),
            resources::Shelf::Prompts => format!("Get {} {}", peer.name, entry.address()),
        };
        let (schema, completes) = (entry.schema(), self.catalog.shelf(&peer.name).stock.completes());
        let mut form = Form::new(title, Purpose::Fetch { peer: Box::new(peer), entry }, schema, arguments);
        form.suggests = completes;
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    /// Opens a form for any URI, which suggests the links in the selected call's result.
    pub fn read_by_uri(&mut self) {
        let Some(peer) = self.peer_in_sight() else { return };
        let links = self.selected().map(|_| self.details.files.links.clone()).unwrap_or_default();
        self.open_uri(peer, Object::new(), links);
    }

    fn open_uri(&mut self, peer: Peer, arguments: Object, links: Vec<String>) {
        let uri = json!({"type": "string", "description": "The resource's URI, which its server need not list."});
        let schema = json!({"type": "object", "required": ["uri"], "properties": {"uri": uri}});
        let mut form = Form::new(format!("Read from {}", peer.name), Purpose::Read(Box::new(peer)), schema, arguments);
        (form.suggests, form.entries[0].suggestions) = (!links.is_empty(), links);
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    pub fn fetch(&mut self, peer: Peer, fetch: Fetch) {
        self.ask(Request::Fetch(Box::new(peer), fetch));
    }

    /// Sends the form of a template or a prompt. Returns whether the form is done with.
    pub fn send_entry(&mut self, peer: &Peer, entry: &Entry, arguments: Object) -> bool {
        let fetch = match entry.shelf {
            resources::Shelf::Prompts => Ok(Fetch::Prompt(entry.address().into(), arguments)),
            _ => resources::expand(entry.address(), &arguments).map(Fetch::Resource),
        };
        let sent = fetch.map(|fetch| self.fetch(peer.clone(), fetch));
        sent.map_err(|problem| self.overlays.push(Overlay::notice("Nothing was sent", problem))).is_ok()
    }

    /// Reads or gets the same again as a new call, at once or by way of a form.
    pub fn refetch(&mut self, spot: Spot, edits: bool) {
        let Some(peer) = self.peer_of(spot) else { return };
        let (session, call) = self.get(spot);
        let name = call.subject.name.to_string();
        if &*call.subject.method == READ {
            return match edits {
                true => self.open_uri(peer, Object::from_iter([("uri".into(), name.into())]), Vec::new()),
                false => self.fetch(peer, Fetch::Resource(name)),
            };
        }
        let Some(arguments) = session.arguments(call).ok().and_then(|(text, _)| json::parse_object(&text).ok()) else {
            return self.say("Its arguments are not a JSON object that can be sent again.", Tone::Bad);
        };
        if !edits {
            return self.fetch(peer, Fetch::Prompt(name, arguments));
        }
        let mut listed = self.catalog.shelf(&peer.name).stock.entries.iter();
        let listed = listed.find(|it| it.shelf == resources::Shelf::Prompts && it.address() == name).cloned();
        let entry = listed.unwrap_or(Entry { shelf: resources::Shelf::Prompts, definition: json!({"name": name}) });
        self.open_entry(peer, entry, arguments);
    }

    /// The peer through which a call can be reached today. If there is none, the operator is told why.
    pub fn peer_of(&mut self, spot: Spot) -> Option<Peer> {
        let ((session, call), is_own) = (self.get(spot), self.is_own(spot));
        let found = runtime::peer_of(&self.source, session, call, None, is_own);
        // One that was connected to by hand is still known, even if its record had to leave parts out.
        let mut known = self.catalog.shelves.iter().filter_map(|shelf| shelf.peer.as_ref());
        let known = known.find(|peer| peer.address().is_ok_and(|it| it.identity == call.subject.identity));
        match found.or_else(|error| known.cloned().ok_or(error)) {
            Ok(peer) => return Some(runtime::as_called(peer, call)),
            Err(error) => self.overlays.push(Overlay::notice("Nothing was sent", error.to_string())),
        }
        None
    }

    /// The peer of the selected call, or the one that is selected in the Catalog.
    pub fn peer_in_sight(&mut self) -> Option<Peer> {
        match self.selected() {
            Some(spot) => self.peer_of(spot),
            None if self.view == View::Catalog && self.catalog.selected().is_some() => self.selected_peer(),
            None => {
                self.say("Select a peer in the Catalog, or one of its calls.", Tone::Plain);
                None
            }
        }
    }

    /// The resource that is selected in the Catalog, or that the selected call read.
    pub fn watchable(&self) -> Option<Watch> {
        let (peer, uri) = match (self.selected().map(|spot| self.get(spot).1), self.catalog.selected()) {
            (Some(call), _) if &*call.subject.method == READ => (&*call.subject.peer, &*call.subject.name),
            (None, Some((Shelf { name, .. }, Some(Ware::Entry(entry)))))
                if self.view == View::Catalog && entry.shelf == resources::Shelf::Resources =>
            {
                (name.as_str(), entry.address())
            }
            _ => return None,
        };
        Some(Watch { peer: peer.into(), uri: uri.into() })
    }

    pub fn toggle_watch(&mut self) {
        let Some(watch) = self.watchable() else {
            return self.say("Select a resource in the Catalog, or a call that read one.", Tone::Plain);
        };
        if self.watches.remove(&watch) {
            self.say(format!("No longer watching {}.", watch.uri), Tone::Plain);
            return self.ask(Request::Unwatch(watch));
        }
        let Some(peer) = self.peer_in_sight() else { return };
        self.watches.insert(watch.clone());
        self.ask(Request::Errand(Box::new(peer), Errand::Watch(watch)));
    }

    /// Asks the server what the field that has the cursor could be. One request is out at a time.
    pub fn complete(&mut self) {
        let Some(Overlay::Form(form)) = self.overlays.last_mut().filter(|_| !self.is_completing) else { return };
        let Some(start) = form.uncompleted() else { return };
        if let Purpose::Fetch { peer, entry } = &form.purpose {
            let request = Request::Errand(peer.clone(), Errand::Complete(entry.clone(), start));
            self.is_completing = true;
            self.ask(request);
        }
    }

    pub fn completed(&mut self, of: &Entry, start: &Start, values: Result<Vec<String>, String>) {
        self.is_completing = false;
        for overlay in &mut self.overlays {
            if let Overlay::Form(form) = overlay
                && matches!(&form.purpose, Purpose::Fetch { entry, .. } if entry == of)
            {
                form.suggest(start, values.clone());
            }
        }
        self.complete();
    }
}

/// An argument as far as it has been typed, and the others.
#[derive(Clone, Debug, PartialEq)]
pub struct Start {
    pub name: String,
    pub text: String,
    pub others: Object,
}

/// The URI in the form that `read_by_uri` opened.
pub fn typed_uri(arguments: &Object) -> Fetch {
    Fetch::Resource(arguments.get("uri").and_then(Value::as_str).unwrap_or_default().trim().into())
}
