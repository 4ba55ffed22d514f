//! The requests that an operator makes of a call or a session. They travel on the control socket as JSON.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::RuleOverrides;
use crate::engine::actions::ActionKind;
use crate::engine::{Approval, CallId, Goal, TaskId};
use crate::journal::Breakpoints;
use crate::util::json::Object;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlMessage {
    Act(ActionRequest),
    Steer(SessionCommand),
    /// Asks only whether the owner is running.
    Ping,
}

/// Limits from the command line, which override the config.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Limits {
    pub budget: Option<Duration>,
    pub timeout: Option<Duration>,
    pub attempts: Option<u32>,
    /// Someone is there to answer the peer's questions.
    #[serde(default)]
    pub is_attended: bool,
}

impl From<Limits> for RuleOverrides {
    fn from(Limits { budget, timeout, attempts, is_attended }: Limits) -> RuleOverrides {
        RuleOverrides { budget, timeout, attempts, is_attended, ..RuleOverrides::default() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    /// Starts a new engine run for the call, through its own peer or the peer named in `against`.
    Order {
        goal: Goal,
        approval: Approval,
        limits: Limits,
        against: Option<String>,
    },
    /// Makes a read of the call's peer as the call's own caller. The reply is the read's id.
    Read {
        read: Box<OperatorRead>,
        limits: Limits,
        against: Option<String>,
    },
    /// Asks whether the call's live tap has a verify rule for its tool. The reply is `true` or `false`.
    HasVerifyRule,
    Cancel,
    /// Cancels a send's tasks, or only the task whose id starts with `only`.
    CancelTasks {
        only: Option<String>,
        against: Option<String>,
    },
    /// A call in another session has answered one of this call's tasks.
    HandOn {
        task: TaskId,
        to: CallId,
    },
    Approve {
        arguments: Option<Object>,
    },
    /// Answers the question with this number, with a result for each key. No `responses` means that nobody can answer.
    Answer {
        question: usize,
        responses: Option<Object>,
        against: Option<String>,
    },
    /// Resumes the call from a breakpoint. If `steps` is set, the next call or result pauses too.
    Resume {
        edit: Option<Edit>,
        steps: bool,
    },
    /// Approves the call, and every other call of its tool for the rest of the session.
    Grant,
    /// Sends the call's request as a new call through the tap that it came by. The reply is the new call's id.
    Replay {
        arguments: Option<Object>,
        approval: Approval,
        /// Someone is there to answer the peer's questions.
        #[serde(default)]
        is_attended: bool,
    },
    /// Another session has taken the call over.
    Move {
        generation: u16,
    },
    Deny {
        reason: Option<String>,
    },
    Resolve {
        ran: bool,
    },
    /// Records the answer of a guarded client's user, if the call is still in the doubt that they were asked about.
    ResolveForUser {
        ran: bool,
    },
}

/// A read with which an operator looks for a call's effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OperatorRead {
    /// One page of the peer's tools.
    ToolList { cursor: Option<String> },
    /// A call of a tool that is known to be a read.
    Tool { name: String, arguments: Object },
}

impl Action {
    pub fn order(goal: Goal, approval: Approval) -> Action {
        Action::Order { goal, approval, limits: Limits::default(), against: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ActionRequest {
    pub call: CallId,
    /// How many attempts the operator knew of. Force is not applied to a call that has had more
    /// since, so a request that arrives twice cannot send it twice.
    pub attempts: usize,
    pub action: Action,
}

impl ActionRequest {
    /// The row of the engine's table that says whether this is allowed.
    pub(super) fn kind(&self) -> ActionKind {
        match &self.action {
            Action::Order { goal, .. } => ActionKind::run(*goal, self.attempts),
            Action::Read { .. } | Action::HasVerifyRule => ActionKind::Verify,
            Action::Cancel | Action::CancelTasks { only: None, .. } => ActionKind::Cancel,
            Action::CancelTasks { only: Some(_), .. } => ActionKind::CancelOneTask,
            Action::HandOn { .. } => ActionKind::TransferTask,
            Action::Approve { .. } | Action::Grant => ActionKind::Approve,
            Action::Answer { .. } => ActionKind::Answer,
            Action::Resume { .. } => ActionKind::Resume,
            Action::Replay { .. } => ActionKind::Replay,
            Action::Move { generation } => ActionKind::Move { generation: *generation },
            Action::Deny { .. } => ActionKind::Deny,
            Action::Resolve { ran } | Action::ResolveForUser { ran } => ActionKind::Resolve { ran: Some(*ran) },
        }
    }
}

/// The operator's replacement for a paused call's arguments or result.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Arguments(Object),
    /// A whole result as JSON, or any other text for the result to hold.
    Result(String),
}

/// An operator's command to a live session as a whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionCommand {
    /// Replaces the session's breakpoints.
    Breakpoints(Breakpoints),
    /// Stops at the next call or result.
    Pause,
    /// Lets every paused call go, and stops again only at a breakpoint.
    Continue,
    /// Replaces a tap's fault rules.
    Faults(Vec<String>),
}

/// The text for the operator after an action.
#[derive(Default)]
pub struct ActionReply {
    /// One line, which is empty if an order has started and there is nothing to say yet.
    pub summary: String,
    /// Present after an order to verify a call that has no rule, if one of its peer's reads may show its effect.
    pub rule_advice: Option<String>,
}

impl ActionReply {
    pub fn new(summary: String) -> ActionReply {
        ActionReply { summary, rule_advice: None }
    }

    /// Reads the control socket's format, which `Display` writes: the summary's line, and then the advice.
    pub fn decode(text: String) -> ActionReply {
        match text.split_once('\n') {
            Some((summary, advice)) => ActionReply { summary: summary.into(), rule_advice: Some(advice.into()) },
            None => ActionReply::new(text),
        }
    }
}

impl fmt::Display for ActionReply {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.rule_advice {
            Some(advice) => write!(formatter, "{}\n{advice}", self.summary),
            None => formatter.write_str(&self.summary),
        }
    }
}
