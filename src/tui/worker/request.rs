//! The requests that the event loop sends to the worker thread.

use std::path::PathBuf;

use super::harness::HarnessJob;
use super::login::LoginRequest;
use super::lookup::LookupRequest;
use super::reply::Watch;
use super::resources::ResourceRequest;
use crate::config::Peer;
use crate::engine::{Approval, CallId};
use crate::protocol::mcp::elicitation::Sampling;
use crate::replay::rerun;
use crate::runtime::{Action, CacheUse, FetchRequest, NewCall, SessionCommand};
use crate::session::CallLocator;
use crate::tui::question::QuestionRef;
use crate::util::json::Object;

pub enum Request {
    Call(Box<NewCall>),
    Fetch(Box<Peer>, FetchRequest),
    Resource(Box<Peer>, ResourceRequest),
    Unwatch(Watch),
    Login(LoginRequest),
    /// The operator lets the configured LLM answer this sampling request.
    Sample {
        question_ref: QuestionRef,
        call: CallId,
        sampling: Sampling,
    },
    Replay {
        locator: CallLocator,
        edit: Option<Object>,
        approval: Approval,
    },
    Act {
        locator: CallLocator,
        attempts: usize,
        action: Action,
    },
    /// A step in looking for the effect of a call that has no verify rule.
    Lookup(CallLocator, LookupRequest),
    CancelAll(Vec<CallLocator>),
    Tools {
        peer: Box<Peer>,
        cache: CacheUse,
    },
    Rerun(PathBuf, Box<rerun::Options>),
    Run(HarnessJob),
    /// A debugger command for the session at this path, or for `None` this process's own session.
    Debug(Option<PathBuf>, SessionCommand),
    PlayDemo,
}
