//! Fits a conversation into the LLM's context window.
//!
//! Sizes are in bytes of the request, since only the server can count tokens. Its last count gives the rate.

use super::messages;
use crate::config::LlmConfig;
use crate::journal::{Block, ContextWindow};
use crate::protocol::llm::{Message, Remedy, RequestBody, RequestSettings, ToolSpec, Usage};
use crate::session::query::conversation::{Conversation, ConversationEntry, Turn};
use crate::util::text::excerpt;

/// The estimate until a server has counted tokens. JSON and code take more tokens than prose does.
const BYTES_PER_TOKEN: f64 = 3.0;
/// The tokens kept free for the reply where `max_tokens` is not set, up to a quarter of the window.
const REPLY_TOKENS: u64 = 8_192;
const MIN_RESULT_BYTES: usize = 256;
/// How many of the dropped turns' writes the LLM is reminded of.
const MAX_REMINDERS: usize = 16;

/// Trims requests, by what it has learned of the server's limits.
#[derive(Default)]
pub struct ContextTrimmer {
    /// The size of the latest request, and of the smallest that was too long.
    latest: usize,
    ceiling: Option<usize>,
    bytes_per_token: Option<f64>,
    thinking_dropped_through: usize,
    refuses_token_count: bool,
}

impl ContextTrimmer {
    /// Builds the next request. The window says which parts of the conversation the request leaves out.
    pub fn next_request(
        &mut self,
        model: &LlmConfig,
        tools: &[ToolSpec],
        conversation: &Conversation,
    ) -> (ContextWindow, RequestBody) {
        let settings = RequestSettings { model, tools, counts_tokens: !self.refuses_token_count };
        let encode = |window: ContextWindow| settings.encode(&messages(model, conversation, window));
        let size = |window: ContextWindow| encode(window).to_json().len();
        let mut window = ContextWindow {
            dropped: conversation.window().dropped,
            result_bytes: None,
            thinking_dropped_through: self.thinking_dropped_through,
        };

        if let Some(max_bytes) = self.max_request_bytes(model).filter(|max_bytes| size(window) > *max_bytes) {
            // More is dropped than necessary, so that the next requests begin alike, and a cache can serve them.
            let fixed = settings.encode(&[]).to_json().len();
            let goal = fixed + max_bytes.saturating_sub(fixed) / 3 * 2;
            let most = droppable(conversation).max(window.dropped);
            let choices: Vec<_> = (window.dropped..most).collect();
            window.dropped +=
                choices.partition_point(|dropped| size(ContextWindow { dropped: *dropped, ..window }) > goal);

            let kept =
                conversation.turns().filter(|turn| turn.number > window.dropped).flat_map(|turn| &turn.tool_uses);
            let mut longest = kept.map(|tool_use| messages::output_of(tool_use).text.len()).max().unwrap_or(0);
            while longest / 2 >= MIN_RESULT_BYTES && size(window) > max_bytes {
                longest /= 2;
                window.result_bytes = Some(longest);
            }
        }
        let body = encode(window);
        self.latest = body.to_json().len();
        (window, body)
    }

    /// Learns from how many tokens the server counted in the latest request.
    pub fn calibrate(&mut self, usage: Option<Usage>) {
        // A server that leaves out what it had cached would otherwise make every request look small.
        let rate =
            usage.filter(|usage| usage.input_tokens > 0).map(|usage| self.latest as f64 / usage.input_tokens as f64);
        self.bytes_per_token = rate.map(|rate| rate.min(2.0 * BYTES_PER_TOKEN)).or(self.bytes_per_token);
    }

    /// Learns from the refusal of the latest request. Returns whether the next would be different.
    pub fn apply(
        &mut self,
        remedy: Remedy,
        model: &LlmConfig,
        tools: &[ToolSpec],
        conversation: &Conversation,
    ) -> bool {
        match remedy {
            Remedy::DropTokenCount => !std::mem::replace(&mut self.refuses_token_count, true),
            Remedy::DropThinking => {
                let latest = conversation.turns().rfind(|turn| has_echo(turn)).map_or(0, |turn| turn.number);
                latest > std::mem::replace(&mut self.thinking_dropped_through, latest)
            }
            Remedy::Shorten => {
                self.ceiling = Some(self.ceiling.unwrap_or(usize::MAX).min(self.latest));
                self.next_request(model, tools, conversation).0 != conversation.window()
            }
        }
    }

