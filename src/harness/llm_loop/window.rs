//! Fits a conversation into the model's context window.
//!
//! Sizes are in bytes of the request, since only the server can count tokens. Its last count gives the rate.

use super::messages;
use crate::config::LlmConfig;
use crate::journal::{Block, ContextWindow};
use crate::protocol::llm::{Message, Remedy, RequestBody, RequestSettings, ToolSpec, Usage};
use crate::session::query::conversation::{Conversation, ConversationEntry, Turn};
use crate::util::text::excerpt;

/// Until a server has counted. JSON and code take more tokens than prose does.
const BYTES_PER_TOKEN: f64 = 3.0;
/// What is kept free for the reply where `max_tokens` does not say, if the window is four times that.
const REPLY_TOKENS: u64 = 8_192;
const MIN_RESULT_BYTES: usize = 256;
/// How many of the dropped turns' writes the model is reminded of.
const MAX_REMINDERS: usize = 16;

/// What has been learned of what the server takes.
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
    /// The next request, and what that leaves out.
    pub fn next_request(
        &mut self,
        model: &LlmConfig,
        tools: &[ToolSpec],
        conversation: &Conversation,
    ) -> (ContextWindow, RequestBody) {
        let asking = RequestSettings { model, tools, counts_tokens: !self.refuses_token_count };
        let encode = |window: ContextWindow| asking.encode(&messages(model, conversation, window));
        let size = |window: ContextWindow| encode(window).to_json().len();
        let mut window = ContextWindow {
            dropped: conversation.window().dropped,
            result_bytes: None,
            unthought: self.thinking_dropped_through,
        };

        if let Some(room) = self.max_request_bytes(model).filter(|room| size(window) > *room) {
            // More goes than has to, so that the next requests begin alike, and a cache can serve them.
            let fixed = asking.encode(&[]).to_json().len();
            let goal = fixed + room.saturating_sub(fixed) / 3 * 2;
            let most = droppable(conversation).max(window.dropped);
            let choices = Vec::from_iter(window.dropped..most);
            window.dropped +=
                choices.partition_point(|dropped| size(ContextWindow { dropped: *dropped, ..window }) > goal);

            let kept =
                conversation.turns().filter(|turn| turn.number > window.dropped).flat_map(|turn| &turn.tool_uses);
            let mut longest = kept.map(|it| messages::output_of(it).text.len()).max().unwrap_or(0);
            while longest / 2 >= MIN_RESULT_BYTES && size(window) > room {
                longest /= 2;
                window.result_bytes = Some(longest);
            }
        }
        let body = encode(window);
        self.latest = body.to_json().len();
        (window, body)
    }

    /// Takes in how many tokens the server counted in the latest request.
    pub fn calibrate(&mut self, usage: Option<Usage>) {
        // A server that leaves out what it had cached would otherwise make every request look small.
        let rate = usage.filter(|it| it.input_tokens > 0).map(|it| self.latest as f64 / it.input_tokens as f64);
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

/// The last turn that may be dropped. One whose results the model has yet to see may not.
fn droppable(conversation: &Conversation) -> usize {
    let last = conversation.turns().next_back();
    last.map_or(0, |turn| turn.number - usize::from(!turn.tool_uses.is_empty()))
}

/// What the model is given. A turn goes with its results, and the first and the latest prompt stay.
fn messages<'a>(model: &LlmConfig, conversation: &'a Conversation, window: ContextWindow) -> Vec<Message<'a>> {
    let is_prompt = |entry: &ConversationEntry| matches!(entry, ConversationEntry::Prompt(_));
    let kept_prompts =
        [conversation.entries.iter().position(is_prompt), conversation.entries.iter().rposition(is_prompt)];
    let (mut messages, mut passed) = (Vec::new(), 0);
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
                        .map(|it| (messages::clip(&it.text, max_bytes), it.is_error));
                    let is_native = turn.api == Some(model.api);
                    let echoes = is_native && passed > window.unthought;
                    messages.push(Message::Turn {
                        reply: &turn.reply,
                        is_native,
                        includes_thinking: echoes,
                        results: results.collect(),
                    });
                }
            }
            _ => {}
        }
    }
    messages
}

/// A model that has lost sight of a write would make it again.
fn reminder(conversation: &Conversation, dropped: usize) -> String {
    let uses = conversation.turns().take(dropped).flat_map(|turn| &turn.tool_uses);
    let writes = uses.filter_map(|it| {
        let (call, told) = (it.served_by.filter(|by| by.write.is_some())?.call, messages::output_of(it));
        let outcome = messages::short_outcome(&told)?;
        Some(format!("\n- {} {} (call {call}): {outcome}", it.request.name, excerpt(&it.request.arguments)))
    });
    let writes: Vec<String> = writes.collect();
    let listed = match writes.len().checked_sub(MAX_REMINDERS) {
        _ if writes.is_empty() => String::new(),
        Some(more @ 1..) => format!(" You made these writes in them, after {more} others:{}", writes[more..].concat()),
        _ => format!(" You made these writes in them:{}", writes.concat()),
    };
    format!("[indoubt: your turns up to number {dropped} are left out, to fit the context window.{listed}]")
}
