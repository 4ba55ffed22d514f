//! Connects to peers, and opens the form of a Catalog item.

use serde_json::Value;

use super::find_peer::{self, NamedBy};
use super::resources;
use crate::config::{Peer, RuleOverrides};
use crate::engine::CallKind;
use crate::protocol::a2a::SEND_NAME;
use crate::protocol::mcp::{Tool, key};
use crate::runtime::CacheUse;
use crate::session::{Offering, Severity, initial_message_fields, message_schema};
use crate::tui::feedback::Feedback;
use crate::tui::keymap::ViewId;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;
use crate::tui::views::catalog::CatalogView;
use crate::tui::views::catalog::peer::CatalogItem;
use crate::util::json::Object;

pub fn connect(mut peer: Peer, named_by: NamedBy, shared: &Shared<'_>, panes: &mut Panes, feedback: &mut Feedback) {
    // The new peer must not take over the Catalog entry, or the rules, of a configured peer.
    if named_by == NamedBy::Address && shared.loader.load().is_ok_and(|config| config.find(&peer.name).is_some()) {
        peer.name += "-2";
    }
    panes.show(ViewId::Catalog, shared, feedback);
    let catalog = &mut panes.views.catalog;
    catalog.search("");
    catalog.list_tools(peer.clone(), CacheUse::Refresh, feedback);
    let heading = catalog.rows.iter().position(|catalog_row| catalog.get(*catalog_row).0.name == peer.name);
    catalog.cursor.at = heading.unwrap_or(0);
}

/// Reads the config again, and reconnects to the peer that is selected in the Catalog.
pub fn refresh(shared: &Shared<'_>, panes: &mut Panes, feedback: &mut Feedback) {
    if shared.is_live
        && let Ok(config) = shared.loader.load()
    {
        for peer in config.peers {
            panes.views.catalog.add(peer);
        }
    }
    panes.show(ViewId::Catalog, shared, feedback);
    if let Some(peer) = find_peer::in_catalog(&shared.loader, &panes.views.catalog, feedback) {
        panes.views.catalog.list_tools(peer, CacheUse::Refresh, feedback);
    }
}

/// Opens the selected tool's form, for a probe and not for a call.
pub fn open_probe(shared: &Shared<'_>, panes: &mut Panes, feedback: &mut Feedback) {
    if panes.view != ViewId::Catalog || !panes.views.catalog.can_probe_selection() {
        panes.show(ViewId::Catalog, shared, feedback);
        feedback.show_toast("Select a server's tool, and press ! to probe it.", Severity::Plain);
        return;
    }
    open_catalog_item(shared, &mut panes.views.catalog, feedback);
    if let Some(Overlay::Form(form)) = feedback.overlays.last_mut()
        && let Purpose::Call { peer, tool } = &form.purpose
    {
        form.title = format!("Probe {} {tool}", peer.name);
        form.warning = Some("A probe makes real writes with these arguments. It says which, and asks first.".into());
        form.purpose = Purpose::Probe { peer: peer.clone(), tool: tool.clone() };
    }
}

/// Opens the selected item, or connects to the peer whose heading is selected.
pub fn open_catalog_item(shared: &Shared<'_>, catalog: &mut CatalogView, feedback: &mut Feedback) {
    if feedback.refuses_in_past(shared) {
        return;
    }
    let Some(peer) = find_peer::in_catalog(&shared.loader, catalog, feedback) else { return };
    match catalog.selected().and_then(|(_, item)| item) {
        Some(CatalogItem::Tool(tool)) => feedback.open_form(match Offering::of_peer(&peer).call_kind {
            CallKind::Send => message_form(peer, tool),
            _ => tool_form(peer, tool, catalog),
        }),
        Some(CatalogItem::Resource(entry)) => {
            let entry = entry.clone();
            resources::open_entry(peer, entry, Object::new(), catalog, feedback);
        }
        None => catalog.list_tools(peer, CacheUse::Refresh, feedback),
    }
}

fn message_form(peer: Peer, skill: &Tool) -> Form {
    let title = format!("Send to {}: {}", peer.name, skill.name());
    let purpose = Purpose::Draft(Box::new(Purpose::Call { peer: Box::new(peer), tool: SEND_NAME.into() }));
    Form::new(title, purpose, message_schema(), initial_message_fields(skill))
}

fn tool_form(peer: Peer, tool: &Tool, catalog: &CatalogView) -> Form {
    let rules = peer.rules(tool.name(), &RuleOverrides::default());
    let is_write = rules.rules.is_write(tool.claims());
    let key_at = if is_write { key::find_path(Some(tool), rules.key_arg.as_deref(), &Value::Null) } else { Vec::new() };
    let title = format!("Call {} {}", peer.name, tool.name());
    let schema = catalog.tool_schema(&peer.name, tool.name(), &key_at);
    let purpose = Purpose::Call { peer: Box::new(peer), tool: tool.name().to_owned() };
    Form::new(title, purpose, schema, Object::new())
}
