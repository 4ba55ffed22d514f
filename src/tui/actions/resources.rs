//! Reads and watches a server's resources, and gets its prompts.

use anyhow::Result;
use serde_json::{Value, json};

use super::find_peer;
use crate::config::Peer;
use crate::protocol::mcp::READ;
use crate::protocol::mcp::resources::{self, Entry, ListKind};
use crate::runtime::FetchRequest;
use crate::session::{CallRef, Severity};
use crate::tui::feedback::Feedback;
use crate::tui::keymap::ViewId;
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;
use crate::tui::views::catalog::CatalogView;
use crate::tui::views::catalog::peer::{CatalogItem, PeerEntry};
use crate::tui::worker::reply::Watch;
use crate::tui::worker::request::Request;
use crate::tui::worker::resources::ResourceRequest;
use crate::util::json::{self, Object};

/// Whether a read or a prompt is sent again as it was, or after a form.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refetch {
    Unchanged,
    Edited,
}

/// Reads a resource at once, or opens the form of a template or a prompt.
pub fn open_entry(peer: Peer, entry: Entry, arguments: Object, catalog: &mut CatalogView, feedback: &mut Feedback) {
    let title = match entry.kind {
        ListKind::Resources => {
            feedback.request(Request::Fetch(Box::new(peer), FetchRequest::Resource(entry.address().into())));
            return;
        }
        ListKind::Templates => format!("Read {} {}", peer.name, entry.address()),
        ListKind::Prompts => format!("Get {} {}", peer.name, entry.address()),
    };
    let schema = entry.schema();
    let completes = catalog.peer_entry(&peer.name).info.supports_completion();
    let mut form = Form::new(title, Purpose::Fetch { peer: Box::new(peer), entry }, schema, arguments);
    form.has_suggestions = completes;
    feedback.open_form(form);
}

/// The request for a template or a prompt, given the arguments from its form.
pub fn entry_request(entry: &Entry, arguments: Object) -> Result<FetchRequest> {
    Ok(match entry.kind {
        ListKind::Prompts => FetchRequest::Prompt(entry.address().into(), arguments),
        _ => FetchRequest::Resource(resources::expand(entry.address(), &arguments)?),
    })
}

/// Opens a form for any URI, which suggests the links in the selected call's result.
pub fn read_by_uri(shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
    let Some(peer) = find_peer::selected(shared, panes, feedback) else { return };
    let links = if panes.selected(shared).is_some() { panes.details.files.links.clone() } else { Vec::new() };
    feedback.open_form(uri_form(peer, Object::new(), links));
}

fn uri_form(peer: Peer, arguments: Object, links: Vec<String>) -> Form {
    let uri = json!({"type": "string", "description": "The resource's URI, which its server need not list."});
    let schema = json!({"type": "object", "required": ["uri"], "properties": {"uri": uri}});
    let mut form = Form::new(format!("Read from {}", peer.name), Purpose::Read(Box::new(peer)), schema, arguments);
    form.has_suggestions = !links.is_empty();
    form.fields[0].suggestions = links;
    form
}

/// The request for the URI in the form that `read_by_uri` opened.
pub fn uri_request(arguments: &Object) -> FetchRequest {
    FetchRequest::Resource(arguments.get("uri").and_then(Value::as_str).unwrap_or_default().trim().into())
}

/// Reads the same resource, or gets the same prompt, as a new call.
pub fn refetch(
    call_ref: CallRef,
    mode: Refetch,
    shared: &Shared<'_>,
    catalog: &mut CatalogView,
    feedback: &mut Feedback,
) {
    let Some(peer) = find_peer::of_call(call_ref, shared, catalog, feedback) else { return };
    let (session, call) = shared.get(call_ref);
    let name = call.target.name.to_string();
    if &*call.target.method == READ {
        match mode {
            Refetch::Edited => {
                feedback.open_form(uri_form(peer, Object::from_iter([("uri".into(), name.into())]), Vec::new()));
            }
            Refetch::Unchanged => feedback.request(Request::Fetch(Box::new(peer), FetchRequest::Resource(name))),
        }
        return;
    }
    let Some(arguments) = session.payloads().arguments(call).ok().and_then(|(text, _)| json::parse_object(&text).ok())
    else {
        feedback.show_toast("Its arguments are not a JSON object that can be sent again.", Severity::Bad);
        return;
    };
    if mode == Refetch::Unchanged {
        feedback.request(Request::Fetch(Box::new(peer), FetchRequest::Prompt(name, arguments)));
        return;
    }
    let mut listed = catalog.peer_entry(&peer.name).info.entries.iter();
    let listed = listed.find(|entry| entry.kind == ListKind::Prompts && entry.address() == name).cloned();
    let entry = listed.unwrap_or(Entry { kind: ListKind::Prompts, definition: json!({"name": name}) });
    open_entry(peer, entry, arguments, catalog, feedback);
}

/// The resource that is selected in the Catalog, or that the selected call read.
pub fn selected_watch(shared: &Shared<'_>, panes: &Panes) -> Option<Watch> {
    let call = panes.selected(shared).map(|call_ref| shared.get(call_ref).1);
    let (peer, uri) = match (call, panes.views.catalog.selected()) {
        (Some(call), _) if &*call.target.method == READ => (&*call.target.peer, &*call.target.name),
        (None, Some((PeerEntry { name, .. }, Some(CatalogItem::Resource(entry)))))
            if panes.view == ViewId::Catalog && entry.kind == ListKind::Resources =>
        {
            (name.as_str(), entry.address())
        }
        _ => return None,
    };
    Some(Watch { peer: peer.into(), uri: uri.into() })
}

pub fn toggle_watch(shared: &mut Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
    let Some(watch) = selected_watch(shared, panes) else {
        feedback.show_toast("Select a resource in the Catalog, or a call that read one.", Severity::Plain);
        return;
    };
    if shared.watches.remove(&watch) {
        feedback.show_toast(format!("No longer watching {}.", watch.uri), Severity::Plain);
        feedback.request(Request::Unwatch(watch));
        return;
    }
    let Some(peer) = find_peer::selected(shared, panes, feedback) else { return };
    shared.watches.insert(watch.clone());
    feedback.request(Request::Resource(Box::new(peer), ResourceRequest::Watch(watch)));
}
