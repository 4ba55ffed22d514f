//! Sends the answers to a server's questions.

use std::time::Duration;

use reqwest::Method;
use serde_json::Value;

use super::driver::McpDriver;
use crate::engine::{Question, QuestionChannel, StopReason};
use crate::journal::{self, Event, Note};
use crate::protocol::mcp::{elicitation, request};
use crate::secrets::mask::Reveal;

impl McpDriver {
    pub(super) async fn send_answer(&self, index: usize, budget: Option<Duration>) -> Result<(), journal::Error> {
        let question = self.driver.call().questions()[index].clone();
        let (requests, given) = {
            let session = self.driver.recorder.session();
            let (requests, given) = session.with_reveal(Reveal::Everything, || {
                (
                    session.questions().input_requests(&session.calls()[self.driver.index], &question),
                    session.questions().operator_responses(&question),
                )
            });
            (requests?, given?)
        };
        let mut responses = requests.responses(&given, &self.driver.rules.roots);
        match &question.via {
            QuestionChannel::Task(task) => self.update_task(task, responses).await,
            QuestionChannel::Request => {
                let result = responses.remove("").filter(|result| !result.is_null());
                if self.respond(&question, result.ok_or_else(elicitation::rejection))? {
                    Ok(())
                } else {
                    self.give_up("the connection on which it asked is gone")
                }
            }
            QuestionChannel::Round if let Some(link) = self.client.ready_link() => {
                self.transmit(&link, budget, requests.next_round(responses))
            }
            // The question stays open, since nothing has been sent.
            QuestionChannel::Round => {
                match self.driver.within_budget(self.client.connect(&self.driver.overrides)).await? {
                    Some(Err(cause)) => self.give_up(&cause.text),
                    _ => Ok(()),
                }
            }
        }
    }

    /// Lets a server that is still waiting for an answer know that none will come.
    pub(super) fn reject_open_questions(&self) -> Result<(), journal::Error> {
        let call = self.driver.call().clone();
        let left = call.attempts.last().and_then(|attempt| attempt.abandoned).map(|(at, _)| (at, false));
        for question in call.questions() {
            if question.is_ours && question.via == QuestionChannel::Request && question.closed == left {
                self.respond(question, Err(elicitation::rejection()))?;
            }
        }
        Ok(())
    }

    /// Answers a server's own request, and says whether its link was still there.
    fn respond(&self, question: &Question, answer: Result<Value, Value>) -> Result<bool, journal::Error> {
        let session = self.driver.recorder.session();
        let Some((asked_on, id)) = session.with_reveal(Reveal::Everything, || session.questions().origin(question))?
        else {
            return Ok(false);
        };
        drop(session);
        let Some(link) = self.client.links().into_iter().find(|link| link.id == asked_on) else {
            return Ok(false);
        };
        link.notify(Method::POST, request::reply(link.era(), &id, answer))?;
        Ok(true)
    }

    fn give_up(&self, cause: &str) -> Result<(), journal::Error> {
        let peer = self.driver.connection.address.identity;
        let text = format!("its answer could not be sent: {cause}");
        self.driver.recorder.record(Event::Note(Note { peer, call: Some(self.driver.id), text }))?;
        self.driver.record_stop(StopReason::Doubt)
    }
}
