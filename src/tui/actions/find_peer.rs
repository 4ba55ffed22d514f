//! Finds the peer that a command is for. A function that returns `None` has shown the user the reason.

use anyhow::{Context, Result};

use crate::config::{ConfigLoader, Origin, Peer};
use crate::runtime::{self, Provenance};
use crate::session::{CallRef, Severity};
use crate::tui::feedback::Feedback;
use crate::tui::keymap::ViewId;
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;
use crate::tui::views::catalog::CatalogView;

/// Whether the user named a peer from the config, or gave its URL or command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamedBy {
    Config,
    Address,
}

/// The peer of the selected call, or the peer that is selected in the Catalog.
pub fn selected(shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) -> Option<Peer> {
    let catalog = &panes.views.catalog;
    match panes.selected(shared) {
        Some(call_ref) => of_call(call_ref, shared, catalog, feedback),
        None if panes.view == ViewId::Catalog && catalog.selected().is_some() => {
            in_catalog(&shared.loader, catalog, feedback)
        }
        None => {
            feedback.show_toast("Select a peer in the Catalog, or one of its calls.", Severity::Plain);
            None
        }
    }
}

/// The peer that is selected in the Catalog, as the current config describes it.
pub fn in_catalog(loader: &ConfigLoader, catalog: &CatalogView, feedback: &mut Feedback) -> Option<Peer> {
    let peer_entry = catalog.selected()?.0;
    let from_command_line = peer_entry.peer.clone().filter(|peer| peer.origin == Origin::CommandLine);
    match loader.load().map(|config| from_command_line.or(config.find(&peer_entry.name).cloned())) {
        Ok(Some(peer)) => return Some(peer),
        Ok(None) => feedback.show_toast(
            format!("{} is not in your config. Press c to connect to it.", peer_entry.name),
            Severity::Plain,
        ),
        Err(error) => feedback.open_notice("The config has a mistake", error),
    }
    None
}

/// A call's peer, as the current config describes it.
pub fn of_call(call_ref: CallRef, shared: &Shared<'_>, catalog: &CatalogView, feedback: &mut Feedback) -> Option<Peer> {
    let (session, call) = shared.get(call_ref);
    let provenance = if shared.sessions.is_in_own_store(call_ref) { Provenance::Own } else { Provenance::Foreign };
    let found = runtime::resolve_peer(&shared.loader, session, call, None, provenance);
    // The Catalog still knows a peer that was connected to by hand, even if the peer's record leaves out secrets.
    let mut known = catalog.peers.iter().filter_map(|peer_entry| peer_entry.peer.as_ref());
    let known = known.find(|peer| peer.address().is_ok_and(|address| address.identity == call.target.identity));
    match found.or_else(|error| known.cloned().ok_or(error)) {
        Ok(peer) => return Some(runtime::with_protocol_of(peer, call)),
        Err(error) => feedback.open_notice("Nothing was sent", error),
    }
    None
}

/// The peer that a typed name, URL or command line stands for.
pub fn parse(loader: &ConfigLoader, text: &str) -> Result<(Peer, NamedBy)> {
    let words =
        shlex::split(text).filter(|words| !words.is_empty()).context("Type a URL, or a command with its arguments.")?;
    let config = loader.load()?;
    Ok(match &words[..] {
        [name] if config.find(name).is_some() => (config.choose(name, &[])?, NamedBy::Config),
        [url] if url.contains("://") => (config.choose(url, &[])?, NamedBy::Address),
        command => (config.choose("-", command)?, NamedBy::Address),
    })
}
