//! The conversation in the Agent view, as a list of moments that can be selected.

use super::keymap::Motion;
use crate::engine::CallId;
use crate::journal;
use crate::session::query::conversation::{Conversation, Entry, Turn, Use};
use crate::session::{Handle, Spot, Timeline};

/// How many moments a page is, since their heights differ.
const PAGE: usize = 5;

/// A conversation's place in the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thread {
    pub session: usize,
    pub id: CallId,
}

/// An entry of a conversation, or one of a turn's tool calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    entry: usize,
    tool_call: Option<usize>,
    /// The call that stands behind it, if that is in an open session.
    pub spot: Option<Spot>,
}

pub enum Said<'a> {
    Prompt(&'a str),
    Turn(&'a Turn),
    Use(&'a Use),
    Notice(&'a str),
    End(journal::Closing, &'a str),
}

#[derive(Default)]
pub struct Talks {
    shown: Option<(Thread, Conversation)>,
    /// The one that the operator wants to see. Without one, it is the latest.
    chosen: Option<Thread>,
    pub moments: Vec<Moment>,
    pub at: usize,
    /// The first moment on screen.
    pub top: usize,
    /// Whether the selection stays where it is, and does not move on to what is new.
    pub is_still: bool,
    /// It goes up whenever what was said has changed.
    pub version: usize,
}

/// Every conversation that has begun by the moment that is shown, oldest first.
pub fn threads(timeline: &Timeline) -> Vec<Thread> {
    let sessions = timeline.sessions.iter().enumerate();
    let all = sessions.flat_map(|(session, it)| it.conversations().map(move |id| Thread { session, id }));
    let scope = |thread: &Thread| timeline.sessions[thread.session].call(thread.id).filter(|it| it.is_listed());
    let mut threads = Vec::from_iter(all.filter(|thread| scope(thread).is_some()));
    threads.sort_by_key(|thread| scope(thread).map(|scope| scope.opened.wall));
    threads
}

impl Talks {
    pub fn thread(&self) -> Option<Thread> {
        self.shown.as_ref().map(|(thread, _)| *thread)
    }

    pub fn conversation(&self) -> Option<&Conversation> {
        self.shown.as_ref().map(|(_, conversation)| conversation)
    }

    pub fn handle(&self, timeline: &Timeline) -> Option<Handle> {
        self.thread().map(|it| Handle { path: timeline.sessions[it.session].path().to_owned(), call: it.id })
    }

    pub fn said(&self, moment: Moment) -> Option<Said<'_>> {
        Some(match (self.conversation()?.entries.get(moment.entry)?, moment.tool_call) {
            (Entry::Turn(turn), Some(number)) => Said::Use(turn.uses.get(number)?),
            (Entry::Turn(turn), None) => Said::Turn(turn),
            (Entry::Prompt(text), _) => Said::Prompt(text),
            (Entry::Notice(text), _) => Said::Notice(text),
            (Entry::End(why, text), _) => Said::End(*why, text),
        })
    }

    pub fn selected(&self) -> Option<Moment> {
        self.moments.get(self.at).copied()
    }

    /// The turn that the selected moment is part of, or else the one that comes next.
    pub fn selected_turn(&self) -> Option<usize> {
        let (conversation, moment) = (self.conversation()?, self.selected()?);
        let number = |entry: &Entry| if let Entry::Turn(turn) = entry { Some(turn.number) } else { None };
        Some(conversation.entries[moment.entry..].iter().find_map(number).unwrap_or(conversation.next_number()))
    }

    pub fn choose(&mut self, thread: Thread) {
        (self.chosen, self.is_still) = (Some(thread), false);
    }

    pub fn go(&mut self, motion: Motion) {
        self.pick(match motion {
            Motion::Up => self.at.saturating_sub(1),
            Motion::Down => self.at + 1,
            Motion::PageUp => self.at.saturating_sub(PAGE),
            Motion::PageDown => self.at + PAGE,
            Motion::Top => 0,
            Motion::Bottom => usize::MAX,
        });
        self.is_still = motion != Motion::Bottom;
    }

    pub fn pick(&mut self, moment: usize) {
        (self.at, self.is_still, self.chosen) = (moment.min(self.moments.len().saturating_sub(1)), true, self.thread());
    }

    /// Brings it to the moment that is shown. Returns whether anything has changed.
    pub fn advance(&mut self, timeline: &Timeline) -> Result<bool, journal::Error> {
        let (threads, at) = (threads(timeline), self.at);
        let wanted = self.chosen.filter(|chosen| threads.contains(chosen)).or(threads.last().copied());
        let is_other = wanted != self.thread();
        if is_other {
            (self.shown, self.is_still) = (wanted.map(|thread| (thread, Conversation::new(thread.id))), false);
            self.moments.clear();
        }
        let Some((thread, conversation)) = &mut self.shown else { return Ok(is_other) };
        let changed = conversation.refresh(&timeline.sessions[thread.session])?;
        if let Some(first) = changed {
            self.version += 1;
            self.moments.truncate(self.moments.partition_point(|moment| moment.entry < first));
            for (number, entry) in conversation.entries.iter().enumerate().skip(first) {
                let moment = |tool_call, call: Option<CallId>| {
                    let spot = call.and_then(|call| find(timeline, thread.session, call));
                    Moment { entry: number, tool_call, spot }
                };
                let turn = if let Entry::Turn(turn) = entry { Some(turn) } else { None };
                self.moments.push(moment(None, turn.and_then(|turn| turn.call)));
                let uses = turn.into_iter().flat_map(|turn| turn.uses.iter().enumerate());
                self.moments.extend(uses.map(|(place, it)| moment(Some(place), it.by.map(|by| by.call))));
            }
        }
        let last = self.moments.len().saturating_sub(1);
        let latest = self.moments.partition_point(|moment| moment.entry < self.moments[last].entry);
        let waits = |moment: &Moment| moment.spot.is_some_and(|spot| timeline.get(spot).1.awaits_operator());
        self.at = match self.is_still {
            true => self.at.min(last),
            false => self.moments[latest..].iter().position(waits).map_or(last, |place| latest + place),
        };
        Ok(is_other || changed.is_some() || self.at != at)
    }
}

/// A call that serves a conversation is in its session, unless an equal write came first in another.
fn find(timeline: &Timeline, own: usize, call: CallId) -> Option<Spot> {
    std::iter::once(own).chain(0..timeline.sessions.len()).find_map(|session| {
        let fold = &timeline.sessions[session].fold;
        let number = fold.number(call).filter(|number| fold.is_known(*number))?;
        Some(Spot { session: session as u32, call: number as u32 })
    })
}

impl Said<'_> {
    /// All of it, for the pane beside the conversation.
    pub fn text(&self) -> String {
        match self {
            Said::Prompt(text) | Said::Notice(text) | Said::End(_, text) => (*text).to_owned(),
            Said::Turn(turn) => {
                let thinking = Some(turn.reply.thinking()).filter(|it| !it.is_empty());
                let asked = turn.reply.tool_calls().map(|call| format!("{} {}", call.name, call.arguments));
                let parts = thinking.map(|it| format!("(thinking) {it}")).into_iter().chain([turn.reply.text()]);
                Vec::from_iter(parts.chain(asked).filter(|part| !part.is_empty())).join("\n\n")
            }
            Said::Use(it) => {
                let told = it.told.as_ref().map_or("", |told| &told.text);
                format!("{} {}\n\n{told}", it.asked.name, it.asked.arguments)
            }
        }
    }
}
