//! Runs conversations, playbooks, probes and compensations on the worker thread.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::reply::Reply;
use crate::config::playbook::Playbook;
use crate::engine::{Approval, CallId};
use crate::harness;
use crate::harness::llm_loop::{Fork, LlmLoop, Setup};
use crate::harness::playbook::{self, RunEvent};
use crate::harness::probe::{self, Probe};
use crate::runtime::{Error, NewCall, Runtime};
use crate::session::{CallLocator, Severity};

pub enum HarnessJob {
    Converse(ConversationStart, Option<String>),
    Playbook(Box<Playbook>, Option<String>),
    Compensate(CallLocator),
    PlanProbe(Box<NewCall>),
    /// Sends the probe that was planned under this number.
    Probe(usize),
}

/// The conversation that a prompt continues, if any.
#[derive(Clone, Debug)]
pub enum ConversationStart {
    New,
    FollowUp(CallLocator),
    Fork(CallLocator, usize),
}

#[derive(Default)]
pub struct HarnessRunner {
    /// The conversations that were begun here, and wait for another prompt.
    idle_conversations: RefCell<HashMap<CallId, LlmLoop>>,
    /// The latest probe that the operator has been asked about, and how many have been planned.
    planned: RefCell<Option<Probe>>,
    plans: Cell<usize>,
}

impl HarnessRunner {
    pub async fn run(&self, runtime: &Runtime, task: HarnessJob, send_reply: &impl Fn(Reply)) -> Result<Reply, Error> {
        match task {
            HarnessJob::Converse(start, prompt) => {
                let mut llm_loop = self.open(runtime, start, prompt.as_deref())?;
                send_reply(Reply::ConversationStarted(llm_loop.conversation()));
                llm_loop.run(runtime).await?;
                self.idle_conversations.borrow_mut().insert(llm_loop.conversation().call, llm_loop);
                Ok(Reply::Finished)
            }
            HarnessJob::Playbook(playbook, id) => {
                run_playbook(runtime, &playbook, &id.unwrap_or_else(playbook::new_id), send_reply).await
            }
            HarnessJob::PlanProbe(new) => {
                let probe = probe::plan(runtime, *new, None).await?;
                let text = probe.describe();
                let number = self.plans.get() + 1;
                self.planned.replace(Some(probe));
                self.plans.set(number);
                Ok(Reply::ProbePlanned { number, text })
            }
            HarnessJob::Probe(number) => {
                let probe = if number == self.plans.get() { self.planned.take() } else { None };
                let probe = probe.ok_or_else(|| Error::Refused("a later probe has taken this one's place".into()))?;
                Ok(Reply::Report { title: "Probe".into(), lines: probe.run(runtime).await?.lines() })
            }
            HarnessJob::Compensate(locator) => {
                let started = harness::compensate(runtime, &locator, None, Approval::Ask).await?;
                let call = started.handle.call;
                let was_known = started.was_known;
                send_reply(Reply::Started(started.handle));
                let message = format!("Call {call} already compensates it, so no new call was made.");
                Ok(if was_known { Reply::Toast(message, Severity::Plain) } else { Reply::Finished })
            }
        }
    }

    /// A conversation from elsewhere is followed up in a fork that keeps all of it.
    fn open(&self, runtime: &Runtime, start: ConversationStart, prompt: Option<&str>) -> Result<LlmLoop, Error> {
        let setup = || Setup::new(runtime, &runtime.loader.load()?, &[], Approval::Ask);
        let (original, turn) = match start {
            ConversationStart::New => return LlmLoop::start(runtime, setup()?, prompt.unwrap_or_default()),
            ConversationStart::FollowUp(original)
                if let Some(mut llm_loop) = self.idle_conversations.borrow_mut().remove(&original.call) =>
            {
                llm_loop.follow_up(runtime, prompt.unwrap_or_default())?;
                return Ok(llm_loop);
            }
            ConversationStart::FollowUp(original) => (original, None),
            ConversationStart::Fork(original, turn) => (original, Some(turn)),
        };
        let mut setup = setup()?;
        let fork = Fork::at(original.path, original.call, turn)?;
        setup.peers.retain(|peer| fork.peers.contains(&peer.name));
        LlmLoop::fork(runtime, setup, fork, prompt)
    }
}

async fn run_playbook(
    runtime: &Runtime,
    playbook: &Playbook,
    id: &str,
    send_reply: &impl Fn(Reply),
) -> Result<Reply, Error> {
    // The screen has to know that the session is its own, before quitting could cut it short.
    runtime.own_session()?;
    send_reply(Reply::Toast(format!("This is run {id} of {}.", playbook.name), Severity::Plain));
    let report = |event: RunEvent<'_>| {
        if matches!(event, RunEvent::Waiting) {
            send_reply(Reply::Toast(
                format!("Another process is at work on run {id}, so this one waits."),
                Severity::Doubt,
            ));
        }
    };
    let outcome = playbook::run(runtime, playbook, id, Approval::Ask, &report).await?;
    let why = runtime.read_call(&outcome.handle, |_, call| call.explain())?;
    let resumption = if outcome.can_resume { format!(" Run it with the id {id} to go on.") } else { String::new() };
    Ok(Reply::Toast(
        format!("{why}{resumption}"),
        if outcome.stop.is_none() { Severity::Good } else { Severity::Doubt },
    ))
}
