//! A question that is answered with one line of text, in the bottom row.

use std::path::PathBuf;

use crate::engine::{PausePoint, TaskId};
use crate::replay::export::Format;
use crate::session::CallRef;
use crate::tui::widgets::input::Input;
use crate::tui::worker::harness::ConversationStart;

pub enum PromptKind {
    /// A filter or a search applies as it is typed, so its prompt keeps the previous text for a cancel to restore.
    Filter(String),
    Search(String),
    DenyReason(CallRef),
    Connect,
    ConnectAgent,
    /// A message for a task that waits for one, or that has ended.
    Task(CallRef, TaskId),
    ExportTo(PathBuf, Format),
    /// The live peer for a recording, and the recorded peer whose reads it is to get.
    ReplayAgainst(PathBuf, Option<String>),
    PruneAge,
    Breakpoints(DebugTarget, PausePoint),
    Faults(DebugTarget),
    Playbook,
    Prompt(ConversationStart),
}

pub struct Prompt {
    pub kind: PromptKind,
    pub input: Input,
    pub problem: Option<String>,
}

/// The live session that a command is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DebugTarget {
    /// This process's own session, which may not have begun yet.
    Own,
    Session(usize),
}
