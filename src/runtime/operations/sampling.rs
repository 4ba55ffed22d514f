//! Answers an MCP server's sampling request with the configured LLM.

use std::rc::Rc;

use serde_json::{Value, json};

use crate::config::{LlmConfig, Peer};
use crate::engine::{Call, CallId};
use crate::journal::Block;
use crate::protocol::llm::{self, LlmReply, Message, RequestSettings};
use crate::protocol::mcp::elicitation::{Sampling, SamplingStop};
use crate::runtime::api::Runtime;
use crate::runtime::driver::CallSpec;
use crate::runtime::error::Error;
use crate::runtime::live_session::LiveSession;
use crate::runtime::llm::begin_turn;
use crate::session::Session;

/// Has the configured LLM go on with a server's conversation, which the operator has approved.
/// The LLM is given nothing else, and no tools. Returns the result for the server.
pub async fn sample(runtime: &Runtime, asker: CallId, sampling: &Sampling) -> Result<Value, Error> {
    check_may_show_llm(runtime, asker)?;
    let missing = || Error::Refused("no model is configured; add a [model] table, or write the reply yourself".into());
    let configured = runtime.loader.load()?.model.ok_or_else(missing)?;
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

    let connection = runtime.own_session()?.connection(model.peer.clone())?;
    let spec = CallSpec::read(llm::TURN, &model.name, json!({"sampling_for": asker}), model.turn_rules());
    let index = begin_turn(&connection, CallSpec { parent: Some(asker), ..spec }, model.api, body)?.finished().await?;
    let session = connection.recorder.session();
    let call = &session.calls()[index];
    let reply = match session.payloads().answer(call)? {
        Some(answer) if call.runs().min > 0 => answer.value(),
        _ => {
            return Err(Error::Refused(format!("the model gave no reply: {}", connection.describe_outcome(index))));
        }
    };
    let blocks = reply["content"].as_array().into_iter().flatten();
    let text: String = blocks.filter_map(|block| block["text"].as_str()).collect();
    let stop = if reply["finish"] == "length" { SamplingStop::MaxTokens } else { SamplingStop::EndTurn };
    Ok(Sampling::result(&text, &model.name, stop))
}

/// Refuses to show an LLM what a call's peer said, if that is withheld. The LLM's own turns are recorded whole.
fn check_may_show_llm(runtime: &Runtime, call: CallId) -> Result<(), Error> {
    let config = runtime.loader.load()?;
    let is_withheld = |session: &Session, call: &Call| {
        config.find(&call.target.peer).is_some_and(Peer::withholds)
            || session.withheld().includes_arguments(call).unwrap_or(true)
    };
    let is_hashed = |live_session: &Rc<LiveSession>| {
        live_session
            .recorder
            .session()
            .call(call)
            .is_some_and(|call| live_session.recorder.withholds(call.target.identity))
    };
    if runtime.live_sessions().iter().any(is_hashed)
        || runtime.read_call(&runtime.store.find(call.as_str())?, is_withheld)?
    {
        return Err(Error::Refused(format!(
            "call {call} has record = \"hash\", and a model's turn would be recorded whole; write the reply yourself"
        )));
    }
    Ok(())
}
