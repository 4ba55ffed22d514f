//! Answers a server's questions, from flags or on the terminal.

use std::io::Write;

use anyhow::{Error, Result, anyhow, bail};
use serde_json::Value;

use super::context::Context;
use super::lines;
use super::output::{self, ACCENT, BOLD, DIM, DOUBT, paint};
use crate::engine::Call;
use crate::platform::desktop;
use crate::protocol::mcp::elicitation::{InputRequest, InputRequests, Sampling};
use crate::runtime::{self, Action};
use crate::session::{CallLocator, Session};
use crate::util::json::Object;
use crate::util::schema::{self, Field};
use crate::util::text::{sanitize, sanitize_lines, truncate};

/// An open question, with the data that is needed to answer it.
pub struct OpenQuestion {
    pub locator: CallLocator,
    pub index: usize,
    title: String,
    requests: InputRequests,
}

impl OpenQuestion {
    /// The question that the engine is waiting to have answered, if there is one.
    pub fn of(session: &Session, call: &Call) -> Option<OpenQuestion> {
        if !call.awaits_answer() {
            return None;
        }
        let (index, question) = call.open_question()?;
        let title = format!("{} {}", truncate(&call.target.peer, 40), paint(BOLD, truncate(call.target.title(), 60)));
        Some(OpenQuestion {
            locator: session.locator(call),
            index,
            title,
            requests: session.questions().input_requests(call, question).ok()?,
        })
    }
}

/// Answers a question. Returns false if it cannot, and another process owns the call and keeps waiting.
pub async fn answer(context: &Context, open: OpenQuestion) -> bool {
    let responses = collect_responses(context, &open).await.inspect_err(|error| output::error(&error.to_string())).ok();
    if responses.is_none() && context.runtime.live_session_of(&open.locator).is_none() {
        return false;
    }
    // Someone else may have answered first, and then the outcome shows what they said.
    _ = context.runtime.act(&open.locator, 0, Action::Answer { question: open.index, responses, against: None }).await;
    true
}

async fn collect_responses(context: &Context, open: &OpenQuestion) -> Result<Object> {
    let mut responses = Object::new();
    for (key, request) in open.requests.needing_operator() {
        let scripted = match context.answers.get() {
            Some(script) => script.respond(&context.runtime, open.locator.call, request).await,
            None => Ok(None),
        };
        let response = match scripted {
            Ok(Some(response)) => response,
            Ok(None) if !output::has_terminal() => {
                bail!("no flag answers the server's question; {}", flags_for(request))
            }
            Err(problem) if !output::has_terminal() => bail!(problem),
            other => {
                if let Err(problem) = other {
                    output::warn(&problem.to_string());
                }
                _ = context.out.flush();
                _ = writeln!(
                    anstream::stderr(),
                    "{} {}\n{}",
                    paint(DOUBT, "… input for"),
                    open.title,
                    describe(request).join("\n")
                );
                ask_on_terminal(context, open, request).await?
            }
        };
        responses.insert(key.clone(), response);
    }
    Ok(responses)
}

/// The question, in lines that are safe to print.
pub fn describe(request: &InputRequest) -> Vec<String> {
    match request {
        InputRequest::Form { message, schema } => {
            let fields = schema::fields(schema).into_iter().map(|field| format!("  {}", label(&field)));
            [sanitize_lines(message)].into_iter().chain(fields).collect()
        }
        InputRequest::Url { message, url } => {
            vec![sanitize_lines(message), format!("  {}", paint(ACCENT, sanitize(url)))]
        }
        InputRequest::Sampling(sampling) => {
            vec!["It asks for a model's reply to this:".into(), sanitize_lines(&sampling.transcript())]
        }
        InputRequest::Roots => Vec::new(),
        InputRequest::Other(method) => {
            vec![format!("It asks for {}, which indoubt does not offer.", truncate(method, 80))]
        }
    }
}

pub fn flags_for(request: &InputRequest) -> &'static str {
    match request {
        InputRequest::Form { .. } => "it takes --answer NAME=VALUE, --accept or --decline",
        InputRequest::Url { .. } => "it takes --accept or --decline",
        InputRequest::Sampling(_) => "it takes --sample TEXT, --sample-model or --decline",
        InputRequest::Roots | InputRequest::Other(_) => "it takes only --decline",
    }
}

fn label(field: &Field) -> String {
    let choices: Vec<String> = field
        .kind
        .choices
        .iter()
        .map(|choice| choice.as_str().map_or_else(|| choice.to_string(), Into::into))
        .collect();
    let mut details = vec![if choices.is_empty() { field.kind.name() } else { choices.join(" | ") }];
    if field.is_required {
        details.push("required".into());
    }
    if let Some(default) = &field.default {
        details.push(format!("default {default}"));
    }
    let remark = format!("({}) {}", truncate(&details.join(", "), 200), truncate(&field.description, 200));
    format!("{} {}", paint(ACCENT, truncate(&field.name, 60)), paint(DIM, remark.trim_end()))
}

/// Asks on the terminal. At the end of the input, nothing is answered.
async fn ask(prompt: &str) -> Result<String> {
    _ = write!(anstream::stderr(), "{prompt} ");
    lines::next().await.ok_or(anyhow!("the input has ended, so the question was not answered"))
}

/// Asks for a field until it gets a valid value. An optional field may be left empty.
async fn ask_for_field(field: &Field) -> Result<Option<Value>> {
    loop {
        let text = ask(&format!("{}:", label(field))).await?;
        if text.is_empty() {
            if !field.is_required || field.default.is_some() {
                return Ok(None);
            }
            output::note("It is required.");
            continue;
        }
        match field.kind.read(&text) {
            Ok(value) => return Ok(Some(value)),
            Err(problem) => output::note(&format!("It {problem}.")),
        }
    }
}

async fn ask_on_terminal(context: &Context, open: &OpenQuestion, request: &InputRequest) -> Result<Value> {
    let choices = match request {
        InputRequest::Form { .. } => "[a]nswer or [d]ecline?",
        InputRequest::Url { .. } => "[o]pen it, [a]ccept and open it yourself, or [d]ecline?",
        InputRequest::Sampling(_) => "[w]rite the reply, let your [m]odel, or [d]ecline?",
        InputRequest::Roots | InputRequest::Other(_) => "[d]ecline?",
    };
    loop {
        let choice = ask(choices).await?.trim().to_lowercase();
        let response = match (request, choice.chars().next()) {
            (_, Some('d')) => Ok(request.refusal()),
            (InputRequest::Form { schema, .. }, Some('a')) => {
                let mut content = Object::new();
                for field in schema::fields(schema) {
                    if let Some(value) = ask_for_field(&field).await? {
                        content.insert(field.name, value);
                    }
                }
                request.acceptance(content).map_err(Error::from)
            }
            (InputRequest::Url { url, .. }, Some('o')) => {
                desktop::open_url(url).map_err(Error::from).and_then(|()| Ok(request.acceptance(Object::new())?))
            }
            (InputRequest::Url { .. }, Some('a')) => request.acceptance(Object::new()).map_err(Error::from),
            (InputRequest::Sampling(_), Some('w')) => Ok(Sampling::operator_result(&ask("The reply:").await?)),
            (InputRequest::Sampling(sampling), Some('m')) => {
                runtime::sample(&context.runtime, open.locator.call, sampling).await.map_err(Error::from)
            }
            _ => Err(anyhow!("answer with one of the letters in brackets")),
        };
        match response {
            Ok(response) => return Ok(response),
            Err(problem) => output::error(&problem.to_string()),
        }
    }
}
