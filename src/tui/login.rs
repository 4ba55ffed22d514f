//! Logging in to a peer and out again, and the form of a login that waits for a person.

use std::time::Instant;

use serde_json::{Value, json};

use super::app::{App, Effect, View};
use super::catalog::Shelf;
use super::document::Document;
use super::form::{Form, Purpose};
use super::keymap::FormCommand;
use super::overlay::{Answer, Dialog, Overlay};
use super::visits::{News, Order, Page, VisitId};
use super::worker::Request;
use crate::config::Target;
use crate::platform::desktop;
use crate::session::{Health, Tone};
use crate::util::json::Object;

fn form(page: Page) -> Box<Form> {
    let about = "A browser on another machine ends at a page that does not load. Paste its address here.";
    let address = json!({"type": "string", "description": "Only needed over SSH."});
    let schema = json!({"type": "object", "properties": {"address": address}});
    let (title, intro) = (format!("Log in to {}", page.peer), format!("Log in at this page:\n{}\n\n{about}", page.url));
    let mut form = Form::new(title, Purpose::Login(page), schema, Object::new());
    form.intro = Some(Document::text(intro));
    Box::new(form)
}

fn is_for(overlay: &Overlay, id: VisitId) -> bool {
    matches!(overlay, Overlay::Form(form) if matches!(&form.purpose, Purpose::Login(page) if page.id == id))
}

impl App<'_> {
    /// The page at which a person has yet to log in to a peer.
    pub fn login_page(&self, peer: &str) -> Option<&Page> {
        self.logins.iter().find(|page| page.peer == peer).filter(|_| !self.is_past())
    }

    /// Whether a login waits, or the selected heading is of a peer that may be in want of one.
    pub fn may_log_in(&self) -> bool {
        let heading = self.catalog.selected().filter(|(_, ware)| self.view == View::Catalog && ware.is_none());
        let is_served = |shelf: &Shelf| matches!(shelf.health, Some(Health::Up)) && shelf.trouble.is_none();
        let peer = heading.and_then(|(shelf, _)| shelf.peer.as_ref().filter(|_| !is_served(shelf)));
        !self.logins.is_empty() || peer.is_some_and(|peer| !matches!(peer.target, Target::Command { .. }))
    }

    /// Shows a login that waits, the selected peer's first, or else begins one.
    pub fn log_in(&mut self) {
        let called = self.selected().map(|spot| &*self.get(spot).1.subject.peer);
        let named = called.or(self.catalog.selected().map(|(shelf, _)| shelf.name.as_str()));
        if let Some(page) = named.and_then(|peer| self.login_page(peer)).or(self.logins.first()) {
            return self.overlays.push(Overlay::Form(form(page.clone())));
        }
        let Some(peer) = self.peer_in_sight() else { return };
        self.say(format!("Asking {} where to log in…", peer.name), Tone::Plain);
        self.ask(Request::Login(Order::LogIn(Box::new(peer))));
    }

    pub fn log_out(&mut self) {
        let Some(peer) = self.peer_in_sight() else { return };
        let (title, effect) =
            (format!("Log out of {}?", peer.name), Effect::Ask(Request::Login(Order::LogOut(peer.into()))));
        let text = "Its tokens are forgotten, for every indoubt process of yours.".into();
        let answers = vec![Answer { keys: &["y"], label: "log out", is_dangerous: true, effect }];
        self.overlays.push(Overlay::Dialog(Dialog { title, text, answers }));
    }

    pub fn hear_of_login(&mut self, news: News) {
        match news {
            News::Waiting { page, is_asked_for } => {
                self.logins.push(page.clone());
                let text = format!("{} waits for you to log in", page.peer);
                // Opening the Catalog may start several logins, so only one that was asked for opens a browser.
                let is_opened = is_asked_for && desktop::open_url(&page.url).is_ok();
                if self.is_at_leisure() || (is_asked_for && self.overlays.is_empty()) {
                    let mut form = form(page);
                    (form.sprung, form.warning) =
                        (Some(Instant::now()), is_opened.then(|| "Your browser is opening it.".into()));
                    self.toast = None;
                    self.overlays.push(Overlay::Form(form));
                } else if self.overlays.is_empty() {
                    self.say(format!("Press @: {text}."), Tone::Doubt);
                }
                self.effects.extend((!is_asked_for).then_some(Effect::Alert(text)));
            }
            News::Refused(id, problem) => {
                if let Some(Overlay::Form(form)) = self.overlays.iter_mut().find(|overlay| is_for(overlay, id)) {
                    form.problem = Some(problem.into());
                }
            }
            News::Over(id) => {
                self.logins.retain(|page| page.id != id);
                self.overlays.retain(|overlay| !is_for(overlay, id));
            }
            News::LoggedIn(peer) => {
                self.say(format!("Logged in to {}.", peer.name), Tone::Good);
                self.list_tools(*peer, true);
            }
        }
    }

    /// The form stays until its visit is over.
    pub fn command_in_login(&mut self, form: &mut Form, page: &Page, command: FormCommand) {
        match command {
            FormCommand::Browse => form.problem = desktop::open_url(&page.url).err(),
            FormCommand::Decline => self.ask(Request::Login(Order::Cancel(page.id))),
            _ => {
                let Some(fields) = form.submit(false) else { return };
                let address = fields.get("address").and_then(Value::as_str).unwrap_or_default();
                self.ask(Request::Login(Order::Paste(page.id, address.into())));
            }
        }
    }
}
