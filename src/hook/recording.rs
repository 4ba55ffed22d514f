//! The recording of one agent's session, which each of its hooks has open for a moment.

use std::rc::Rc;
use std::time::{Duration, Instant};

use super::guarded_call::GuardedCall;
use super::{Error, Hook};
use crate::engine::{CallId, Digest};
use crate::import::agents::hook::HookEvent;
use crate::import::observed::{ObservedCall, Outcome};
use crate::import::observed_records::AttemptRecords;
use crate::import::tool_use::ToolUse;
use crate::journal::{self, AgentSession, Event, LinkId, Observed, ObservedOutcome, Open, ReportedOutcomeKind};
use crate::runtime::Recorder;
use crate::session::state::OpenAttempt;
use crate::session::{self, LockedHookState};

/// How long an operator's action may own the recording.
const OWNER_TIMEOUT: Duration = Duration::from_secs(10);
const OWNER_PAUSE: Duration = Duration::from_millis(5);
/// A longer result is left to the agent's own file, since every later hook reads the recording again.
const MAX_RESULT_BYTES: usize = 256 << 10;

pub struct HookRecording {
    pub recorder: Recorder,
    locked: LockedHookState,
    config: crate::config::ConfigLoader,
}

/// The record that makes a session a hook's.
pub fn agent_record(hook: &Hook, event: &HookEvent) -> Event<'static> {
    let (id, directory) = (event.session.clone(), event.directory.clone());
    Event::Agent(Box::new(AgentSession {
        agent: hook.agent.name().into(),
        id,
        directory,
        title: String::new(),
        is_hook: true,
    }))
}

