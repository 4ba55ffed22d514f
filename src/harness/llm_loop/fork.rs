//! The start of a recorded conversation, for a new one to continue from.

use std::collections::HashSet;
use std::path::PathBuf;

use super::messages;
use crate::engine::CallId;
use crate::engine::guard::GuardResponse;
use crate::journal::{ConversationStep, ForkPoint, ForkedToolResult, ForkedTurn, ServingCall};
use crate::runtime::Error;
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::session::query::conversation::{Conversation, ConversationEntry, Turn};
use crate::util::text::plural;

pub struct Fork {
    /// The names of the peers that the original had.
    pub peers: Vec<String>,
    pub(super) path: PathBuf,
    pub(super) point: ForkPoint,
    /// The prompts and turns that are kept, as they are to be recorded.
    pub(super) steps: Vec<ConversationStep>,
}

impl Fork {
    /// Keeps what came before this `turn` of a conversation, or without one all of it. The recording
    /// is read again, so that no write is missed because the session shows an earlier moment.
    pub fn at(path: PathBuf, id: CallId, turn: Option<usize>) -> Result<Fork, Error> {
        let session = Session::load(&path)?;
        let original = session.with_reveal(Reveal::MarkedMasks, || session.conversations().read(id))?;
        let refuse = |problem: String| Err(Error::Refused(problem));
        let next = original.next_number();
        let turn = turn.unwrap_or(next);
        if let Some(damage) = session.damage().next() {
            return refuse(format!("{}: {damage}, and may have held a write, so it cannot be forked", path.display()));
        } else if !(1..=next).contains(&turn) {
            let count = plural(next - 1, "turn");
            return refuse(format!("conversation {id} has {count}, so it can be forked at turn 1 to {next}"));
        }
        let kept = original.entries.iter().take_while(
            |entry| !matches!(entry, ConversationEntry::Turn(next) if next.is_complete && next.number >= turn),
        );
        let steps: Vec<_> = kept
            .filter_map(|entry| match entry {
                ConversationEntry::Prompt(text) => Some(ConversationStep::Prompt { text: text.clone() }),
                ConversationEntry::Turn(turn) if turn.is_complete => {
                    Some(ConversationStep::Forked(Box::new(forked_turn(turn))))
                }
                _ => None,
            })
            .collect();
        // The LLM would take a mask for the value, and pass it to a tool.
        let described = mask::describe_ours(&serde_json::json!(steps).to_string());
        let steps: Vec<ConversationStep> =
            serde_json::from_str(&described).map_err(|error| Error::Refused(error.to_string()))?;
        if !matches!(steps.first(), Some(ConversationStep::Prompt { .. })) {
            return refuse(format!("conversation {id} has no prompt to go on from"));
        }
        let point =
            ForkPoint { session: session.id().into(), conversation: id, turn, unseen: unseen_writes(&original, turn) };
        Ok(Fork { peers: original.opening.peers, path, point, steps })
    }

    /// The latest prompt that is kept.
    pub(super) fn prompt(&self) -> &str {
        let latest = self.steps.iter().rev().find_map(|step| match step {
            ConversationStep::Prompt { text } => Some(text.as_str()),
            _ => None,
        });
        latest.unwrap_or_default()
    }

    pub(super) fn check_unprompted(&self) -> Result<(), Error> {
        match self.steps.last() {
            Some(ConversationStep::Forked(last)) if last.results.is_empty() => Err(Error::Refused(format!(
                "the model had the last word before turn {}; give a prompt to go on with, or fork at an earlier turn",
                self.point.turn
            ))),
            _ => Ok(()),
        }
    }
}

fn forked_turn(turn: &Turn) -> ForkedTurn {
    let results = turn
        .tool_uses
        .iter()
        .map(|tool_use| ForkedToolResult { by: tool_use.served_by, output: messages::output_of(tool_use).into_owned() })
        .collect();
    ForkedTurn { api: turn.api.map_or("", |api| api.name()).into(), content: turn.reply.content.clone(), results }
}

/// The writes that were made, here or in what this is a fork of, and whose outcome no kept turn shows.
fn unseen_writes(original: &Conversation, turn: usize) -> Vec<ServingCall> {
    let uses = || original.turns().flat_map(|turn| turn.tool_uses.iter().map(|tool_use| (turn.number, tool_use)));
    let shows_outcome = |tool_use| {
        messages::output_of(tool_use)
            .guard_response
            .is_some_and(|response_kind| ![GuardResponse::Unknown, GuardResponse::NotRun].contains(&response_kind))
    };
    let showing = uses().filter(|(number, tool_use)| *number < turn && shows_outcome(*tool_use));
    let shown: HashSet<CallId> = showing.filter_map(|(_, tool_use)| Some(tool_use.served_by?.call)).collect();
    let inherited = original.opening.fork.iter().flat_map(|fork| fork.unseen.iter().copied());
    let mut unseen = Vec::new();
    for write in inherited.chain(uses().filter_map(|(_, tool_use)| tool_use.served_by)) {
        if write.write.is_some() && !shown.contains(&write.call) && !unseen.contains(&write) {
            unseen.push(write);
        }
    }
    unseen
}
