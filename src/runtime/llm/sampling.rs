//! Answers an MCP server's sampling request with the configured LLM.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::config::{LlmConfig, Peer};
use crate::engine::{Call, CallId};
use crate::journal::Block;
use crate::protocol::llm::{self, LlmReply, Message, RequestSettings};
use crate::protocol::mcp::elicitation::Sampling;
use crate::runtime::driver::{CallDriver, CallSpec};
use crate::runtime::{Error, LiveSession, Runtime};
use crate::session::Session;

impl Runtime {
    /// Has the configured LLM go on with a server's conversation, which the operator has approved.
    /// The LLM is given nothing else, and no tools. Returns the result for the server.
    pub async fn sample(&self, asker: CallId, sampling: &Sampling) -> Result<Value, Error> {
        self.check_may_show_llm(asker)?;
        let missing =
            || Error::Refused("no model is configured; add a [model] table, or write the reply yourself".into());
        let configured = self.source.load()?.model.ok_or_else(missing)?;
        let max_tokens = configured.max_tokens.into_iter().chain(sampling.max_tokens).min();
        let model = LlmConfig { system: sampling.system.clone(), max_tokens, ..configured };

        let text_reply =
            |text: &String| LlmReply { content: vec![Block::Text { text: text.clone() }], ..LlmReply::default() };
        let replies: Vec<LlmReply> = sampling.messages.iter().map(|(_, text)| text_reply(text)).collect();
        let messages = sampling.messages.iter().zip(&replies).map(|((is_users, text), reply)| {
            if *is_users {
                Message::User(text.clone())
            } else {
                Message::Turn { reply, is_native: false, includes_thinking: false, results: Vec::new() }
            }
        });
        let body =
            RequestSettings { model: &model, tools: &[], counts_tokens: false }.encode(&messages.collect::<Vec<_>>());

        let connection = self.own_session()?.connection(model.peer.clone())?;
        let spec = CallSpec::read(llm::TURN, &model.name, json!({"sampling_for": asker}), model.turn_rules());
        let index = CallDriver::begin_turn(&connection, CallSpec { parent: Some(asker), ..spec }, model.api, body)?
            .finished()
            .await?;
        let session = connection.recorder.session();
        let call = &session.calls()[index];
        let reply = match session.answer(call)? {
            Some(answer) if call.runs().min > 0 => answer.value(),
            _ => {
                return Err(Error::Refused(format!("the model gave no reply: {}", connection.describe_outcome(index))));
            }
        };
        let blocks = reply["content"].as_array().into_iter().flatten();
        let text: String = blocks.filter_map(|block| block["text"].as_str()).collect();
        Ok(Sampling::result(&text, &model.name, reply["finish"] == "length"))
    }

    /// Refuses to show an LLM what a call's peer said, if that is withheld. The LLM's own turns are recorded whole.
    pub fn check_may_show_llm(&self, call: CallId) -> Result<(), Error> {
        let config = self.source.load()?;
        let is_withheld = |session: &Session, call: &Call| {
            config.find(&call.target.peer).is_some_and(Peer::withholds) || session.is_withheld(call).unwrap_or(true)
        };
        let is_hashed = |live_session: &Rc<LiveSession>| {
            live_session
                .recorder
                .session()
                .call(call)
                .is_some_and(|call| live_session.recorder.withholds(call.target.identity))
        };
        if self.live_sessions().iter().any(is_hashed)
            || self.read_call(&self.store.find(call.as_str())?, is_withheld)?
        {
            return Err(Error::Refused(format!(
                "call {call} has record = \"hash\", and a model's turn would be recorded whole; write the reply yourself"
            )));
        }
        Ok(())
    }
}
