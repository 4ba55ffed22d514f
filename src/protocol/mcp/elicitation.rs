//! The requests for input that a server can make, and the results that answer them.

use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;

use super::ToolResult;
use crate::engine::Round;
use crate::journal::placeholder;
use crate::protocol::jsonrpc::object;
use crate::secrets::mask;
use crate::util::json::{Object, digest_of};
use crate::util::schema::{self, Violation};
use crate::util::text::excerpt;

pub const ELICIT: &str = "elicitation/create";
const SAMPLE: &str = "sampling/createMessage";
const ROOTS: &str = "roots/list";

#[derive(Clone, Debug, PartialEq)]
pub enum InputRequest {
    Form {
        message: String,
        schema: Value,
    },
    /// Consent to visit a page. The page is never fetched.
    Url {
        message: String,
        url: String,
    },
    Sampling(Sampling),
    Roots,
    /// A method that no client has to offer.
    Other(String),
}

/// A conversation that the server wants a model to go on with.
#[derive(Clone, Debug, PartialEq)]
pub struct Sampling {
    pub system: Option<String>,
    /// For each message, whether it is the user's, and its text. Any other content is only described.
    pub messages: Vec<(bool, String)>,
    pub max_tokens: Option<u64>,
}

/// One question, which may ask for several things at once, each under its key.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct InputRequests {
    pub requests: Vec<(String, InputRequest)>,
    /// The `requestState` that the next round has to send back.
    pub state: Option<String>,
}

/// Why a request cannot be accepted with some content.
#[derive(Debug, thiserror::Error)]
pub enum AcceptError {
    #[error("it is not a form")]
    NotAForm,
    #[error("{}", describe_violations(.0))]
    Invalid(Vec<(Option<String>, Violation)>),
}

fn describe_violations(violations: &[(Option<String>, Violation)]) -> String {
    let describe = |(name, violation): &(Option<String>, Violation)| match (name, violation) {
        (Some(name), Violation::Missing) => format!("`{name}` {violation}"),
        (Some(name), Violation::Invalid(_)) => format!("`{name}`: {violation}"),
        (None, _) => violation.to_string(),
    };
    violations.iter().map(describe).collect::<Vec<String>>().join("; ")
}

impl InputRequest {
    pub fn parse(method: &str, params: &Value) -> InputRequest {
        let text = |name: &str| params[name].as_str().unwrap_or_default().to_owned();
        match method {
            ELICIT if params["mode"] == "url" => InputRequest::Url { message: text("message"), url: text("url") },
            ELICIT => InputRequest::Form { message: text("message"), schema: params["requestedSchema"].clone() },
            SAMPLE => InputRequest::Sampling(Sampling::parse(params)),
            ROOTS => InputRequest::Roots,
            other => InputRequest::Other(other.to_owned()),
        }
    }

    /// The start of the question for the operator, if the request needs the operator.
    pub fn summary(&self) -> Option<String> {
        match self {
            InputRequest::Form { message, .. } | InputRequest::Url { message, .. } => Some(excerpt(message)),
            InputRequest::Sampling(sampling) => {
                Some(format!("a model's reply to: {}", excerpt(sampling.messages.last().map_or("", |(_, text)| text))))
            }
            InputRequest::Roots => None,
            InputRequest::Other(method) => Some(format!("{}, which indoubt does not offer", excerpt(method))),
        }
    }

    /// The result that says no. Null stands for an error, as only an elicitation has a result for that.
    pub fn refusal(&self) -> Value {
        match self {
            InputRequest::Form { .. } | InputRequest::Url { .. } => json!({"action": "decline"}),
            _ => Value::Null,
        }
    }

    /// The result that says yes. A form's `content` gets its defaults, and has to fit its schema.
    pub fn acceptance(&self, mut content: Object) -> Result<Value, AcceptError> {
        let schema = match self {
            InputRequest::Form { schema, .. } => schema,
            InputRequest::Url { .. } => return Ok(json!({"action": "accept"})),
            _ => return Err(AcceptError::NotAForm),
        };
        for field in schema::fields(schema) {
            if let Some(default) = field.default {
                content.entry(&field.name).or_insert(default);
            }
        }
        let content = Value::Object(content);
        let problems = schema::problems(schema, &content);
        if !problems.is_empty() {
            return Err(AcceptError::Invalid(problems));
        }
        Ok(json!({"action": "accept", "content": content}))
    }
}

/// Why a sampled reply ended.
#[derive(Clone, Copy)]
pub enum SamplingStop {
    EndTurn,
    MaxTokens,
}

