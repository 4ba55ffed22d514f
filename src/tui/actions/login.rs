//! Logging in to a peer and out again, and the form of a login that waits for a person.

use std::time::Instant;

use serde_json::{Value, json};

use super::peers::ToolList;
use crate::config::Target;
use crate::platform::desktop;
use crate::session::{Health, Severity};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::keymap::{FormCommand, ViewId};
use crate::tui::overlays::form::{Form, Purpose, Validation};
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::widgets::document::Document;
use crate::tui::worker::login::LoginRequest;
use crate::tui::worker::reply::{LoginEvent, LoginId, LoginPage, LoginTrigger};
use crate::tui::worker::request::Request;
use crate::util::json::Object;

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

impl App<'_> {
    /// Whether a login waits, or the selected heading is that of a peer that may need one.
    pub fn may_log_in(&self) -> bool {
        if !self.shared.logins.is_empty() {
            return true;
        }
        let Some((peer_entry, None)) = self.views.catalog.selected() else { return false };
        let is_working = peer_entry.health == Some(Health::Up) && peer_entry.error.is_none();
        let is_remote = peer_entry.peer.as_ref().is_some_and(|peer| !matches!(peer.target, Target::Command { .. }));
        self.view == ViewId::Catalog && is_remote && !is_working
    }

    /// Shows a login that waits, the selected peer's first, or else begins one.
    pub fn log_in(&mut self) {
        let called = self.selected().map(|call_ref| &*self.get(call_ref).1.target.peer);
        let named = called.or(self.views.catalog.selected().map(|(peer_entry, _)| peer_entry.name.as_str()));
        if let Some(page) = named.and_then(|peer| self.shared.login_page(peer)).or(self.shared.logins.first()) {
            self.overlays.push(Overlay::Form(form(page.clone())));
            return;
        }
        let Some(peer) = self.current_peer() else { return };
        self.show_toast(format!("Asking {} where to log in…", peer.name), Severity::Plain);
        self.request(Request::Login(LoginRequest::LogIn(Box::new(peer))));
    }

    pub fn log_out(&mut self) {
        let Some(peer) = self.current_peer() else { return };
        let title = format!("Log out of {}?", peer.name);
        let effect = Effect::Request(Request::Login(LoginRequest::LogOut(peer.into())));
        let text = "Its tokens are forgotten, for every indoubt process of yours.".into();
        let options = vec![DialogOption { keys: &["y"], label: "log out", is_dangerous: true, effect }];
        self.overlays.push(Overlay::Dialog(Dialog { title, text, options }));
    }

    pub fn handle_login_event(&mut self, event: LoginEvent) {
        match event {
            LoginEvent::Waiting { page, trigger } => {
                let is_asked_for = trigger == LoginTrigger::User;
                self.shared.logins.push(page.clone());
                let text = format!("{} waits for you to log in", page.peer);
                // Opening the Catalog may start several logins, so only one that was asked for opens a browser.
                let is_opened = is_asked_for && desktop::open_url(&page.url).is_ok();
                if self.is_idle() || (is_asked_for && self.overlays.is_empty()) {
                    let mut form = form(page);
                    form.opened_at = Some(Instant::now());
                    form.warning = is_opened.then(|| "Your browser is opening it.".into());
                    self.toast = None;
                    self.overlays.push(Overlay::Form(form));
                } else if self.overlays.is_empty() {
                    self.show_toast(format!("Press @: {text}."), Severity::Doubt);
                }
                if !is_asked_for {
                    self.effects.push(Effect::Alert(text));
                }
            }
            LoginEvent::Refused(id, problem) => {
                if let Some(Overlay::Form(form)) = self.overlays.iter_mut().find(|overlay| is_for(overlay, id)) {
                    form.problem = Some(problem.into());
                }
            }
            LoginEvent::Ended(id) => {
                self.shared.logins.retain(|page| page.id != id);
                self.overlays.retain(|overlay| !is_for(overlay, id));
            }
            LoginEvent::LoggedIn(peer) => {
                self.show_toast(format!("Logged in to {}.", peer.name), Severity::Good);
                self.list_tools(*peer, ToolList::Fresh);
            }
        }
    }

    /// Handles a command in a login's form, which stays open until the login ends.
    pub fn command_in_login(&mut self, form: &mut Form, page: &LoginPage, command: FormCommand) {
        match command {
            FormCommand::Browse => form.problem = desktop::open_url(&page.url).err(),
            FormCommand::Decline => self.request(Request::Login(LoginRequest::Cancel(page.id))),
            _ => {
                let Some(fields) = form.submit(Validation::Strict) else { return };
                let address = fields.get("address").and_then(Value::as_str).unwrap_or_default();
                self.request(Request::Login(LoginRequest::Paste(page.id, address.into())));
            }
        }
    }
}
