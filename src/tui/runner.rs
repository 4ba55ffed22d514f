//! Runs the harness on the desk's thread, for the screen.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::overlay::Report;
use super::worker::Reply;
use crate::config::playbook::Playbook;
use crate::engine::{Approval, CallId};
use crate::harness::llm_loop::{Agent, Fork, Setup};
use crate::harness::playbook::{self, News};
use crate::harness::probe::{self, Probe};
use crate::harness::{self};
use crate::runtime::{Desk, Error, NewCall};
use crate::session::{Handle, Tone};

pub enum Task {
    Talk(Opening, Option<String>),
    Playbook(Box<Playbook>, Option<String>),
    Compensate(Handle),
    PlanProbe(Box<NewCall>),
    /// Sends the probe that was planned under this number.
    Probe(usize),
}

/// What a prompt goes on from.
#[derive(Clone, Debug)]
pub enum Opening {
    New,
    FollowUp(Handle),
    Fork(Handle, usize),
}

#[derive(Default)]
pub struct Runner {
    /// The conversations that were begun here, and wait for another prompt.
    resting: RefCell<HashMap<CallId, Agent>>,
    /// The latest probe that the operator has been asked about, and how many have been planned.
    planned: RefCell<Option<Probe>>,
    plans: Cell<usize>,
}

impl Runner {
    pub async fn run(&self, desk: &Desk, task: Task, tell: &impl Fn(Reply)) -> Result<Reply, Error> {
        match task {
            Task::Talk(opening, prompt) => {
                let mut agent = self.open(desk, opening, prompt.as_deref())?;
                tell(Reply::Talking(agent.conversation()));
                agent.run(desk).await?;
                self.resting.borrow_mut().insert(agent.conversation().call, agent);
                Ok(Reply::Finished)
            }
            Task::Playbook(playbook, id) => play(desk, &playbook, &id.unwrap_or_else(playbook::new_id), tell).await,
            Task::PlanProbe(new) => {
                let probe = probe::plan(desk, *new, None).await?;
                let (text, number) = (probe.describe(), self.plans.get() + 1);
                self.planned.replace(Some(probe));
                self.plans.set(number);
                Ok(Reply::Probable { number, text })
            }
            Task::Probe(number) => {
                let probe = self.planned.borrow_mut().take_if(|_| number == self.plans.get());
                let probe = probe.ok_or_else(|| Error::Refused("a later probe has taken this one's place".into()))?;
                Ok(Reply::Report(Report::new("Probe".into(), probe.run(desk).await?.lines())))
            }
            Task::Compensate(handle) => {
                let started = harness::compensate(desk, &handle, None, Approval::Ask).await?;
                let (call, was_known) = (started.handle.call, started.was_known);
                tell(Reply::Started(started.handle));
                let told = format!("Call {call} already compensates it, so no new call was made.");
                Ok(if was_known { Reply::Told(told, Tone::Plain) } else { Reply::Finished })
            }
        }
    }

    /// A conversation from elsewhere is followed up in a fork that keeps all of it.
    fn open(&self, desk: &Desk, opening: Opening, prompt: Option<&str>) -> Result<Agent, Error> {
        let setup = || Setup::new(desk, &desk.source.load()?, &[], Approval::Ask);
        let (original, turn) = match opening {
            Opening::New => return Agent::start(desk, setup()?, prompt.unwrap_or_default()),
            Opening::FollowUp(it) if let Some(mut agent) = self.resting.borrow_mut().remove(&it.call) => {
                return agent.follow_up(desk, prompt.unwrap_or_default()).map(|()| agent);
            }
            Opening::FollowUp(original) => (original, None),
            Opening::Fork(original, turn) => (original, Some(turn)),
        };
        let (mut setup, fork) = (setup()?, Fork::at(original.path, original.call, turn)?);
        setup.peers.retain(|peer| fork.peers.contains(&peer.name));
        Agent::fork(desk, setup, fork, prompt)
    }
}

async fn play(desk: &Desk, playbook: &Playbook, id: &str, tell: &impl Fn(Reply)) -> Result<Reply, Error> {
    // The screen has to know that the session is its own, before quitting could cut it short.
    desk.own()?;
    tell(Reply::Told(format!("This is run {id} of {}.", playbook.name), Tone::Plain));
    let report = |news: News<'_>| {
        if matches!(news, News::Waiting) {
            tell(Reply::Told(format!("Another process is at work on run {id}, so this one waits."), Tone::Doubt));
        }
    };
    let outcome = playbook::run(desk, playbook, id, Approval::Ask, &report).await?;
    let why = desk.read(&outcome.handle, |_, call| call.why())?;
    let resumption = if outcome.may_go_on { format!(" Run it with the id {id} to go on.") } else { String::new() };
    Ok(Reply::Told(format!("{why}{resumption}"), if outcome.stop.is_none() { Tone::Good } else { Tone::Doubt }))
}
