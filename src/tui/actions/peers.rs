//! Connecting to peers, and opening the form of a tool or a skill.

use serde_json::Value;

use crate::config::{ConfigLoader, Origin, Peer, RuleOverrides};
use crate::protocol::a2a::SEND_NAME;
use crate::protocol::mcp::key;
use crate::session::{Severity, initial_message_fields, message_schema};
use crate::tui::app::App;
use crate::tui::keymap::{Command, Launch, ViewId};
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::views::catalog::peer::CatalogItem;
use crate::tui::worker::request::Request;
use crate::util::json::Object;

/// Whether a list of tools may come from an earlier request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ToolList {
    Cached,
    Fresh,
}

impl App<'_> {
    pub fn connect(&mut self, mut peer: Peer, is_configured: bool) {
        // The new peer must not take over the Catalog entry, or the rules, of a configured one.
        if !is_configured && self.shared.source.load().is_ok_and(|config| config.find(&peer.name).is_some()) {
            peer.name += "-2";
        }
        self.show_view(ViewId::Catalog);
        self.views.catalog.search("");
        self.list_tools(peer.clone(), ToolList::Fresh);
        let heading = self
            .views
            .catalog
            .rows
            .iter()
            .position(|catalog_row| self.views.catalog.get(*catalog_row).0.name == peer.name);
        self.views.catalog.cursor.at = heading.unwrap_or(0);
    }

    /// Lists the tools of the user's own peers. A project's peers start only when they are chosen.
    pub fn list_own_peers(&mut self) {
        let waiting =
            self.views.catalog.peers.iter().filter(|peer_entry| self.shared.is_live && !peer_entry.was_requested);
        let is_own = |peer: &Peer| matches!(peer.origin, Origin::User(_)) && !peer.is_only_rules();
        let own: Vec<Peer> = waiting.filter_map(|peer_entry| peer_entry.peer.clone()).filter(is_own).collect();
        for peer in own {
            self.list_tools(peer, ToolList::Cached);
        }
    }

    pub fn list_tools(&mut self, peer: Peer, list: ToolList) {
        self.views.catalog.add(peer.clone());
        let peer_entry = self.views.catalog.peer_entry(&peer.name);
        peer_entry.was_requested = true;
        peer_entry.error = None;
        self.request(Request::Tools { peer: Box::new(peer), is_refresh: list == ToolList::Fresh });
    }

    /// The peer that is selected in the Catalog, as the current config describes it.
    pub fn selected_peer(&mut self) -> Option<Peer> {
        let peer_entry = self.views.catalog.selected()?.0;
        let from_command_line = peer_entry.peer.clone().filter(|peer| peer.origin == Origin::CommandLine);
        match self.shared.source.load().map(|config| from_command_line.or(config.find(&peer_entry.name).cloned())) {
            Ok(Some(peer)) => return Some(peer),
            Ok(None) => self.show_toast(
                format!("{} is not in your config. Press c to connect to it.", peer_entry.name),
                Severity::Plain,
            ),
            Err(error) => self.overlays.push(Overlay::notice("The config has a mistake", error.to_string())),
        }
        None
    }

    pub fn refresh(&mut self) {
        if self.shared.is_live
            && let Ok(config) = self.shared.source.load()
        {
            for peer in config.peers {
                self.views.catalog.add(peer);
            }
        }
        self.show_view(ViewId::Catalog);
        if let Some(peer) = self.selected_peer() {
            self.list_tools(peer, ToolList::Fresh);
        }
    }

    /// Opens the selected tool's form, for a probe and not for a call.
    pub fn open_probe(&mut self) {
        if !self.shows_hint(Command::Launch(Launch::Probe)) {
            self.show_view(ViewId::Catalog);
            self.show_toast("Select a server's tool, and press ! to probe it.", Severity::Plain);
            return;
        }
        self.open_catalog_item();
        if let Some(Overlay::Form(form)) = self.overlays.last_mut()
            && let Purpose::Call { peer, tool } = &form.purpose
        {
            form.title = format!("Probe {} {tool}", peer.name);
            form.warning =
                Some("A probe makes real writes with these arguments. It says which, and asks first.".into());
            form.purpose = Purpose::Probe { peer: peer.clone(), tool: tool.clone() };
        }
    }

    pub fn open_catalog_item(&mut self) {
        if self.refuses_in_past() {
            return;
        }
        let Some(peer) = self.selected_peer() else { return };
        let tool = match self.views.catalog.selected().and_then(|(_, item)| item) {
            Some(CatalogItem::Tool(tool)) => tool,
            Some(CatalogItem::Resource(entry)) => {
                self.open_entry(peer, entry.clone(), Object::new());
                return;
            }
            None => {
                self.list_tools(peer, ToolList::Fresh);
                return;
            }
        };
        if peer.is_agent() {
            let title = format!("Send to {}: {}", peer.name, tool.name());
            let purpose = Purpose::Draft(Box::new(Purpose::Call { peer: Box::new(peer), tool: SEND_NAME.into() }));
            let form = Form::new(title, purpose, message_schema(), initial_message_fields(tool));
            self.overlays.push(Overlay::Form(Box::new(form)));
            return;
        }
        let rules = peer.rules(tool.name(), &RuleOverrides::default());
        let is_write = rules.rules.is_write(tool.claims());
        let key_at =
            if is_write { key::find_path(Some(tool), rules.key_arg.as_deref(), &Value::Null) } else { Vec::new() };
        let title = format!("Call {} {}", peer.name, tool.name());
        let schema = self.views.catalog.tool_schema(&peer.name, tool.name(), &key_at);
        let purpose = Purpose::Call { peer: Box::new(peer), tool: tool.name().to_owned() };
        self.overlays.push(Overlay::Form(Box::new(Form::new(title, purpose, schema, Object::new()))));
    }
}

/// The peer that a name, a URL or a command line stands for, and whether it is a configured one.
pub fn peer_from(source: &ConfigLoader, text: &str) -> Result<(Peer, bool), String> {
    let words =
        shlex::split(text).filter(|words| !words.is_empty()).ok_or("Type a URL, or a command with its arguments.")?;
    let config = source.load().map_err(|error| error.to_string())?;
    let is_named = matches!(&words[..], [word] if word.contains("://") || config.find(word).is_some());
    let peer = if is_named { config.choose(&words[0], &[]) } else { config.choose("-", &words) };
    Ok((peer.map_err(|error| error.to_string())?, config.find(&words[0]).is_some() && is_named))
}
