//! Logs in to a peer and out again, with a form for each login that waits for the user.

use std::time::Instant;

use serde_json::{Value, json};

use super::find_peer;
use crate::config::Target;
use crate::platform::desktop;
use crate::runtime::CacheUse;
use crate::session::{Health, Severity};
use crate::tui::effect::Effect;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::{FormCommand, ViewId};
use crate::tui::overlays::form::{Form, Purpose, Validation};
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::panes::Panes;
use crate::tui::shared::Shared;
use crate::tui::typing::Typing;
use crate::tui::views::catalog::CatalogView;
use crate::tui::widgets::document::Document;
use crate::tui::worker::login::LoginRequest;
use crate::tui::worker::reply::{LoginEvent, LoginId, LoginPage, LoginTrigger};
use crate::tui::worker::request::Request;
use crate::util::json::Object;

/// Whether a login waits, or the Catalog has selected a peer that may need one.
pub fn is_offered(shared: &Shared<'_>, panes: &Panes) -> bool {
    if !shared.logins.is_empty() {
        return true;
    }
    let Some((peer_entry, None)) = panes.views.catalog.selected() else { return false };
    let is_working = peer_entry.health == Some(Health::Up) && peer_entry.error.is_none();
    let is_remote = peer_entry.peer.as_ref().is_some_and(|peer| !matches!(peer.target, Target::Command { .. }));
    panes.view == ViewId::Catalog && is_remote && !is_working
}

/// Shows a login that waits, preferring that of the selected peer, or else begins a login.
pub fn log_in(shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
    let called = panes.selected(shared).map(|call_ref| &*shared.get(call_ref).1.target.peer);
    let named = called.or(panes.views.catalog.selected().map(|(peer_entry, _)| peer_entry.name.as_str()));
    if let Some(page) = named.and_then(|peer| shared.login_page(peer)).or(shared.logins.first()) {
        feedback.open(Overlay::Form(form(page.clone())));
        return;
    }
    let Some(peer) = find_peer::selected(shared, panes, feedback) else { return };
    feedback.show_toast(format!("Asking {} where to log in…", peer.name), Severity::Plain);
    feedback.request(Request::Login(LoginRequest::LogIn(Box::new(peer))));
}

pub fn log_out(shared: &Shared<'_>, panes: &Panes, feedback: &mut Feedback) {
    let Some(peer) = find_peer::selected(shared, panes, feedback) else { return };
    let title = format!("Log out of {}?", peer.name);
    let effect = Effect::Request(Request::Login(LoginRequest::LogOut(peer.into())));
    let text = "Its tokens are forgotten, for every indoubt process of yours.".into();
    let options = vec![DialogOption { keys: &["y"], label: "log out", is_dangerous: true, effect }];
    feedback.open_dialog(Dialog { title, text, options });
}

pub fn handle_event(
    event: LoginEvent,
    shared: &mut Shared<'_>,
    catalog: &mut CatalogView,
    typing: &Typing,
    feedback: &mut Feedback,
) {
    match event {
        LoginEvent::Waiting { page, trigger } => {
            let is_asked_for = trigger == LoginTrigger::User;
            shared.logins.push(page.clone());
            let text = format!("{} waits for you to log in", page.peer);
            // Opening the Catalog may start several logins, so only a login that the user asked for opens a browser.
            let is_opened = is_asked_for && desktop::open_url(&page.url).is_ok();
            if typing.is_idle(shared, feedback) || (is_asked_for && feedback.overlays.is_empty()) {
                let mut form = form(page);
                form.opened_at = Some(Instant::now());
                form.warning = is_opened.then(|| "Your browser is opening it.".into());
                feedback.toast = None;
                feedback.open(Overlay::Form(form));
            } else if feedback.overlays.is_empty() {
                feedback.show_toast(format!("Press @: {text}."), Severity::Doubt);
            }
            if !is_asked_for {
                feedback.effects.push(Effect::Alert(text));
            }
        }
        LoginEvent::Refused(id, problem) => {
            if let Some(Overlay::Form(form)) = feedback.overlays.iter_mut().find(|overlay| is_for(overlay, id)) {
                form.problem = Some(problem.to_string());
            }
        }
        LoginEvent::Ended(id) => {
            shared.logins.retain(|page| page.id != id);
            feedback.overlays.retain(|overlay| !is_for(overlay, id));
        }
        LoginEvent::LoggedIn(peer) => {
            feedback.show_toast(format!("Logged in to {}.", peer.name), Severity::Good);
            catalog.list_tools(*peer, CacheUse::Refresh, feedback);
        }
    }
}

/// Handles a command in a login's form, which stays open until the login ends.
pub fn run_in_form(form: &mut Form, page: &LoginPage, command: FormCommand, feedback: &mut Feedback) {
    match command {
        FormCommand::Browse => form.problem = desktop::open_url(&page.url).err().map(|error| error.to_string()),
        FormCommand::Decline => feedback.request(Request::Login(LoginRequest::Cancel(page.id))),
        _ => {
            let Some(fields) = form.submit(Validation::Strict) else { return };
            let address = fields.get("address").and_then(Value::as_str).unwrap_or_default();
            feedback.request(Request::Login(LoginRequest::Paste(page.id, address.into())));
        }
    }
}

fn form(page: LoginPage) -> Box<Form> {
    let about = "A browser on another machine ends at a page that does not load. Paste its address here.";
    let address = json!({"type": "string", "description": "Only needed over SSH."});
    let schema = json!({"type": "object", "properties": {"address": address}});
    let title = format!("Log in to {}", page.peer);
    let intro = format!("Log in at this page:\n{}\n\n{about}", page.url);
    let mut form = Form::new(title, Purpose::Login(page), schema, Object::new());
    form.intro = Some(Document::text(intro));
    Box::new(form)
}

fn is_for(overlay: &Overlay, id: LoginId) -> bool {
    matches!(overlay, Overlay::Form(form) if matches!(&form.purpose, Purpose::Login(page) if page.id == id))
}
