//! Guards a coding agent's shell commands, and its MCP servers that have no guard, from the agent's own hooks.
//!
//! Each event is a process of its own. Local work is let through before any file of indoubt's is written. For any other
//! call, `guarded_call` says what it is, `retry_match` asks the matcher, and `hold` waits for an approval. `recording`
//! has the one recording of the agent's session, and `text` the words for the LLM.

mod guarded_call;
mod hold;
mod recording;
mod retry_match;
mod text;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use crate::config::{self, ConfigLoader};
use crate::engine::retry::BATCH_WINDOW;
use crate::engine::{ApprovalPolicy, CallId};
use crate::import::agents::Agent;
use crate::import::agents::hook::{HookEvent, HookEventKind, HookReply};
use crate::import::observed::{ObservedCall, Outcome};
use crate::import::tool_use::ToolUse;
use crate::journal;
use crate::runtime;
use crate::session::{self, Store};
use guarded_call::GuardedCall;
use hold::Held;
use recording::HookRecording;
use retry_match::Judgement;

/// A hook answers this long before its agent would give up on it, or a quarter of the time if that is less.
const MAX_MARGIN: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error("{}", .0.summary())]
    Journal(#[from] journal::Error),
    #[error("{}", .0.summary())]
    Session(#[from] session::Error),
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
    #[error("cannot start: {0}")]
    Start(#[from] std::io::Error),
    #[error("its time ran out before it could compare the call with earlier ones")]
    Overdue,
    #[error("it met an error of its own")]
    Panic,
}

pub struct Hook {
    pub agent: &'static dyn Agent,
    pub loader: ConfigLoader,
    pub approve: Option<ApprovalPolicy>,
    pub started: Instant,
    /// How long the agent waits for the hook, before it runs the tool all the same.
    pub timeout: Duration,
}

impl Hook {
    /// Returns the reply, with whatever kept the hook from doing its work. A remote write is then denied.
    pub fn reply(&self, event: &HookEvent) -> (HookReply, Option<Error>) {
        let tool_use = match &event.kind {
            HookEventKind::Before(call) | HookEventKind::After(call, _) => ToolUse::of(call),
            _ => ToolUse::default(),
        };
        let replied = catch_unwind(AssertUnwindSafe(|| self.handle(event, &tool_use))).unwrap_or(Err(Error::Panic));
        match (replied, &event.kind) {
            (Ok(reply), _) => (reply, None),
            (Err(error), HookEventKind::Before(call)) if guarded_call::may_be_remote_write(call, &tool_use) => {
                (HookReply::Deny { reason: text::not_recorded(&error) }, Some(error))
            }
            (Err(error), _) => (HookReply::Continue, Some(error)),
        }
    }

    fn handle(&self, event: &HookEvent, tool_use: &ToolUse) -> Result<HookReply, Error> {
        let operator_command = tool_use.command.as_ref().and_then(|command| command.parsed.operator_command);
        match (&event.kind, operator_command) {
            (HookEventKind::Before(_), Some(_)) => Ok(HookReply::Deny { reason: text::OPERATOR_COMMAND.into() }),
            (HookEventKind::Before(call), None) => match GuardedCall::of(self, call)? {
                Some(call) => runtime::run(self.before(event, call))?,
                None => Ok(HookReply::Continue),
            },
            (HookEventKind::After(call, outcome), _) => self.after(event, call, outcome),
            (HookEventKind::Interrupted | HookEventKind::TurnEnded, _) => self.end_turn(event),
            (HookEventKind::Other, _) => Ok(HookReply::Continue),
        }
    }

    fn store(&self) -> Store {
        Store { home: self.loader.home.clone() }
    }

    /// How long the hook can still take.
    fn time_left(&self) -> Duration {
        (self.timeout - (self.timeout / 4).min(MAX_MARGIN)).saturating_sub(self.started.elapsed())
    }

    async fn before(&self, event: &HookEvent, call: GuardedCall) -> Result<HookReply, Error> {
        if let Some(reply) = self.judge(event, &call, None).await? {
            return Ok(reply);
        }
        // The world may have changed during the hold, so an approved call is judged again.
        let (id, edit) = match hold::wait(self, event, &call).await? {
            Held::Refused(reason) => return Ok(HookReply::Deny { reason }),
            Held::Approved { id, edit } => (id, edit),
        };
        let Some(arguments) = edit else {
            return Ok(self.judge(event, &call, Some(id)).await?.unwrap_or(HookReply::Continue));
        };
        let reason = text::send_edited(&arguments);
        let is_taken = call.takes_edit(&arguments, event.rewriting);
        if let Some(edited) = GuardedCall::of(self, &call.with_arguments(&arguments))? {
            if !is_taken {
                HookRecording::open(self, event)?.approve_once(&edited)?;
            } else if let Some(refusal) =
                self.judge(event, &edited, Some(id)).await?.filter(|reply| *reply != HookReply::Continue)
            {
                let (HookReply::Ask { reason } | HookReply::Deny { reason }) = refusal else { return Ok(refusal) };
                return Ok(HookReply::Deny { reason });
            }
        }
        if !is_taken {
            return Ok(HookReply::Deny { reason });
        }
        HookRecording::open(self, event)?.note_edit(&call.observed.source_id)?;
        Ok(HookReply::Rewrite { arguments, reason })
    }

    /// Records the call with what the matcher says of it. Returns `None` if it would pass, and has to be approved first.
    async fn judge(
        &self,
        event: &HookEvent,
        call: &GuardedCall,
        approved: Option<CallId>,
    ) -> Result<Option<HookReply>, Error> {
        let mut recording = HookRecording::open(self, event)?;
        recording.read_transcript(event)?;
        // The user's yes would stand in for an approval that only the operator gives.
        let can_ask = event.can_ask && !call.needs_approval();
        let judgement = retry_match::judge(self, &mut recording, call, approved, can_ask).await?;
        drop(recording);
        Ok(Some(match judgement {
            Judgement::NeedsApproval => return Ok(None),
            Judgement::Passed => HookReply::Continue,
            Judgement::Challenged(reason) => {
                // An equal call that was made alongside this one must not pass as the answer to its challenge.
                tokio::time::sleep(BATCH_WINDOW).await;
                HookReply::Deny { reason }
            }
            Judgement::Asked(reason) => HookReply::Ask { reason },
            Judgement::Blocked(reason) => HookReply::Deny { reason },
        }))
    }

    fn after(&self, event: &HookEvent, observed: &ObservedCall, outcome: &Outcome) -> Result<HookReply, Error> {
        let Some(call) = GuardedCall::of(self, observed)? else { return Ok(HookReply::Continue) };
        let mut recording = HookRecording::open(self, event)?;
        recording.record_outcome(event, &call, outcome)?;
        let was_edited = recording.take_edit(&observed.source_id)?;
        Ok(if was_edited { HookReply::Inform { text: text::ran_edited(&call.arguments) } } else { HookReply::Continue })
    }

    fn end_turn(&self, event: &HookEvent) -> Result<HookReply, Error> {
        if self.store().has_hook_state(self.agent.name(), &event.session) {
            let mut recording = HookRecording::open(self, event)?;
            recording.read_transcript(event)?;
            recording.end_open_attempts(&match event.kind {
                HookEventKind::Interrupted => Outcome::quit("the turn was interrupted"),
                _ => Outcome::lost("the turn ended with no word of it"),
            })?;
        }
        Ok(HookReply::Continue)
    }
}
