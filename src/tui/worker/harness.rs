//! Runs the harness on the desk's thread, for the screen.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::reply::Reply;
use crate::config::playbook::Playbook;
use crate::engine::{Approval, CallId};
use crate::harness::llm_loop::{Fork, LlmLoop, Setup};
use crate::harness::playbook::{self, RunEvent};
use crate::harness::probe::{self, Probe};
use crate::harness::{self};
use crate::runtime::{Error, NewCall, Runtime};
use crate::session::{CallLocator, Severity};
use crate::tui::overlays::report::Report;

pub enum HarnessJob {
    Converse(ConversationStart, Option<String>),
    Playbook(Box<Playbook>, Option<String>),
    Compensate(CallLocator),
    PlanProbe(Box<NewCall>),
    /// Sends the probe that was planned under this number.
    Probe(usize),
}

/// What a prompt goes on from.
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
    pub async fn run(&self, desk: &Runtime, task: HarnessJob, tell: &impl Fn(Reply)) -> Result<Reply, Error> {
        match task {
            HarnessJob::Converse(opening, prompt) => {
                let mut agent = self.open(desk, opening, prompt.as_deref())?;
                tell(Reply::ConversationStarted(agent.conversation()));
                agent.run(desk).await?;
                self.idle_conversations.borrow_mut().insert(agent.conversation().call, agent);
                Ok(Reply::Finished)
            }
            HarnessJob::Playbook(playbook, id) => {
                run_playbook(desk, &playbook, &id.unwrap_or_else(playbook::new_id), tell).await
            }
            HarnessJob::PlanProbe(new) => {
                let probe = probe::plan(desk, *new, None).await?;
                let (text, number) = (probe.describe(), self.plans.get() + 1);
                self.planned.replace(Some(probe));
                self.plans.set(number);
                Ok(Reply::ProbePlanned { number, text })
            }
            HarnessJob::Probe(number) => {
                let probe = self.planned.borrow_mut().take_if(|_| number == self.plans.get());
                let probe = probe.ok_or_else(|| Error::Refused("a later probe has taken this one's place".into()))?;
                Ok(Reply::Report(Report::new("Probe".into(), probe.run(desk).await?.lines())))
            }
            HarnessJob::Compensate(handle) => {
                let started = harness::compensate(desk, &handle, None, Approval::Ask).await?;
                let (call, was_known) = (started.handle.call, started.was_known);
                tell(Reply::Started(started.handle));
                let told = format!("Call {call} already compensates it, so no new call was made.");
                Ok(if was_known { Reply::Toast(told, Severity::Plain) } else { Reply::Finished })
            }
        }
    }

    /// A conversation from elsewhere is followed up in a fork that keeps all of it.
    fn open(&self, desk: &Runtime, opening: ConversationStart, prompt: Option<&str>) -> Result<LlmLoop, Error> {
        let setup = || Setup::new(desk, &desk.source.load()?, &[], Approval::Ask);
        let (original, turn) = match opening {
            ConversationStart::New => return LlmLoop::start(desk, setup()?, prompt.unwrap_or_default()),
            ConversationStart::FollowUp(it)
                if let Some(mut agent) = self.idle_conversations.borrow_mut().remove(&it.call) =>
            {
                return agent.follow_up(desk, prompt.unwrap_or_default()).map(|()| agent);
            }
            ConversationStart::FollowUp(original) => (original, None),
            ConversationStart::Fork(original, turn) => (original, Some(turn)),
        };
        let (mut setup, fork) = (setup()?, Fork::at(original.path, original.call, turn)?);
        setup.peers.retain(|peer| fork.peers.contains(&peer.name));
        LlmLoop::fork(desk, setup, fork, prompt)
    }
}

async fn run_playbook(desk: &Runtime, playbook: &Playbook, id: &str, tell: &impl Fn(Reply)) -> Result<Reply, Error> {
    // The screen has to know that the session is its own, before quitting could cut it short.
    desk.own_session()?;
    tell(Reply::Toast(format!("This is run {id} of {}.", playbook.name), Severity::Plain));
    let report = |news: RunEvent<'_>| {
        if matches!(news, RunEvent::Waiting) {
            tell(Reply::Toast(format!("Another process is at work on run {id}, so this one waits."), Severity::Doubt));
        }
    };
    let outcome = playbook::run(desk, playbook, id, Approval::Ask, &report).await?;
    let why = desk.read_call(&outcome.handle, |_, call| call.explain())?;
    let resumption = if outcome.can_resume { format!(" Run it with the id {id} to go on.") } else { String::new() };
    Ok(Reply::Toast(
        format!("{why}{resumption}"),
        if outcome.stop.is_none() { Severity::Good } else { Severity::Doubt },
    ))
}
