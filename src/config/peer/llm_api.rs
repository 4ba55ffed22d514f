//! The HTTP APIs that an LLM's server can speak.

use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LlmApi {
    OpenAi,
    Anthropic,
}

impl LlmApi {
    pub fn name(self) -> &'static str {
        match self {
            LlmApi::OpenAi => "openai",
            LlmApi::Anthropic => "anthropic",
        }
    }

    pub fn named(name: &str) -> Option<LlmApi> {
        [LlmApi::OpenAi, LlmApi::Anthropic].into_iter().find(|api| api.name() == name)
    }

    /// Where requests go. Anthropic's own clients take a base without `/v1`, and most others with it.
    pub(super) fn endpoint(self, mut base: Url) -> Url {
        let path = base.path().trim_end_matches('/');
        let rest = match self {
            LlmApi::OpenAi if path.ends_with("/chat/completions") => "",
            LlmApi::OpenAi => "/chat/completions",
            LlmApi::Anthropic if path.ends_with("/messages") => "",
            LlmApi::Anthropic if path.ends_with("/v1") => "/messages",
            LlmApi::Anthropic => "/v1/messages",
        };
        let path = format!("{path}{rest}");
        base.set_path(&path);
        base
    }
}
