//! A conversation as the body of a request.

use serde_json::{Value, json};

use super::conversation::Message;
use super::tool::ToolSpec;
use super::{anthropic, openai};
use crate::config::{LlmApi, LlmConfig};
use crate::util::json::Object;

/// Anthropic's API demands a limit, and each of its current models allows this one.
const DEFAULT_MAX_TOKENS: u64 = 8_192;

/// The settings that stay the same from turn to turn.
pub struct RequestSettings<'a> {
    pub model: &'a LlmConfig,
    pub tools: &'a [ToolSpec],
    /// Whether to ask for a count of tokens, which some compatible servers refuse to be asked.
    pub counts_tokens: bool,
}

/// A request's body, with its messages apart, since the next request will repeat them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequestBody {
    pub settings: Object,
    pub messages: Vec<Value>,
}

impl RequestSettings<'_> {
    pub fn encode(&self, conversation: &[Message<'_>]) -> RequestBody {
        let LlmConfig { api, name, system, max_tokens, options, .. } = self.model;
        let (mut settings, tool, messages): (Value, fn(&ToolSpec) -> Value, _) = match api {
            LlmApi::OpenAi => {
                let usage = self.counts_tokens.then(|| json!({"include_usage": true}));
                let settings = json!({"stream_options": usage, "max_completion_tokens": max_tokens});
                (settings, openai::tool, openai::messages(system.as_deref(), conversation))
            }
            LlmApi::Anthropic => {
                let settings = json!({"max_tokens": max_tokens.unwrap_or(DEFAULT_MAX_TOKENS), "system": system});
                (settings, anthropic::tool, anthropic::messages(conversation))
            }
        };
        settings["tools"] = self.tools.iter().map(tool).collect();
        let api_settings = settings.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let mut settings = Object::from_iter([("model".into(), json!(name)), ("stream".into(), json!(true))]);
        settings.extend(api_settings.chain(options).map(|(name, value)| (name.clone(), value.clone())));
        if settings["stream"] == false {
            settings.shift_remove("stream_options");
        }
        RequestBody { settings, messages }
    }
}

impl RequestBody {
    pub fn to_json(&self) -> String {
        #[derive(serde::Serialize)]
        struct Whole<'a> {
            #[serde(flatten)]
            settings: &'a Object,
            messages: &'a [Value],
        }
        serde_json::to_string(&Whole { settings: &self.settings, messages: &self.messages }).unwrap_or_default()
    }

    /// How many leading messages this body shares with an `earlier` body, and the rest of this body. Bodies with
    /// different settings have nothing in common.
    pub fn split_after(&self, earlier: &RequestBody) -> Option<(usize, RequestBody)> {
        // Values are equal whatever the order of their fields, and bytes are not.
        let serialized = |settings: &Object| serde_json::to_string(settings).ok();
        let is_same = |(ours, theirs): &(&Value, &Value)| ours.to_string().as_bytes() == theirs.to_string().as_bytes();
        let shared = self.messages.iter().zip(&earlier.messages).take_while(is_same).count();
        let rest = RequestBody { settings: Object::new(), messages: self.messages[shared..].to_vec() };
        (serialized(&self.settings) == serialized(&earlier.settings)).then_some((shared, rest))
    }

    /// The reverse of [`RequestBody::split_after`].
    pub fn followed_by(mut self, shared: usize, rest: RequestBody) -> RequestBody {
        self.messages.truncate(shared);
        self.messages.extend(rest.messages);
        self
    }
}

/// The headers of a request, apart from its credentials.
pub fn headers(api: LlmApi) -> Vec<(String, String)> {
    let common = [("content-type", "application/json"), ("accept", "text/event-stream, application/json")];
    let version = (api == LlmApi::Anthropic).then_some(("anthropic-version", anthropic::VERSION));
    common.into_iter().chain(version).map(|(name, value)| (name.into(), value.into())).collect()
}