    fn max_request_bytes(&self, model: &LlmConfig) -> Option<usize> {
        let declared = model.context_tokens.map(|window| {
            let tokens = window.saturating_sub(model.max_tokens.unwrap_or(REPLY_TOKENS.min(window / 4)));
            (tokens as f64 * self.bytes_per_token.unwrap_or(BYTES_PER_TOKEN)) as usize
        });
        declared.into_iter().chain(self.ceiling.map(|ceiling| ceiling.saturating_sub(1))).min()
    }
}

fn has_echo(turn: &Turn) -> bool {
    turn.reply.content.iter().any(|block| match block {
        Block::Thinking { echo, .. } => !echo.is_null(),
        Block::ToolCall(call) => !call.echo.is_null(),
        Block::Text { .. } => false,
    })
}

/// The last turn that may be dropped. A turn whose results the LLM has yet to see must stay.
fn droppable(conversation: &Conversation) -> usize {
    let last = conversation.turns().next_back();
    last.map_or(0, |turn| turn.number - usize::from(!turn.tool_uses.is_empty()))
}

/// The messages for the LLM. A turn is dropped together with its results, and the first and the latest prompt stay.
fn messages<'a>(model: &LlmConfig, conversation: &'a Conversation, window: ContextWindow) -> Vec<Message<'a>> {
    let is_prompt = |entry: &ConversationEntry| matches!(entry, ConversationEntry::Prompt(_));
    let kept_prompts =
        [conversation.entries.iter().position(is_prompt), conversation.entries.iter().rposition(is_prompt)];
    let mut messages = Vec::new();
    let mut passed = 0;
    for (number, entry) in conversation.entries.iter().enumerate() {
        match entry {
            ConversationEntry::Prompt(text) if passed >= window.dropped || kept_prompts.contains(&Some(number)) => {
                messages.push(Message::User(text.clone()));
            }
            ConversationEntry::Turn(turn) if turn.is_complete => {
                passed = turn.number;
                if passed == window.dropped {
                    messages.push(Message::User(reminder(conversation, passed)));
                } else if passed > window.dropped {
                    let max_bytes = window.result_bytes.unwrap_or(usize::MAX);
                    let results = turn
                        .tool_uses
                        .iter()
                        .map(messages::output_of)
                        .map(|output| (messages::clip(&output.text, max_bytes), output.is_error));
                    let is_native = turn.api == Some(model.api);
                    let includes_thinking = is_native && passed > window.thinking_dropped_through;
                    messages.push(Message::Turn {
                        reply: &turn.reply,
                        is_native,
                        includes_thinking,
                        results: results.collect(),
                    });
                }
            }
            _ => {}
        }
    }
    messages
}

/// An LLM that has lost sight of a write would make it again.
fn reminder(conversation: &Conversation, dropped: usize) -> String {
    let uses = conversation.turns().take(dropped).flat_map(|turn| &turn.tool_uses);
    let writes = uses.filter_map(|tool_use| {
        let call = tool_use.served_by.filter(|by| by.write.is_some())?.call;
        Some((&tool_use.request, call, messages::short_outcome(&messages::output_of(tool_use))?))
    });
    let writes = Vec::from_iter(writes);
    let more = writes.len().saturating_sub(MAX_REMINDERS);
    let lines = String::from_iter(writes[more..].iter().map(|(request, call, outcome)| {
        format!("\n- {} {} (call {call}): {outcome}", request.name, excerpt(&request.arguments))
    }));
    let listed = if writes.is_empty() {
        String::new()
    } else if more > 0 {
        format!(" You made these writes in them, after {more} others:{lines}")
    } else {
        format!(" You made these writes in them:{lines}")
    };
    format!("[indoubt: your turns up to number {dropped} are left out, to fit the context window.{listed}]")
}