impl Sampling {
    fn parse(params: &Value) -> Sampling {
        let message = |message: &Value| {
            let blocks = message["content"].as_array().map_or(std::slice::from_ref(&message["content"]), Vec::as_slice);
            (
                message["role"] != "assistant",
                blocks.iter().map(ToolResult::describe).collect::<Vec<String>>().join("\n"),
            )
        };
        Sampling {
            system: params["systemPrompt"].as_str().map(str::to_owned),
            messages: params["messages"].as_array().into_iter().flatten().map(message).collect(),
            max_tokens: params["maxTokens"].as_u64(),
        }
    }

    /// All that a model would be given, for whoever has to approve that.
    pub fn transcript(&self) -> String {
        let system = self.system.iter().map(|text| format!("system: {text}"));
        let role = |is_users: bool| if is_users { "user" } else { "assistant" };
        let messages = self.messages.iter().map(|(is_users, text)| format!("{}: {text}", role(*is_users)));
        system.chain(messages).collect::<Vec<String>>().join("\n")
    }

    /// The result for a reply that the operator wrote.
    pub fn operator_result(text: &str) -> Value {
        Sampling::result(text, "operator", SamplingStop::EndTurn)
    }

    pub fn result(text: &str, model: &str, stop: SamplingStop) -> Value {
        let stop = match stop {
            SamplingStop::EndTurn => "endTurn",
            SamplingStop::MaxTokens => "maxTokens",
        };
        json!({"role": "assistant", "content": {"type": "text", "text": text}, "model": model, "stopReason": stop})
    }
}

/// The round that a `requestState` identifies. A state with a masked credential cannot be compared with the real state.
pub fn round(state: Option<&str>) -> Round {
    match state.filter(|state| !state.contains(mask::PREFIX)) {
        Some(state) if placeholder::is_placeholder(state) => Round::Hashed(digest_of(&state)),
        Some(state) => Round::State(digest_of(&state)),
        None => Round::Any,
    }
}

impl InputRequests {
    /// Reads an `input_required` result, or the state of a task.
    pub fn parse(result: &str) -> InputRequests {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Fields {
            input_requests: Value,
            request_state: Value,
        }
        // The result is parsed at any size, since a dropped question would leave its call waiting.
        let Fields { input_requests, request_state } = object(result).unwrap_or_default();
        let requests = input_requests.as_object().into_iter().flatten();
        let input =
            |request: &Value| InputRequest::parse(request["method"].as_str().unwrap_or_default(), &request["params"]);
        InputRequests {
            requests: requests.map(|(key, request)| (key.clone(), input(request))).collect(),
            state: request_state.as_str().map(str::to_owned),
        }
    }

    /// The question for a request of the server's own, which has no key.
    pub fn single(input: InputRequest) -> InputRequests {
        InputRequests { requests: vec![(String::new(), input)], state: None }
    }

    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.state.is_none()
    }

    pub fn summary(&self) -> Option<Box<str>> {
        self.requests.iter().find_map(|(_, input)| input.summary()).map(Into::into)
    }

    /// The requests that only the operator can answer.
    pub fn needing_operator(&self) -> impl Iterator<Item = &(String, InputRequest)> {
        self.requests.iter().filter(|(_, input)| *input != InputRequest::Roots)
    }

    /// A result for each key: the operator's, and the roots wherever those are asked for.
    pub fn responses(&self, given: &Object, all_roots: &[Url]) -> Object {
        let respond = |(key, input): &(String, InputRequest)| match input {
            InputRequest::Roots => (key.clone(), roots(all_roots)),
            _ => (key.clone(), given.get(key).cloned().unwrap_or_else(|| input.refusal())),
        };
        self.requests.iter().map(respond).collect()
    }

    /// The parameters that make a request its next round.
    pub fn next_round(self, responses: Object) -> Object {
        let mut params = Object::new();
        if !responses.is_empty() {
            params.insert("inputResponses".into(), responses.into());
        }
        if let Some(state) = self.state {
            params.insert("requestState".into(), state.into());
        }
        params
    }
}

/// The result or the error for a request that no operator is going to see.
pub fn unattended(method: &str, all_roots: &[Url]) -> Result<Value, Value> {
    match method {
        "ping" => Ok(json!({})),
        ROOTS => Ok(roots(all_roots)),
        ELICIT => Ok(json!({"action": "cancel"})),
        SAMPLE => Err(rejection()),
        _ => Err(json!({"code": -32601, "message": "Method not found"})),
    }
}

pub fn rejection() -> Value {
    json!({"code": -1, "message": "The operator did not answer this request"})
}

fn roots(roots: &[Url]) -> Value {
    let root = |url: &Url| match url.to_file_path().ok().as_deref().and_then(|path| path.file_name()) {
        Some(name) => json!({"uri": url.as_str(), "name": name.to_string_lossy()}),
        None => json!({"uri": url.as_str()}),
    };
    json!({"roots": Value::from_iter(roots.iter().map(root))})
}
