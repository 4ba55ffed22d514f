//! The start of a recorded conversation, for a new one to go on from.

use std::path::PathBuf;

use super::messages;
use crate::engine::CallId;
use crate::engine::guard::Telling;
use crate::journal::{ForkPoint, Recall, Recalled, Serving, TalkStep};
use crate::runtime::Error;
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::session::query::conversation::{Conversation, Entry, Turn};
use crate::util::text::plural;

pub struct Fork {
    /// The names of the peers that the original had.
    pub peers: Vec<String>,
    pub(super) path: PathBuf,
    pub(super) point: ForkPoint,
    /// The prompts and turns that are kept, as they are to be recorded.
    pub(super) steps: Vec<TalkStep>,
}

impl Fork {
    /// Keeps what came before this `turn` of a conversation, or without one all of it. The recording
    /// is read again, so that no write is missed because the session shows an earlier moment.
    pub fn at(path: PathBuf, id: CallId, turn: Option<usize>) -> Result<Fork, Error> {
        let session = Session::load(&path)?;
        let original = session.revealing(Reveal::MarkedMasks, || session.conversation(id))?;
        let refuse = |problem: String| Err(Error::Refused(problem));
        let next = original.next_number();
        let turn = turn.unwrap_or(next);
        if let Some(damage) = session.damage().next() {
            return refuse(format!("{}: {damage}, and may have held a write, so it cannot be forked", path.display()));
        } else if !(1..=next).contains(&turn) {
            let count = plural(next - 1, "turn");
            return refuse(format!("conversation {id} has {count}, so it can be forked at turn 1 to {next}"));
        }
        let kept =
            original.entries.iter().take_while(|it| !matches!(it, Entry::Turn(it) if it.is_whole && it.number >= turn));
        let steps = Vec::from_iter(kept.filter_map(|entry| match entry {
            Entry::Prompt(text) => Some(TalkStep::Prompt { text: text.clone() }),
            Entry::Turn(turn) if turn.is_whole => Some(TalkStep::Recall(Box::new(recall(turn)))),
            _ => None,
        }));
        // The model would take a mask for the value, and pass it to a tool.
        let described = mask::describe_ours(&serde_json::json!(steps).to_string());
        let steps: Vec<TalkStep> =
            serde_json::from_str(&described).map_err(|error| Error::Refused(error.to_string()))?;
        if !matches!(steps.first(), Some(TalkStep::Prompt { .. })) {
            return refuse(format!("conversation {id} has no prompt to go on from"));
        }
        let point = ForkPoint { session: session.id().into(), conversation: id, turn, unseen: unseen(&original, turn) };
        Ok(Fork { peers: original.opening.peers, path, point, steps })
    }

    /// The latest prompt that is kept.
    pub(super) fn prompt(&self) -> &str {
        let mut prompts =
            self.steps.iter().filter_map(|it| if let TalkStep::Prompt { text } = it { Some(text) } else { None });
        prompts.next_back().map_or("", String::as_str)
    }

    pub(super) fn check_unprompted(&self) -> Result<(), Error> {
        match self.steps.last() {
            Some(TalkStep::Recall(last)) if last.results.is_empty() => Err(Error::Refused(format!(
                "the model had the last word before turn {}; give a prompt to go on with, or fork at an earlier turn",
                self.point.turn
            ))),
            _ => Ok(()),
        }
    }
}

fn recall(turn: &Turn) -> Recall {
    let results = turn.uses.iter().map(|it| Recalled { by: it.by, told: messages::told(it) }).collect();
    Recall { api: turn.api.map_or("", |api| api.name()).into(), content: turn.reply.content.clone(), results }
}

/// The writes that were made, here or in what this is a fork of, and whose outcome no kept turn shows.
fn unseen(original: &Conversation, turn: usize) -> Vec<Serving> {
    let uses = || original.turns().flat_map(|turn| turn.uses.iter().map(|it| (turn.number, it)));
    let is_shown = |call: CallId| {
        let mut kept = uses().filter(|(number, it)| *number < turn && it.by.is_some_and(|by| by.call == call));
        kept.any(|(_, it)| {
            messages::told(it).telling.is_some_and(|it| ![Telling::Unknown, Telling::NotRun].contains(&it))
        })
    };
    let inherited = original.opening.fork.iter().flat_map(|fork| fork.unseen.iter().copied());
    let mut unseen = Vec::new();
    for write in inherited.chain(uses().filter_map(|(_, it)| it.by)).filter(|by| by.write.is_some()) {
        unseen.extend((!unseen.contains(&write) && !is_shown(write.call)).then_some(write));
    }
    unseen
}
