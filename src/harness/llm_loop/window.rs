//! Fits a conversation into the model's context window.
//!
//! Sizes are in bytes of the request, since only the server can count tokens. Its last count gives the rate.

use super::messages;
use crate::config::Model;
use crate::journal::{Block, Window};
use crate::protocol::llm::{Asking, Body, Message, Offer, Remedy, Usage};
use crate::session::query::conversation::{Conversation, Entry, Turn};
use crate::util::text::excerpt;

/// Until a server has counted. JSON and code take more tokens than prose does.
const BYTES_PER_TOKEN: f64 = 3.0;
/// What is kept free for the reply where `max_tokens` does not say, if the window is four times that.
const REPLY_TOKENS: u64 = 8_192;
const LEAST_RESULT_BYTES: usize = 256;
/// How many of the dropped turns' writes the model is reminded of.
const MAX_REMINDERS: usize = 16;

/// What has been learned of what the server takes.
#[derive(Default)]
pub struct Fitter {
    /// The size of the latest request, and of the smallest that was too long.
    latest: usize,
    ceiling: Option<usize>,
    bytes_per_token: Option<f64>,
    unthought: usize,
    refuses_token_count: bool,
}

impl Fitter {
    /// The next request, and what that leaves out.
    pub fn fit(&mut self, model: &Model, tools: &[Offer], conversation: &Conversation) -> (Window, Body) {
        let asking = Asking { model, tools, counts_tokens: !self.refuses_token_count };
        let encode = |window: Window| asking.encode(&messages(model, conversation, window));
        let size = |window: Window| encode(window).to_json().len();
        let mut window =
            Window { dropped: conversation.window().dropped, result_bytes: None, unthought: self.unthought };

        if let Some(room) = self.room(model).filter(|room| size(window) > *room) {
            // More goes than has to, so that the next requests begin alike, and a cache can serve them.
            let fixed = asking.encode(&[]).to_json().len();
            let goal = fixed + room.saturating_sub(fixed) / 3 * 2;
            let most = droppable(conversation).max(window.dropped);
            let choices = Vec::from_iter(window.dropped..most);
            window.dropped += choices.partition_point(|dropped| size(Window { dropped: *dropped, ..window }) > goal);

            let kept = conversation.turns().filter(|turn| turn.number > window.dropped).flat_map(|turn| &turn.uses);
            let mut longest = kept.map(|it| messages::told(it).text.len()).max().unwrap_or(0);
            while longest / 2 >= LEAST_RESULT_BYTES && size(window) > room {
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
    pub fn apply(&mut self, remedy: Remedy, model: &Model, tools: &[Offer], conversation: &Conversation) -> bool {
        match remedy {
            Remedy::DropTokenCount => !std::mem::replace(&mut self.refuses_token_count, true),
            Remedy::DropThinking => {
                let latest = conversation.turns().rfind(|turn| has_echo(turn)).map_or(0, |turn| turn.number);
                latest > std::mem::replace(&mut self.unthought, latest)
            }
            Remedy::Shorten => {
                self.ceiling = Some(self.ceiling.unwrap_or(usize::MAX).min(self.latest));
                self.fit(model, tools, conversation).0 != conversation.window()
            }
        }
    }

    fn room(&self, model: &Model) -> Option<usize> {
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
    last.map_or(0, |turn| turn.number - usize::from(!turn.uses.is_empty()))
}

/// What the model is given. A turn goes with its results, and the first and the latest prompt stay.
fn messages<'a>(model: &Model, conversation: &'a Conversation, window: Window) -> Vec<Message<'a>> {
    let is_prompt = |entry: &Entry| matches!(entry, Entry::Prompt(_));
    let kept_prompts =
        [conversation.entries.iter().position(is_prompt), conversation.entries.iter().rposition(is_prompt)];
    let (mut messages, mut passed) = (Vec::new(), 0);
    for (number, entry) in conversation.entries.iter().enumerate() {
        match entry {
            Entry::Prompt(text) if passed >= window.dropped || kept_prompts.contains(&Some(number)) => {
                messages.push(Message::User(text.clone()));
            }
            Entry::Turn(turn) if turn.is_whole => {
                passed = turn.number;
                if passed == window.dropped {
                    messages.push(Message::User(reminder(conversation, passed)));
                } else if passed > window.dropped {
                    let max_bytes = window.result_bytes.unwrap_or(usize::MAX);
                    let results = turn
                        .uses
                        .iter()
                        .map(messages::told)
                        .map(|it| (messages::clip(&it.text, max_bytes), it.is_error));
                    let is_native = turn.api == Some(model.api);
                    let echoes = is_native && passed > window.unthought;
                    messages.push(Message::Turn { reply: &turn.reply, is_native, echoes, results: results.collect() });
                }
            }
            _ => {}
        }
    }
    messages
}

/// A model that has lost sight of a write would make it again.
fn reminder(conversation: &Conversation, dropped: usize) -> String {
    let uses = conversation.turns().take(dropped).flat_map(|turn| &turn.uses);
    let writes = uses.filter_map(|it| {
        let (call, told) = (it.by.filter(|by| by.write.is_some())?.call, messages::told(it));
        let outcome = messages::in_short(&told)?;
        Some(format!("\n- {} {} (call {call}): {outcome}", it.asked.name, excerpt(&it.asked.arguments)))
    });
    let writes: Vec<String> = writes.collect();
    let listed = match writes.len().checked_sub(MAX_REMINDERS) {
        _ if writes.is_empty() => String::new(),
        Some(more @ 1..) => format!(" You made these writes in them, after {more} others:{}", writes[more..].concat()),
        _ => format!(" You made these writes in them:{}", writes.concat()),
    };
    format!("[indoubt: your turns up to number {dropped} are left out, to fit the context window.{listed}]")
}
