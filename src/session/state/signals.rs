//! Feeds a link's frames to its MCP decoder, and gives what that signals to the calls and the peers.

use std::time::Duration;

use super::{Health, Link, MAX_WARNINGS, SessionState};
use crate::engine::{AbandonReason, CallEvent, Digest, MessageRef, Outcome};
use crate::journal::{Frame, LinkId};
use crate::protocol::jsonrpc::AttemptRef;
use crate::protocol::mcp::{Preparsed, Signal};

/// How long after an answer a cancellation may still arrive that was sent before the client had read it.
const CROSSING_WINDOW: Duration = Duration::from_secs(2);

impl SessionState {
    pub(super) fn decode(&mut self, id: LinkId, feed: impl FnOnce(&mut SessionState, &mut Link)) -> Vec<Signal> {
        // Its `open` may be the line that is damaged, and its frames still count.
        let mut link = self.links.remove(&id).unwrap_or_default();
        feed(self, &mut link);
        let sender = std::mem::take(&mut self.tapped.sender);
        let mut for_owner = Vec::new();
        for signal in link.decoder.take_signals() {
            match signal {
                Signal::Event(call, CallEvent::Concluded { attempt, outcome, answer }) => {
                    self.take_pulse(link.peer, &outcome);
                    self.conclude(call, attempt, outcome, answer);
                }
                Signal::Event(call, CallEvent::ProtocolViolated(text)) if !self.calls[call].target.is_work() => {
                    self.list_finding(link.peer, &format!("{}: {text}", self.calls[call].target.method));
                    self.tell(call, CallEvent::ProtocolViolated(text));
                }
                Signal::Event(call, fact) => {
                    if let Some(fact) = self.cancelled_by(&sender, call, fact) {
                        self.tell(call, fact);
                    }
                }
                Signal::Violation(call, text) => self.breach(link.peer, call, text),
                Signal::Listed(tools, mirrors) => self.take_tools(link.peer, &tools, mirrors),
                Signal::ResourcesOrPromptsChanged => {
                    self.peer_mut(link.peer).into_iter().for_each(|it| it.resource_list_changes += 1)
                }
                Signal::Round(ticket, question) => self.take_round(ticket, question),
                Signal::ServerRequestClosed(source, is_answer) => self.take_reply(source, is_answer),
                Signal::Task(id, news, by, reply) => self.take_task_news(link.peer, id, *news, by, reply),
                Signal::ServerRequest { id, method, question } => {
                    if !question.is_some_and(|question| self.take_request(link.peer, question)) {
                        for_owner.push(Signal::ServerRequest { id, method, question: None });
                    }
                }
                Signal::SharedCancellation { open, answered } => self.take_shared_cancellation(&open, &answered),
                Signal::Warning(text) => self.warn_about(link.peer, &text),
                other => for_owner.push(other),
            }
        }
        self.links.insert(id, link);
        for_owner
    }

    /// Clients without a session number their requests alike, so a cancellation ends a request only if no other can
    /// be meant. `answered` has the latest first.
    fn take_shared_cancellation(&mut self, open: &[AttemptRef], answered: &[AttemptRef]) {
        let may_have_crossed = |ticket: &&AttemptRef| {
            let answered_at = self.calls[ticket.call].attempts.get(ticket.attempt).and_then(|it| it.answered_at());
            answered_at.is_some_and(|at| self.last.steady.since(at) < CROSSING_WINDOW)
        };
        let mut meant: Vec<AttemptRef> = open.iter().chain(answered.iter().filter(may_have_crossed)).copied().collect();
        if meant.is_empty() {
            meant.extend(answered.first());
        }
        if let [AttemptRef { call, attempt }] = meant[..] {
            self.tell(call, CallEvent::Abandoned { attempt, why: AbandonReason::Quit });
            if !open.is_empty() {
                self.tell(call, CallEvent::CancelRequested { attempt });
            }
            return;
        }
        for ticket in meant {
            self.tell(ticket.call, CallEvent::ClientMayHaveLeft);
        }
    }

    pub(super) fn conclude(&mut self, call: usize, attempt: usize, outcome: Outcome, answer: Option<MessageRef>) {
        if let (Outcome::Success, Some((_, member))) = (&outcome, answer) {
            self.definitions.note_success(call, member);
        }
        self.tell(call, CallEvent::Concluded { attempt, outcome, answer });
    }

    /// Takes note of a breach that is in no call's own answer. It may have come while a `call` was waiting.
    pub(super) fn breach(&mut self, peer: Digest, call: Option<usize>, text: String) {
        self.warn_about(peer, &text);
        self.list_finding(peer, &text);
        call.into_iter().for_each(|call| self.tell(call, CallEvent::ProtocolViolated(text.clone())));
    }

    pub(super) fn list_finding(&mut self, peer: Digest, text: &str) {
        let text = format!("{}: {text}", self.peer_name(peer));
        if self.findings.len() < MAX_WARNINGS && !self.findings.contains(&text) {
            self.findings.push(text);
        }
    }

    pub(super) fn take_pulse(&mut self, identity: Digest, outcome: &Outcome) {
        match (self.peer_mut(identity), outcome) {
            (Some(peer), Outcome::Success | Outcome::Accepted | Outcome::Deferred | Outcome::Failure(_)) => {
                peer.health = Health::Up
            }
            (Some(peer), Outcome::NotSent(cause)) => peer.health = Health::Down(cause.text.to_string()),
            _ => {}
        }
    }

    pub(super) fn sent(&mut self, link: &mut Link, frame: &Frame<'_>, gist: Option<&Preparsed<'_>>) {
        if frame.http.is_some() {
            self.tapped.sender = self.sender_of(link.peer, frame);
        }
        link.decoder.sent(frame, gist, self.body(), |asking, member| {
            let ticket = match frame.call.and_then(|id| self.call_index(id)) {
                Some(call) if asking.round().is_some() && self.calls[call].awaits_round() => self.carry_on(call),
                Some(call) => {
                    self.tell(call, CallEvent::Sending);
                    AttemptRef { call, attempt: self.calls[call].attempts.len() - 1 }
                }
                None => self.observe(link.peer, frame, asking, member),
            };
            asking.round().into_iter().for_each(|round| self.change(ticket.call, CallEvent::InputSent(round)));
            if !self.findings.is_empty() {
                self.mention_change(ticket.call);
            }
            ticket
        });
    }
}
