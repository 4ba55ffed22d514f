//! Follows the response to one request, record by record, until it is known what came of it.

use serde_json::Value;
use serde_json::value::RawValue;

use super::outcome::{self, Remedy, ResponseHead};
use super::parse_response::{FinishReason, LlmReply, arguments_of};
use super::{anthropic, openai};
use crate::config::LlmApi;
use crate::engine::{Cause, Outcome, Time};
use crate::journal::{End, Event, ExchangeEnding, Frame, Shape};
use crate::net::{MAX_FRAME_BYTES, sse};
use crate::util::json::{ParseError, parse_bounded};
use crate::util::text::{excerpt, without_bom};

enum Assembly {
    OpenAi(openai::Assembly),
    Anthropic(anthropic::Assembly),
}

/// A reply counts only once [`StreamDecoder::outcome`] is a success. Until then any part of it may be missing.
pub struct StreamDecoder {
    assembly: Assembly,
    head: ResponseHead,
    bytes: usize,
    /// The text of an error page, or of an event that has not been terminated.
    pending: String,
    /// Some of the response's bytes were not UTF-8.
    is_lossy: bool,
    outcome: Option<Outcome>,
    remedy: Option<Remedy>,
}

impl StreamDecoder {
    pub fn new(api: LlmApi) -> StreamDecoder {
        let assembly = match api {
            LlmApi::OpenAi => Assembly::OpenAi(Default::default()),
            LlmApi::Anthropic => Assembly::Anthropic(Default::default()),
        };
        StreamDecoder {
            assembly,
            head: ResponseHead::default(),
            bytes: 0,
            pending: String::new(),
            is_lossy: false,
            outcome: None,
            remedy: None,
        }
    }

