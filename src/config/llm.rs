//! The LLM that `agent` talks to, and the limits of a conversation with it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::peer::access::RawAccess;
use super::section::Section;
use super::{AgentOptions, Error, InvalidValue, LlmApi, Origin, Peer, Protocol, RuleOverrides, Target};
use crate::util::json::Object;

const DEFAULT_BUDGET: Duration = Duration::from_secs(3_600);
/// An LLM on a small machine is silent for minutes while it reads a long prompt.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const DEFAULT_ATTEMPTS: u32 = 4;
const DEFAULT_MAX_TURNS: usize = 25;
const DEFAULT_MAX_CALLS: usize = 100;
const DEFAULT_MAX_RESULT_BYTES: usize = 32 << 10;

#[derive(Clone)]
pub struct LlmConfig {
    pub api: LlmApi,
    pub name: String,
    /// The LLM's server, with the limits of one turn.
    pub peer: Peer,
    pub system: Option<String>,
    pub max_tokens: Option<u64>,
    pub context_tokens: Option<u64>,
    pub max_result_bytes: usize,
    /// These three limit the work on one prompt.
    pub max_turns: usize,
    pub max_calls: usize,
    pub budget: Duration,
    /// Extra fields for the body of each request.
    pub options: Object,
}

impl LlmConfig {
    /// The most that `max_turns` or `max_calls` may be.
    pub const MAX_COUNT: usize = 100_000;

    pub(super) fn from_section(
        mut section: Section<'_>,
        origin: &Origin,
        defaults: &RuleOverrides,
    ) -> Result<LlmConfig, Error> {
        let api = section.take::<LlmApi>("api")?;
        let url = section.take("base_url")?;
        let name = section.take("name")?;
        let variable = section.take_with("api_key_env", |name: String| {
            let is_name = !name.is_empty() && name.chars().all(|ch| ch.is_ascii_alphanumeric() || ch == '_');
            is_name.then_some(name).ok_or(InvalidValue::VariableName)
        })?;
        let headers: BTreeMap<String, String> = section.take("headers")?.unwrap_or_default();
        let system = section.take::<String>("system")?.filter(|text| !text.trim().is_empty());
        let max_tokens = count(&mut section, "max_tokens", 1..=100_000_000)?.map(|count| count as u64);
        let context_tokens = count(&mut section, "context_tokens", 256..=100_000_000)?.map(|count| count as u64);
        let max_result_bytes = count(&mut section, "max_result_bytes", 256..=16 << 20)?;
        let max_turns = count(&mut section, "max_turns", 1..=LlmConfig::MAX_COUNT)?;
        let max_calls = count(&mut section, "max_calls", 0..=LlmConfig::MAX_COUNT)?;
        let budget = section.duration("budget")?;
        let timeout = section.duration("timeout")?;
        let attempts =
            count(&mut section, "attempts", 1..=RuleOverrides::MAX_ATTEMPTS as usize)?.map(|count| count as u32);
        let options = section.take_with("options", options)?.unwrap_or_default();
        let access = RawAccess::take_network(&mut section, origin)?;
        section.finish()?;

        let missing = |what: &str| section.error(format_args!("[model] needs {what}"));
        let api = api.ok_or_else(|| missing(r#"an `api`, which is "openai" or "anthropic""#))?;
        let url = url.ok_or_else(|| missing(r#"a `base_url`, such as "http://127.0.0.1:8080/v1""#))?;
        let name = name.ok_or_else(|| missing("a `name`, which is what its server calls the model"))?;
        if max_tokens.zip(context_tokens).is_some_and(|(reply, window)| reply >= window) {
            return Err(missing("`max_tokens` to be less than `context_tokens`, which includes it"));
        }
        let credential = variable.map(|variable| match api {
            LlmApi::OpenAi => ("authorization".to_owned(), format!("Bearer ${{{variable}}}")),
            LlmApi::Anthropic => ("x-api-key".to_owned(), format!("${{{variable}}}")),
        });
        let rules = RuleOverrides {
            budget: defaults.default_budget,
            timeout: timeout.or(defaults.default_timeout).or(Some(DEFAULT_TIMEOUT)),
            attempts: attempts.or(defaults.attempts).or(Some(DEFAULT_ATTEMPTS)),
            ..RuleOverrides::default()
        };
        let peer = Peer {
            tapped: None,
            name: "model".into(),
            protocol: Protocol::Model(api),
            target: Target::Url { url, headers: credential.into_iter().chain(headers).collect() },
            agent: AgentOptions::default(),
            access,
            origin: origin.clone(),
            entry: None,
            rules,
            tools: Vec::new(),
            limits: Default::default(),
        };
        Ok(LlmConfig {
            api,
            name,
            peer,
            system,
            max_tokens,
            context_tokens,
            max_result_bytes: max_result_bytes.unwrap_or(DEFAULT_MAX_RESULT_BYTES),
            max_turns: max_turns.unwrap_or(DEFAULT_MAX_TURNS),
            max_calls: max_calls.unwrap_or(DEFAULT_MAX_CALLS),
            budget: budget.unwrap_or(DEFAULT_BUDGET),
            options,
        })
    }

    /// The rules of one turn, which is a read. A turn has no budget of its own unless `[defaults]` sets one.
    pub fn turn_rules(&self) -> super::ToolRules {
        let mut rules = self.peer.setup_rules(&RuleOverrides::default());
        rules.rules.budget = self.peer.rules.budget;
        rules
    }
}

fn count(section: &mut Section<'_>, key: &'static str, range: RangeInclusive<usize>) -> Result<Option<usize>, Error> {
    section.take_with(key, |count: i64| {
        let count = usize::try_from(count).ok().filter(|count| range.contains(count));
        count.ok_or(InvalidValue::OutOfRange(range))
    })
}

fn options(table: toml::Table) -> Result<Object, Box<dyn std::error::Error>> {
    if let Some(own) = ["model", "messages", "tools"].into_iter().find(|name| table.contains_key(*name)) {
        return Err(InvalidValue::ReservedOption(own).into());
    }
    table.into_iter().map(|(name, value)| Ok((name, serde_json::to_value(value)?))).collect()
}