impl HookRecording {
    pub fn open(hook: &Hook, event: &HookEvent) -> Result<HookRecording, Error> {
        let store = hook.store();
        let mut locked = store.lock_hook_state(hook.agent.name(), &event.session)?;
        let path = store.home.sessions().join(&locked.state.recording);
        let began = Instant::now();
        let recorder = loop {
            if !path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) {
                let recorder = Recorder::create(&store, Rc::default())?;
                recorder.record(agent_record(hook, event))?;
                locked.state.recording = format!("{}.jsonl", recorder.session().id());
                locked.save()?;
                break recorder;
            }
            match Recorder::reopen(&store, &path, Rc::default())? {
                Some(recorder) => break recorder,
                None if began.elapsed() < OWNER_TIMEOUT.min(hook.time_left()) => std::thread::sleep(OWNER_PAUSE),
                None => return Err(session::Error::Locked { path, waited: began.elapsed() }.into()),
            }
        };
        Ok(HookRecording { recorder, locked, config: hook.loader.clone() })
    }

    /// The link of a call's peer. From now on, that peer's records are withheld as its rules say.
    pub fn link(&self, call: &GuardedCall) -> Result<LinkId, journal::Error> {
        let peer = call.peer();
        let identity = peer.identity;
        self.recorder.apply_privacy_rules(identity, &call.configured)?;
        let known = self.recorder.session().state.peers.iter().position(|peer| peer.record.identity == identity);
        let link = LinkId(known.unwrap_or(self.recorder.session().state.peers.len()) as u32 + 1);
        if known.is_none() {
            self.recorder.record(Event::Peer(peer))?;
        }
        if self.recorder.session().state.peer_on_link(link) != identity {
            self.recorder.record(Event::Open(Open { link, peer: identity }))?;
        }
        self.recorder.sink.declare_link(link, identity);
        Ok(link)
    }

    /// Records the start of an attempt. Returns the id of its records, which holds the agent's id for it.
    pub fn record_start(&self, call: &GuardedCall, held_as: Option<CallId>) -> Result<String, journal::Error> {
        let link = self.link(call)?;
        let request = call.fingerprints(&self.recorder)?.first().copied();
        let source = call.source(&self.recorder)?;
        let id = format!("{}:{source}", self.recorder.session().rows().count());
        let records = AttemptRecords { call: &call.observed, tool_use: &call.tool_use, link, id: &id };
        let rules = Some(call.rules.clone());
        records.start(|start| {
            self.recorder.record(Event::Observed(Box::new(Observed { call: held_as, request, rules, ..start })))
        })?;
        Ok(id)
    }

    /// Records a request that the hook has stopped.
    pub fn record_refusal(&self, call: &GuardedCall, reason: &str) -> Result<(), journal::Error> {
        let id = self.record_start(call, None)?;
        self.record_end(&call.observed, &call.tool_use, (&id, self.link(call)?), &Outcome::not_sent(reason))
    }

    pub fn record_outcome(&mut self, event: &HookEvent, call: &GuardedCall, outcome: &Outcome) -> Result<(), Error> {
        let link = self.link(call)?;
        let source = &call.source(&self.recorder)?;
        let is_own = |id: &str, open: &OpenAttempt| source_of(id) == source && open.link == link;
        // A subagent's call can end after the turn has.
        let given_up = || {
            let session = self.recorder.session();
            let mut attempts = session.state.observed().given_up_attempts();
            attempts
                .find(|(id, open)| !call.observed.source_id.is_empty() && is_own(id, open))
                .map(|(id, _)| id.to_owned())
        };
        let open = self.open_attempts().into_iter().rfind(|(id, open)| is_own(id, open));
        let id = match open.map(|(id, _)| id).or_else(given_up) {
            Some(id) => id,
            // The agent reports the hook's own denial as an error.
            None if self.recorder.session().state.observed().call_with_source(source).is_some() => return Ok(()),
            None => self.record_start(call, None)?,
        };
        // Codex gives a hook no exit code, and its own file has one.
        let lacks_code = matches!(outcome, Outcome::Exited(exit) if exit.code.is_none() && !exit.is_error);
        let stated = if lacks_code { calls_in_transcript(event) } else { Vec::new() };
        let stated =
            stated.iter().rfind(|stated| stated.source_id == *source).and_then(|stated| stated.outcomes.last());
        let outcome = stated.map(|(_, outcome)| outcome).filter(|stated| !stated.is_backgrounded()).unwrap_or(outcome);
        self.record_end(&call.observed, &call.tool_use, (&id, link), outcome)?;
        Ok(self.commit()?)
    }

    fn record_end(
        &self,
        call: &ObservedCall,
        tool_use: &ToolUse,
        (id, link): (&str, LinkId),
        outcome: &Outcome,
    ) -> Result<(), journal::Error> {
        AttemptRecords { call, tool_use, link, id }.outcome(outcome, |mut record: ObservedOutcome<'_>| {
            let is_too_long = record.result.is_some_and(|result| result.get().len() > MAX_RESULT_BYTES);
            if is_too_long && (record.how.is_some() || outcome.is_plain_result()) {
                (record.result, record.how) = (None, record.how.or(Some(ReportedOutcomeKind::Success)));
            }
            self.recorder.record(Event::Outcome(record)).map(drop)
        })
    }

    /// In the order in which they began.
    fn open_attempts(&self) -> Vec<(String, OpenAttempt)> {
        let session = self.recorder.session();
        let mut open = Vec::from_iter(session.state.observed().open_attempts().map(|(id, open)| (id.to_owned(), open)));
        open.sort_by_key(|(_, open)| (open.attempt.call, open.attempt.attempt));
        open
    }

    /// Records what the agent's own file says of the open calls. No hook is told of some timeouts and interrupts, or
    /// of the end of a command in the background.
    pub fn read_transcript(&mut self, event: &HookEvent) -> Result<(), Error> {
        let open = self.open_attempts();
        let stated = if open.is_empty() { Vec::new() } else { calls_in_transcript(event) };
        let before = self.recorder.sink.len();
        for (id, OpenAttempt { link, attempt }) in open {
            let Some(call) = stated.iter().rfind(|call| !call.source_id.is_empty() && call.source_id == source_of(&id))
            else {
                continue;
            };
            let is_in_background = self.recorder.call(attempt.call).attempts[attempt.attempt].is_in_background;
            for (_, outcome) in
                call.outcomes.iter().filter(|(_, outcome)| !(is_in_background && outcome.is_backgrounded()))
            {
                self.protect_link(link)?;
                self.record_end(call, &ToolUse::of(call), (&id, link), outcome)?;
            }
        }
        if self.recorder.sink.len() > before {
            self.commit()?;
        }
        Ok(())
    }

    /// Applies the privacy rules of the peer on a link that an earlier hook opened.
    fn protect_link(&self, link: LinkId) -> Result<(), Error> {
        let identity = self.recorder.session().state.peer_on_link(link);
        let name =
            self.recorder.session().state.peer(identity).map(|peer| peer.record.name.clone()).unwrap_or_default();
        self.recorder
            .apply_privacy_rules(identity, &super::guarded_call::configured_peer(&self.config.load()?, &name))?;
        self.recorder.sink.declare_link(link, identity);
        Ok(())
    }

    /// Ends the open attempts, apart from those in the background.
    pub fn end_open_attempts(&mut self, outcome: &Outcome) -> Result<(), journal::Error> {
        let mut open = self.open_attempts();
        open.retain(|(_, open)| !self.recorder.call(open.attempt.call).attempts[open.attempt.attempt].is_in_background);
        for (id, open) in &open {
            self.record_end(&ObservedCall::default(), &ToolUse::default(), (id, open.link), outcome)?;
        }
        if open.is_empty() { Ok(()) } else { self.commit() }
    }

    /// Makes the records durable, and tells the index of them.
    pub fn commit(&mut self) -> Result<(), journal::Error> {
        self.recorder.sync()?;
        self.announce()?;
        self.locked.save()
    }

    /// Tells the index that the recording has grown.
    pub fn announce(&self) -> Result<(), journal::Error> {
        self.recorder.store.announce_adoption(self.recorder.session().path())
    }

    /// Whether the operator has approved the call in advance. An approval of one call is used up.
    pub fn take_approval(&mut self, call: &GuardedCall, fingerprints: &[Digest]) -> bool {
        let state = &mut self.locked.state;
        let once = state.approved.iter().position(|approved| fingerprints.first() == Some(approved));
        once.map(|position| state.approved.remove(position)).is_some()
            || state.granted.contains(&(call.peer().identity, call.observed.name.clone()))
    }

    pub fn approve_once(&mut self, call: &GuardedCall) -> Result<(), journal::Error> {
        self.link(call)?;
        self.locked.state.approved.extend(call.fingerprints(&self.recorder)?.first());
        self.locked.save()
    }

    pub fn grant(&mut self, call: &GuardedCall) -> Result<(), journal::Error> {
        self.locked.state.granted.push((call.peer().identity, call.observed.name.clone()));
        self.locked.save()
    }

    pub fn note_edit(&mut self, source_id: &str) -> Result<(), journal::Error> {
        self.locked.state.edited.push(source_id.to_owned());
        self.locked.save()
    }

    /// Whether a call ran with the operator's arguments.
    pub fn take_edit(&mut self, source_id: &str) -> Result<bool, journal::Error> {
        let edited = &mut self.locked.state.edited;
        let was_edited = edited.iter().position(|id| id == source_id).map(|position| edited.remove(position)).is_some();
        self.locked.save().map(|()| was_edited)
    }
}

fn source_of(record_id: &str) -> &str {
    record_id.split_once(':').map_or("", |(_, source)| source)
}

/// A file that cannot be read only leaves the open calls in doubt.
fn calls_in_transcript(event: &HookEvent) -> Vec<ObservedCall> {
    event.transcript.as_deref().and_then(|path| crate::import::recent_calls(path).ok()).unwrap_or_default()
}
