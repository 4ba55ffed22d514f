//! Stands between a user's own agent and its server.
//!
//! A plain tap records each byte and passes it on, and understands nothing until someone asks. A
//! guard takes writes out of that stream and gives them to the host, which sends them through the
//! agent's own link. Like the host, a tap must never decide by itself to send something again.

#![allow(clippy::redundant_closure, reason = "a variant's constructor is not general over its lifetime")]

mod ambiguous_requests;
mod cancellation;
mod classify;
pub mod faults;
mod guard;
mod http;
mod pending;
mod prior_calls;
mod reply;
mod session;
mod stdio;

use std::cell::{Cell, RefCell};
use std::io::Write;

use crate::config::project::LimitHistory;
use crate::config::{self, Config, ConfigLoader, Peer, RuleOverrides, Target, ToolRules};
use crate::journal::Breakpoints;
use crate::platform::FileVersion;
pub use http::serve_http;
pub use stdio::serve_stdio;

pub struct Options {
    /// The peer's name in recordings, and the configured peer whose rules apply.
    pub name: Option<String>,
    pub is_guard: bool,
    pub overrides: RuleOverrides,
    pub breakpoints: Breakpoints,
    pub faults: Vec<faults::Rule>,
}

/// The tapped peer, under the rules of the moment.
struct Setup {
    source: ConfigLoader,
    options: Options,
    /// The peer as the config last described it.
    peer: RefCell<Peer>,
    /// Which edition of the config that was, once it has been read again.
    config_version: Cell<Option<[Option<FileVersion>; 3]>>,
    history: RefCell<LimitHistory>,
    /// What the user was last told of rules that are not in force, and whether the recording has it yet.
    notice: RefCell<Option<String>>,
    is_notice_recorded: Cell<bool>,
}

impl Setup {
    fn new(source: ConfigLoader, options: Options, target: Target) -> Result<Setup, config::Error> {
        let config = match source.load() {
            // A guard without its rules would let through what the user meant to hold.
            Err(error) if options.is_guard => return Err(error),
            loaded => loaded.unwrap_or_else(|error| {
                warn(&format!("{error}\nThe tap goes on without your rules."));
                source.fallback()
            }),
        };
        let setup = Setup {
            peer: RefCell::new(config.standalone(None, target)),
            source,
            options,
            config_version: Cell::default(),
            history: RefCell::default(),
            notice: RefCell::default(),
            is_notice_recorded: Cell::default(),
        };
        setup.apply(&config);
        Ok(setup)
    }

    /// Reads the config again. While it has a mistake, the last good rules stand.
    fn reload(&self) -> Peer {
        let edition = self.source.file_versions();
        match self.source.load() {
            Ok(config) => {
                self.config_version.set(Some(edition));
                self.apply(&config);
            }
            Err(error) => self.announce(Some(format!("{error}\nThe tap goes on with the rules that it had."))),
        }
        self.peer.borrow().clone()
    }

    fn apply(&self, config: &Config) {
        let mut peer = config.tapped(self.options.name.as_deref(), self.peer.borrow().target.clone());
        if self.options.name.is_some() {
            self.history.borrow_mut().carry_over(config, &mut peer);
        }
        self.announce(peer.limits.notice.clone());
        self.peer.replace(peer);
    }

    /// Says once which rules are not in force.
    fn announce(&self, notice: Option<String>) {
        if *self.notice.borrow() == notice {
            return;
        }
        if let Some(text) = &notice {
            warn(text);
        }
        self.notice.replace(notice);
        self.is_notice_recorded.set(false);
    }

    /// The notice, if the recording does not have it yet.
    fn take_notice(&self) -> Option<String> {
        if self.is_notice_recorded.replace(true) { None } else { self.notice.borrow().clone() }
    }

    /// The same, and quicker where its files look as they did.
    fn refresh(&self) -> Peer {
        if self.config_version.get() == Some(self.source.file_versions()) {
            self.peer.borrow().clone()
        } else {
            self.reload()
        }
    }

    fn rules(&self, tool: &str) -> ToolRules {
        self.peer.borrow().tap_rules(tool, &self.options.overrides)
    }
}

/// Stdout belongs to the agent, so everything that a tap has to say goes to stderr.
fn warn(text: &str) {
    _ = writeln!(std::io::stderr(), "indoubt: {}", crate::util::text::sanitize_lines(text));
}
