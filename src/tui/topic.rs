//! The tabs of the details pane, and the topic that it shows.

use crate::engine::{MessageRef, RecordRef, State};
use crate::session::{CallRef, Timeline};
use crate::tui::keymap::ViewId;
use crate::tui::question::shown_question;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tab {
    #[default]
    Story,
    Arguments,
    Result,
    Waterfall,
    Wire,
}

impl Tab {
    pub const ALL: [(Tab, &str); 5] = [
        (Tab::Story, "Story"),
        (Tab::Arguments, "Arguments"),
        (Tab::Result, "Result"),
        (Tab::Waterfall, "Waterfall"),
        (Tab::Wire, "Wire"),
    ];
}

/// Identifies the pane's content, down to the records that it was read from.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Topic {
    #[default]
    Nothing,
    /// The call's state and its numbers of attempts and links cover all that its `CallContext` depends on.
    Story(CallRef, Option<MessageRef>, (State, usize, usize)),
    Held(CallRef, RecordRef),
    /// The story of a call, with the question of this number.
    Question(CallRef, usize),
    Arguments(CallRef, RecordRef),
    Result(CallRef, Option<MessageRef>),
    Frames(CallRef, usize),
    Waterfall(CallRef),
    /// A session, and a row in it.
    Record(usize, usize),
    /// An item that its view describes for each frame. The string changes whenever the item does.
    Description(ViewId, String),
    /// An item that its view gives as text or JSON, with a string like that of `Description`.
    Text(ViewId, String),
}

impl Topic {
    pub fn of_call(timeline: &Timeline, call_ref: CallRef, tab: Tab) -> Topic {
        let (session, call) = timeline.get(call_ref);
        match tab {
            Tab::Story if call.state() == State::Held => Topic::Held(call_ref, call.arguments),
            Tab::Story => match shown_question(call) {
                Some((number, _)) => Topic::Question(call_ref, number),
                None => {
                    let links = timeline.links(call_ref).count();
                    Topic::Story(call_ref, call.answer(), (call.state(), call.attempts.len(), links))
                }
            },
            Tab::Arguments => Topic::Arguments(call_ref, call.arguments),
            Tab::Result => Topic::Result(call_ref, call.answer()),
            Tab::Waterfall => Topic::Waterfall(call_ref),
            Tab::Wire => Topic::Frames(call_ref, session.rows().end_of(call_ref.call)),
        }
    }
}
