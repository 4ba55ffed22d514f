//! A peer's questions: taking the operator's answer, getting a model's, and sending either.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};

use crate::config::LlmConfig;
use crate::engine::{Approval, Call, CallId, Goal, Question, QuestionChannel, StopReason};
use crate::journal::{self, Answered, Block, CallOnly, Event, Note, Stopped};
use crate::protocol::llm::{self, LlmReply, Message, RequestSettings};
use crate::protocol::mcp::elicitation::{self, Sampling};
use crate::protocol::mcp::request;
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::live_session::LiveSession;
use crate::runtime::{Error, Limits, Runtime};
use crate::secrets::mask::Reveal;
use crate::util::json::Object;

impl LiveSession {
    /// Records the answer to a question, and sets the engine to work if it is not already.
    pub fn answer(
        &self,
        number: usize,
        call: &Call,
        question: usize,
        responses: Option<Object>,
        against: Option<&str>,
    ) -> Result<&'static str, Error> {
        let Some((_, asked)) = call.open_question().filter(|(open, _)| *open == question) else {
            return Err(Error::Refused(format!("call {} is not waiting for an answer to that question", call.id)));
        };
        // Only a server's own request can be answered with an error. Any other refusal is giving up.
        let is_refusal =
            responses.iter().flat_map(Object::values).any(Value::is_null) && asked.via != QuestionChannel::Request;
        if !call.has_active_run() && responses.is_some() && (!is_refusal || asked.via != QuestionChannel::Round) {
            let limits = Limits { is_attended: true, ..Limits::default() };
            let goal = if asked.via == QuestionChannel::Round { Goal::Complete } else { Goal::Attach };
            self.start_run(number, goal, Approval::Ask, limits, None, against)?;
        }
        if is_refusal {
            self.recorder.record(Event::Cancel(CallOnly { call: call.id }))?;
            return Ok("given up on, since its request cannot be refused in any other way");
        }
        self.recorder.record(Event::Answer(Answered { call: call.id, question, responses }))?;
        Ok("answered")
    }
}

impl CallDriver {
    pub async fn reply(&self, number: usize, budget: Option<Duration>) -> Result<(), journal::Error> {
        let question = self.recorder.call(self.index).questions()[number].clone();
        let (asked, given) = {
            let session = self.recorder.session();
            let (asked, given) = session.with_reveal(Reveal::Everything, || {
                (session.input_requests(&session.calls()[self.index], &question), session.operator_responses(&question))
            });
            (asked?, given?)
        };
        let mut responses = asked.responses(&given, &self.rules.roots);
        match &question.via {
            QuestionChannel::Task(task) => self.update_task(task, responses).await,
            QuestionChannel::Request => {
                let result = responses.remove("").filter(|result| !result.is_null());
                match self.respond(&question, result.ok_or_else(elicitation::rejection))? {
                    true => Ok(()),
                    false => self.give_up("the connection on which it asked is gone"),
                }
            }
            QuestionChannel::Round if let Some(link) = self.connection.ready_link() => {
                self.transmit(&link, budget, asked.next_round(responses))
            }
            // The question stays open, since nothing has been sent.
            QuestionChannel::Round => match self.within_budget(self.connection.connect(&self.overrides)).await? {
                Some(Err(cause)) => self.give_up(&cause.text),
                _ => Ok(()),
            },
        }
    }

    /// Lets a server that is still waiting for an answer know that none will come.
    pub fn reject_open_questions(&self) -> Result<(), journal::Error> {
        let call = self.recorder.call(self.index).clone();
        let left = call.attempts.last().and_then(|attempt| attempt.abandoned).map(|(at, _)| (at, false));
        let mut dropped =
            call.questions().iter().filter(|it| it.is_ours && it.via == QuestionChannel::Request && it.closed == left);
        dropped.try_for_each(|question| self.respond(question, Err(elicitation::rejection())).map(drop))
    }

    /// Answers a server's own request, and says whether its link was still there.
    fn respond(&self, question: &Question, answer: Result<Value, Value>) -> Result<bool, journal::Error> {
        let session = self.recorder.session();
        let Some((asked_on, id)) = session.with_reveal(Reveal::Everything, || session.question_origin(question))?
        else {
            return Ok(false);
        };
        drop(session);
        let Some(link) = self.connection.links().into_iter().find(|link| link.id == asked_on) else { return Ok(false) };
        link.notify(Method::POST, request::reply(link.era(), &id, answer)).map(|()| true)
    }

    fn give_up(&self, cause: &str) -> Result<(), journal::Error> {
        let (peer, text) = (self.connection.address.identity, format!("its answer could not be sent: {cause}"));
        self.recorder.record(Event::Note(Note { peer, call: Some(self.id), text }))?;
        self.recorder.record(Event::Stop(Stopped { call: self.id, why: StopReason::Doubt })).map(drop)
    }
}

impl Runtime {
    /// Has the configured model go on with a server's conversation, which the operator has approved.
    /// The model is given nothing else, and no tools. Returns the result for the server.
    pub async fn sample(&self, asker: CallId, sampling: &Sampling) -> Result<Value, Error> {
        self.check_may_show_llm(asker)?;
        let missing =
            || Error::Refused("no model is configured; add a [model] table, or write the reply yourself".into());
        let configured = self.source.load()?.model.ok_or_else(missing)?;
        let max_tokens = configured.max_tokens.into_iter().chain(sampling.max_tokens).min();
        let model = LlmConfig { system: sampling.system.clone(), max_tokens, ..configured };

        let said =
            |text: &String| LlmReply { content: vec![Block::Text { text: text.clone() }], ..LlmReply::default() };
        let replies: Vec<LlmReply> = sampling.messages.iter().map(|(_, text)| said(text)).collect();
        let messages = sampling.messages.iter().zip(&replies).map(|((is_users, text), reply)| match is_users {
            true => Message::User(text.clone()),
            false => Message::Turn { reply, is_native: false, includes_thinking: false, results: Vec::new() },
        });
        let body =
            RequestSettings { model: &model, tools: &[], counts_tokens: false }.encode(&messages.collect::<Vec<_>>());

        let connection = self.own_session()?.connection(model.peer.clone())?;
        let plan = CallSpec::read(llm::TURN, &model.name, json!({"sampling_for": asker}), model.turn_rules());
        let number = CallDriver::begin_turn(&connection, CallSpec { parent: Some(asker), ..plan }, model.api, body)?
            .finished()
            .await?;
        let session = connection.recorder.session();
        let call = &session.calls()[number];
        let Some(reply) = session.answer(call)?.filter(|_| call.runs().min > 0).map(|answer| answer.value()) else {
            return Err(Error::Refused(format!("the model gave no reply: {}", connection.describe_outcome(number))));
        };
        let blocks = reply["content"].as_array().into_iter().flatten();
        let text: String = blocks.filter_map(|block| block["text"].as_str()).collect();
        Ok(Sampling::result(&text, &model.name, reply["finish"] == "length"))
    }
}
