//! A conversation that is being recorded.

use std::path::PathBuf;

use super::setup::Setup;
use crate::journal::{self, ConversationRecord, ConversationStep, Event};
use crate::runtime::{CallGroup, Recorder, SharedWrites};
use crate::session::query::conversation::Conversation;

/// The state that each part of the loop reads, and the way to add to it.
pub struct LiveConversation {
    pub setup: Setup,
    /// The group of the latest prompt.
    pub group: CallGroup,
    /// The conversation as of the last [`LiveConversation::refresh`].
    pub conversation: Conversation,
    /// The recording that this is a fork of, which need not be one of the user's sessions.
    pub original: Option<PathBuf>,
    pub writes: SharedWrites,
}

impl LiveConversation {
    pub fn recorder(&self) -> &Recorder {
        &self.group.live_session.recorder
    }

    pub fn record(&self, step: ConversationStep) -> Result<(), journal::Error> {
        self.recorder()
            .record(Event::Conversation(ConversationRecord { conversation: self.conversation.id, step }))
            .map(drop)
    }

    pub fn refresh(&mut self) -> Result<(), journal::Error> {
        self.conversation.refresh(&self.group.live_session.recorder.session()).map(drop)
    }
}
