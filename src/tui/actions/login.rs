//! Logging in to a peer and out again, and the form of a login that waits for a person.

use std::time::Instant;

use serde_json::{Value, json};

use crate::config::Target;
use crate::platform::desktop;
use crate::session::{Health, Severity};
use crate::tui::app::App;
use crate::tui::effect::Effect;
use crate::tui::keymap::{FormCommand, ViewId};
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::overlays::{Dialog, DialogOption, Overlay};
use crate::tui::views::catalog::peer::PeerEntry;
use crate::tui::widgets::document::Document;
use crate::tui::worker::login::LoginRequest;
use crate::tui::worker::reply::{LoginEvent, LoginId, LoginPage};
use crate::tui::worker::request::Request;
use crate::util::json::Object;

fn form(page: LoginPage) -> Box<Form> {
    let about = "A browser on another machine ends at a page that does not load. Paste its address here.";
    let address = json!({"type": "string", "description": "Only needed over SSH."});
    let schema = json!({"type": "object", "properties": {"address": address}});
    let (title, intro) = (format!("Log in to {}", page.peer), format!("Log in at this page:\n{}\n\n{about}", page.url));
    let mut form = Form::new(title, Purpose::Login(page), schema, Object::new());
    form.intro = Some(Document::text(intro));
    Box::new(form)
}

fn is_for(overlay: &Overlay, id: LoginId) -> bool {
    matches!(overlay, Overlay::Form(form) if matches!(&form.purpose, Purpose::Login(page) if page.id == id))
}

impl App<'_> {
    /// Whether a login waits, or the selected heading is of a peer that may be in want of one.
    pub fn may_log_in(&self) -> bool {
        let heading = self.views.catalog.selected().filter(|(_, ware)| self.view == ViewId::Catalog && ware.is_none());
        let is_served = |shelf: &PeerEntry| matches!(shelf.health, Some(Health::Up)) && shelf.error.is_none();
        let peer = heading.and_then(|(shelf, _)| shelf.peer.as_ref().filter(|_| !is_served(shelf)));
        !self.shared.logins.is_empty() || peer.is_some_and(|peer| !matches!(peer.target, Target::Command { .. }))
    }

    /// Shows a login that waits, the selected peer's first, or else begins one.
    pub fn log_in(&mut self) {
        let called = self.selected().map(|spot| &*self.get(spot).1.target.peer);
        let named = called.or(self.views.catalog.selected().map(|(shelf, _)| shelf.name.as_str()));
        if let Some(page) = named.and_then(|peer| self.shared.login_page(peer)).or(self.shared.logins.first()) {
            return self.overlays.push(Overlay::Form(form(page.clone())));
        }
        let Some(peer) = self.current_peer() else { return };
        self.show_toast(format!("Asking {} where to log in…", peer.name), Severity::Plain);
        self.request(Request::Login(LoginRequest::LogIn(Box::new(peer))));
    }

    pub fn log_out(&mut self) {
        let Some(peer) = self.current_peer() else { return };
        let (title, effect) =
            (format!("Log out of {}?", peer.name), Effect::Request(Request::Login(LoginRequest::LogOut(peer.into()))));
        let text = "Its tokens are forgotten, for every indoubt process of yours.".into();
        let answers = vec![DialogOption { keys: &["y"], label: "log out", is_dangerous: true, effect }];
        self.overlays.push(Overlay::Dialog(Dialog { title, text, options: answers }));
    }

    pub fn handle_login_event(&mut self, news: LoginEvent) {
        match news {
            LoginEvent::Waiting { page, is_asked_for } => {
                self.shared.logins.push(page.clone());
                let text = format!("{} waits for you to log in", page.peer);
                // Opening the Catalog may start several logins, so only one that was asked for opens a browser.
                let is_opened = is_asked_for && desktop::open_url(&page.url).is_ok();
                if self.is_idle() || (is_asked_for && self.overlays.is_empty()) {
                    let mut form = form(page);
                    (form.opened_at, form.warning) =
                        (Some(Instant::now()), is_opened.then(|| "Your browser is opening it.".into()));
                    self.toast = None;
                    self.overlays.push(Overlay::Form(form));
                } else if self.overlays.is_empty() {
                    self.show_toast(format!("Press @: {text}."), Severity::Doubt);
                }
                self.effects.extend((!is_asked_for).then_some(Effect::Alert(text)));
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
                self.list_tools(*peer, true);
            }
        }
    }

    /// The form stays until its visit is over.
    pub fn command_in_login(&mut self, form: &mut Form, page: &LoginPage, command: FormCommand) {
        match command {
            FormCommand::Browse => form.problem = desktop::open_url(&page.url).err(),
            FormCommand::Decline => self.request(Request::Login(LoginRequest::Cancel(page.id))),
            _ => {
                let Some(fields) = form.submit(false) else { return };
                let address = fields.get("address").and_then(Value::as_str).unwrap_or_default();
                self.request(Request::Login(LoginRequest::Paste(page.id, address.into())));
            }
        }
    }
}
