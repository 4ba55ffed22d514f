//! The messages that other threads send to the event loop.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;

use super::agent_watcher::AgentNews;
use super::lookup::LookupReply;
use crate::config::Peer;
use crate::net::oauth::InvalidCallback;
use crate::protocol::mcp::resources::Entry;
use crate::replay::comparison::Line;
use crate::runtime::{Action, ActionReply};
use crate::session::{CallLocator, Listing, Severity};
use crate::tui::question::QuestionRef;
use crate::util::json::Object;

pub enum Message {
    Input(crossterm::event::Event),
    Reply(Reply),
    SessionsListed(Vec<Listing>, ListPurpose),
    Agents(AgentNews),
    /// This process has recorded something.
    Recorded,
    /// A signal that a key can send, while an editor has the terminal.
    Break,
    Interrupted,
    Panicked,
}

pub enum Reply {
    Started(CallLocator),
    /// A conversation has a new prompt.
    ConversationStarted(CallLocator),
    /// The action has been recorded. `attempts` is how many the call had before the action.
    Acted {
        locator: CallLocator,
        attempts: usize,
        action: Action,
        message: ActionReply,
    },
    /// The tools that cannot be called, each with the reason, or why none could be listed.
    ToolsListed {
        peer: String,
        dropped: Result<Vec<(String, String)>>,
    },
    /// The peer's resources and prompts have been recorded.
    ResourcesListed {
        peer: String,
        problem: Option<String>,
    },
    Completed {
        entry: Box<Entry>,
        start: Box<PartialArgument>,
        values: Result<Vec<String>>,
    },
    /// A watch has ended by itself, for this reason.
    WatchEnded(Watch, String),
    Login(LoginEvent),
    Lookup(CallLocator, LookupReply),
    Sampled(QuestionRef, Result<Value>),
    Report {
        title: String,
        lines: Vec<Line>,
    },
    Toast(String, Severity),
    /// `text` describes the writes that a probe would send.
    ProbePlanned {
        number: usize,
        text: String,
    },
    /// `text` describes the sessions that pruning would remove.
    PrunePlanned {
        age: Duration,
        text: String,
    },
    Pruned {
        removed: Vec<PathBuf>,
        text: String,
    },
    Narration(&'static str),
    /// The demo's last scene is over.
    DemoFinished,
    /// The request is done, and there is nothing to show.
    Finished,
    Failed(String),
    /// The sessions that this process owns now.
    OwnedSessions(Vec<PathBuf>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LoginId(pub u64);

/// A pending login, as the screen knows it.
#[derive(Clone, Debug)]
pub struct LoginPage {
    pub id: LoginId,
    pub peer: String,
    pub url: String,
}

pub enum LoginEvent {
    /// A login page waits for the user.
    Waiting {
        page: LoginPage,
        trigger: LoginTrigger,
    },
    /// The pasted address did not finish the login.
    Refused(LoginId, InvalidCallback),
    Ended(LoginId),
    LoggedIn(Box<Peer>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Watch {
    pub peer: String,
    pub uri: String,
}

/// The partly typed text of one argument, and the values of the other arguments.
#[derive(Clone, Debug, PartialEq)]
pub struct PartialArgument {
    pub name: String,
    pub text: String,
    pub others: Object,
}

/// Why the stored sessions are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListPurpose {
    /// To open those that are live or need attention.
    Startup,
    /// To do as at startup, and then to let the user pick a session.
    Picker,
}

/// What started a login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginTrigger {
    User,
    /// A peer refused a request for lack of a token.
    Peer,
}