    /// Applies the next record of the request's exchange.
    pub fn apply(&mut self, event: &Event<'_>, wall: Time) {
        if self.outcome.is_some() {
            return;
        }
        match event {
            Event::Response(response) => self.head = ResponseHead::of(response, wall),
            Event::Recv(frame) => self.outcome = self.receive(frame),
            Event::End(end) => self.outcome = Some(self.end(end)),
            _ => {}
        }
    }

    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcome.as_ref()
    }

    /// The HTTP status, once the head of the response has come.
    pub fn status(&self) -> Option<u16> {
        Some(self.head.status).filter(|status| *status != 0)
    }

    pub fn remedy(&self) -> Option<Remedy> {
        self.remedy
    }

    /// Whether the server has accepted the request, and is still replying.
    pub fn is_streaming(&self) -> bool {
        self.head.is_success() && self.outcome.is_none()
    }

    /// The reply so far.
    pub fn reply(&self) -> LlmReply {
        match &self.assembly {
            Assembly::OpenAi(assembly) => assembly.reply(),
            Assembly::Anthropic(assembly) => assembly.reply(),
        }
    }

    fn receive(&mut self, frame: &Frame<'_>) -> Option<Outcome> {
        let (text, is_lossy) = frame.payload().lossy();
        self.bytes += text.len();
        if frame.shape == Some(Shape::Unterminated) {
            self.pending = text.into_owned();
            return None;
        }
        if !self.head.is_success() {
            return Some(self.fail(&text));
        }
        if frame.shape == Some(Shape::Cut) || self.bytes > MAX_FRAME_BYTES {
            return Some(Outcome::Unclear(Cause::permanent("the reply was over the limit of 64 MiB")));
        }
        if frame.shape.is_none() {
            // Only the end of its exchange shows whether a body is all there.
            self.pending = text.into_owned();
            self.is_lossy = is_lossy;
            return None;
        }
        self.pending = String::new();
        self.is_lossy |= is_lossy;
        self.read(&text)
    }

    /// Reads events, or JSON where that is what came, whatever the content type said.
    fn read(&mut self, text: &str) -> Option<Outcome> {
        let text = without_bom(text).trim_start();
        if let Some(error) = text.strip_prefix("error:") {
            return Some(self.fail(error));
        } else if !text.starts_with('{') {
            let is_error =
                text.lines().any(|line| line.strip_prefix("event:").is_some_and(|name| name.trim() == "error"));
            let read = |data: &String| if is_error { Some(self.fail(data)) } else { self.read_json(data.trim()) };
            return sse::data(text).iter().find_map(read);
        }
        let is_whole = |body: Value| body["choices"][0]["message"].is_object() || body["content"].is_array();
        self.read_json(text).or_else(|| parse_bounded(text).is_ok_and(is_whole).then(|| self.conclude()))
    }

    fn read_json(&mut self, text: &str) -> Option<Outcome> {
        if text == openai::LAST_EVENT {
            return Some(self.conclude());
        } else if ["ping", "keep-alive", "keepalive"].contains(&text) {
            return None;
        }
        // An event that is skipped could leave arguments that are valid, and not what the model wrote.
        let garbled =
            |problem: &str| Some(Outcome::Unclear(Cause::transient(format!("the reply is garbled: {problem}"))));
        for json in serde_json::Deserializer::from_str(text).into_iter::<&RawValue>() {
            let message: Value = match json.map_err(ParseError::from).and_then(|json| parse_bounded(json.get())) {
                Ok(message) => message,
                Err(ParseError::Invalid(_)) => return garbled(&format!("`{}` is not JSON", excerpt(text))),
                Err(error @ ParseError::TooManyTokens) => {
                    return Some(Outcome::Unclear(Cause::permanent(format!("the reply cannot be read: {error}"))));
                }
            };
            if outcome::is_error(&message) {
                return Some(self.fail(&message.to_string()));
            }
            let added = match &mut self.assembly {
                Assembly::Anthropic(_) if message["type"] == anthropic::LAST_EVENT => return Some(self.conclude()),
                Assembly::Anthropic(assembly) => assembly.add(&message),
                Assembly::OpenAi(assembly) => assembly.add(&message),
            };
            if let Err(problem) = added {
                return garbled(&problem.to_string());
            }
        }
        None
    }

    /// The outcome of a reply that the server has declared complete.
    fn conclude(&self) -> Outcome {
        let reply = self.reply();
        let unclear = |text: &str| Outcome::Unclear(Cause::transient(text));
        // A gateway ends a stream in good order even if its own source has broken off.
        let is_whole = |call| arguments_of(call).is_ok() && !call.arguments.trim().is_empty();
        match reply.finish {
            Some(FinishReason::Error) => unclear("the server gave up on the reply"),
            None if reply.content.is_empty() => unclear("the response ended with no reply in it"),
            None if !reply.tool_calls().all(is_whole) => unclear("the reply ended in the middle of a tool call"),
            Some(_) | None if self.is_lossy && reply.tool_calls().next().is_some() => unclear("the reply is not UTF-8"),
            _ => Outcome::Success,
        }
    }

    fn fail(&mut self, text: &str) -> Outcome {
        let event = sse::data(text).into_iter().next();
        let (outcome, remedy) = outcome::classify_error(self.head, event.as_deref().unwrap_or(text).trim());
        self.remedy = remedy;
        outcome
    }

    fn end(&mut self, end: &End) -> Outcome {
        let pending = std::mem::take(&mut self.pending);
        let reason = end.reason.as_deref().unwrap_or_default();
        let lost = |text: &str| Outcome::Lost(Cause::transient(text));
        let is_http_error = self.head.status != 0 && !self.head.is_success();
        match end.how {
            ExchangeEnding::Unsent => Outcome::NotSent(Cause::transient(reason)),
            ExchangeEnding::Refused => {
                Outcome::Refused(Cause::transient(format!("HTTP/2 refused the request ({reason})")))
            }
            ExchangeEnding::Broken | ExchangeEnding::Closed | ExchangeEnding::Left | ExchangeEnding::Complete
                if is_http_error =>
            {
                self.fail(&pending)
            }
            ExchangeEnding::Broken => lost(&format!("the connection broke before the reply was complete ({reason})")),
            ExchangeEnding::Closed | ExchangeEnding::Left => {
                lost("the connection was closed before the reply was complete")
            }
            ExchangeEnding::Complete => match (self.read(&pending), &self.assembly) {
                (Some(outcome @ (Outcome::Success | Outcome::Failure(_))), _) => outcome,
                (Some(outcome), _) if self.bytes == pending.len() => outcome,
                // Many compatible servers never send the last event.
                (None, Assembly::OpenAi(assembly)) if assembly.finish().is_some() => self.conclude(),
                (None, _) if self.bytes == pending.len() && !pending.contains("data:") && !pending.is_empty() => {
                    let advice = "check `api` and `base_url`";
                    Outcome::Unclear(Cause::permanent(format!("`{}` is no reply; {advice}", excerpt(&pending))))
                }
                _ => lost("the stream ended before the reply was complete"),
            },
        }
    }
}
