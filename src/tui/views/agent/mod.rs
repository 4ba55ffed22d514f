//! The Agent view, which shows one conversation at a time. Each kind of conversation has a [`View`] of its own.

pub mod llm_loop;
mod transcript;

use crate::session::{CallRef, Session, Timeline};
use crate::tui::sessions::ConversationRef;
use crate::tui::view::{PreviousSelection, View};
use llm_loop::LoopView;
use transcript::TranscriptView;

#[derive(Default)]
pub struct AgentView {
    /// The conversations of indoubt's own LLM loop.
    llm_loop: LoopView,
    /// A coding agent's session, which is shown in their place.
    transcript: Option<TranscriptView>,
}

impl AgentView {
    pub fn view(&self) -> &dyn View {
        match &self.transcript {
            Some(transcript) => transcript,
            None => &self.llm_loop,
        }
    }

    pub fn view_mut(&mut self) -> &mut dyn View {
        match &mut self.transcript {
            Some(transcript) => transcript,
            None => &mut self.llm_loop,
        }
    }

    /// The view of the LLM loop, if that is the one that is shown.
    pub fn llm_loop(&self) -> Option<&LoopView> {
        self.transcript.is_none().then_some(&self.llm_loop)
    }

    /// The session whose transcript is shown.
    pub fn transcript_session(&self) -> Option<usize> {
        self.transcript.as_ref().map(|transcript| transcript.session)
    }

    pub fn choose_loop(&mut self, conversation_ref: ConversationRef) {
        self.transcript = None;
        self.llm_loop.choose(conversation_ref);
    }

    /// Shows a coding agent's session: the end of one that is live, and the start of any other.
    pub fn choose_transcript(&mut self, session: usize) {
        self.transcript_of(session);
    }

    /// Selects the place at which a call was asked for, if any conversation has that.
    pub fn reveal(&mut self, call_ref: CallRef, timeline: &Timeline) {
        if let Some((own, entry)) = transcript::locate(call_ref, timeline) {
            self.transcript_of(own.session as usize).reveal(entry, timeline);
        } else if let Some(id) = timeline.get(call_ref).0.conversations().containing(call_ref.call) {
            self.choose_loop(ConversationRef { session: call_ref.session as usize, id });
            self.llm_loop.reveal(call_ref, timeline);
        }
    }

    /// Chooses the conversation of the selection in the view that is being left, if it has one.
    pub fn enter(&mut self, from: PreviousSelection, timeline: &Timeline) {
        let Some(call_ref) = from.call else { return };
        if let Some((own, _)) = transcript::locate(call_ref, timeline) {
            self.choose_transcript(own.session as usize);
        } else if let Some(id) = timeline.get(call_ref).0.conversations().containing(call_ref.call) {
            self.choose_loop(ConversationRef { session: from.session, id });
        }
    }

    /// Shows the latest session of a coding agent, if there is nothing else to show.
    pub fn fill(&mut self, timeline: &Timeline) {
        if self.transcript.is_none()
            && !self.llm_loop.has_choice()
            && llm_loop::conversations(timeline).is_empty()
            && let Some(session) = transcripts(timeline).pop()
        {
            self.choose_transcript(session);
        }
    }

    fn transcript_of(&mut self, session: usize) -> &mut TranscriptView {
        self.transcript.take_if(|transcript| transcript.session != session);
        self.transcript.get_or_insert_with(|| TranscriptView::new(session))
    }
}

/// The open sessions that hold a coding agent's conversation, the one that was last active last.
pub fn transcripts(timeline: &Timeline) -> Vec<usize> {
    let has_messages = |session: &Session| session.state.outline.has_messages();
    let mut sessions: Vec<usize> =
        (0..timeline.sessions.len()).filter(|at| has_messages(&timeline.sessions[*at])).collect();
    sessions.sort_by_key(|session| timeline.sessions[*session].state.last_moment().wall);
    sessions
}

/// Whether some open session holds a conversation of either kind.
pub fn has_any(timeline: &Timeline) -> bool {
    let has_one =
        |session: &Session| session.state.outline.has_messages() || session.conversations().ids().next().is_some();
    timeline.sessions.iter().any(has_one)
}

/// Whether a conversation shows where a call was asked for.
pub fn has_turn(call_ref: CallRef, timeline: &Timeline) -> bool {
    transcript::locate(call_ref, timeline).is_some()
        || timeline.get(call_ref).0.conversations().containing(call_ref.call).is_some()
}
