//! Answers a server's questions, from flags or on the terminal.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use serde_json::Value;

use super::args::{CallTargetArgs, LimitArgs};
use super::output::{self, ACCENT, BOLD, DIM, DOUBT, paint};
use super::{Context, Exit, act};
use crate::engine::{Call, Goal, State};
use crate::platform::desktop;
use crate::protocol::mcp::elicitation::{InputRequest, InputRequests, Sampling};
use crate::runtime::{Action, ArgumentInput};
use crate::session::{CallLocator, Session};
use crate::util::json::Object;
use crate::util::schema::{self, Field};
use crate::util::text::{sanitize, sanitize_lines, truncate};

/// How many questions one command's flags answer. A server that asks for more is going in circles.
const MAX_SCRIPTED: usize = 32;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "If the server asks")]
pub struct AnswerArgs {
    /// Fill in a form with this: name=value, name:=JSON, or a JSON object or @file for all of it. Repeat it for several
    #[arg(long, value_name = "NAME=VALUE")]
    answer: Vec<String>,
    /// Accept a form with its defaults, and consent to a URL, which is printed
    #[arg(long)]
    accept: bool,
    /// Decline whatever no other flag answers
    #[arg(long, conflicts_with = "accept")]
    decline: bool,
    /// Give this as the reply, where it asks for a model's
    #[arg(long, value_name = "TEXT")]
    sample: Option<String>,
    /// Let your configured model give that reply
    #[arg(long, conflicts_with = "sample")]
    sample_model: bool,
}

/// The answers that a command was given in advance.
#[derive(Default)]
pub struct ScriptedAnswers {
    args: AnswerArgs,
    fields: Option<ArgumentInput>,
    /// The names that no form has asked for so far.
    unused: RefCell<BTreeSet<String>>,
    uses: Cell<usize>,
}

/// A question that is open, with all that it takes to answer it.
pub struct OpenQuestion {
    pub handle: CallLocator,
    pub number: usize,
    title: String,
    asked: InputRequests,
}

impl OpenQuestion {
    /// The question that the engine is waiting to have answered, if there is one.
    pub fn of(session: &Session, call: &Call) -> Option<OpenQuestion> {
        let (number, question) = call.open_question().filter(|_| call.awaits_answer())?;
        let title = format!("{} {}", truncate(&call.target.peer, 40), paint(BOLD, truncate(call.target.title(), 60)));
        Some(OpenQuestion {
            handle: session.locator(call),
            number,
            title,
            asked: session.input_requests(call, question).ok()?,
        })
    }
}

impl Context {
    /// Has the command's calls wait for their answers, if there are flags or a terminal to give those.
    pub(super) fn expect_questions(&self, args: AnswerArgs) -> Result<()> {
        let fields = (!args.answer.is_empty()).then(|| act::input(&args.answer)).transpose()?;
        let names = fields.iter().map(|it| it.to_value(&Value::Null)).next().transpose().map_err(|it| anyhow!(it))?;
        let unused = names.iter().filter_map(Value::as_object).flat_map(|it| it.keys().cloned()).collect();
        let has_any = fields.is_some() || args.accept || args.decline || args.sample.is_some() || args.sample_model;
        self.desk.is_attended.set(has_any || output::has_terminal());
        _ = self.script.set(ScriptedAnswers { args, fields, unused: RefCell::new(unused), uses: Cell::new(0) });
        Ok(())
    }

    pub(super) fn mention_unused_answers(&self) {
        let script = self.script.get().filter(|script| script.uses.get() > 0);
        for name in script.into_iter().flat_map(|script| script.unused.take()) {
            output::warn(&format!("no form had a field `{name}`, so that answer was not used"));
        }
    }
}

/// `indoubt answer`.
pub async fn answer(context: &Context, target: CallTargetArgs, args: AnswerArgs, limits: LimitArgs) -> Result<Exit> {
    context.expect_questions(args)?;
    let handle = context.desk.store.find(&target.call)?;
    let goal = context.desk.read_call(&handle, |session, call| match call.state() {
        State::NeedsInput if call.rules.finds_tasks() => {
            bail!(
                "call {} is a send; answer it with `indoubt send {} TEXT --task ID`",
                call.id,
                crate::util::commands::peer(&session.peer_argument(call))
            )
        }
        State::NeedsInput if call.has_tasks() => Ok(Goal::Attach),
        State::NeedsInput if call.open_question().is_some() => Ok(Goal::Complete),
        _ => bail!("call {} has no question that you can answer; `indoubt show {0}` tells where it stands", call.id),
    })??;
    if !context.desk.is_attended.get() {
        bail!("there is no terminal to ask on; give --answer, --accept, --decline or --sample");
    }
    act::order(context, target, goal, false, limits).await
}

/// Answers a question. Returns false if it cannot, and the call is another process's to go on waiting for.
pub async fn settle(context: &Context, open: OpenQuestion) -> bool {
    let responses = collect_responses(context, &open).await.inspect_err(|error| output::error(&error.to_string())).ok();
    if responses.is_none() && context.desk.live_session_of(&open.handle).is_none() {
        return false;
    }
    // Someone else may have answered first, and then the outcome shows what they said.
    _ = context.desk.act(&open.handle, 0, Action::Answer { question: open.number, responses, against: None }).await;
    true
}

async fn collect_responses(context: &Context, open: &OpenQuestion) -> Result<Object> {
    let mut responses = Object::new();
    for (key, need) in open.asked.needing_operator() {
        let scripted = match context.script.get() {
            Some(script) => script.respond(context, open, need).await,
            None => Ok(None),
        };
        let response = match scripted {
            Ok(Some(response)) => response,
            Ok(None) if !output::has_terminal() => bail!("no flag answers the server's question; {}", flags_for(need)),
            Err(problem) if !output::has_terminal() => bail!(problem),
            other => {
                other.err().into_iter().for_each(|problem| output::warn(&problem.to_string()));
                _ = context.out.flush();
                _ = writeln!(
                    anstream::stderr(),
                    "{} {}\n{}",
                    paint(DOUBT, "… input for"),
                    open.title,
                    describe(need).join("\n")
                );
                ask_on_terminal(context, open, need).await?
            }
        };
        responses.insert(key.clone(), response);
    }
    Ok(responses)
}

impl ScriptedAnswers {
    async fn respond(&self, context: &Context, open: &OpenQuestion, need: &InputRequest) -> Result<Option<Value>> {
        let AnswerArgs { accept, decline, sample, sample_model, .. } = &self.args;
        let response = match need {
            InputRequest::Form { schema, .. }
                if let Some(content) = self.content(schema)?.or(accept.then(Object::new)) =>
            {
                need.acceptance(content)
                    .map_err(|problem| anyhow!("the answer does not fit the server's form: {problem}"))?
            }
            InputRequest::Url { url, .. } if *accept => {
                output::note(&format!("The server asks you to visit {}", sanitize(url)));
                need.acceptance(Object::new()).map_err(|problem| anyhow!(problem))?
            }
            InputRequest::Sampling(_) if let Some(text) = sample => Sampling::operator_result(text),
            InputRequest::Sampling(sampling) if *sample_model && self.uses.get() < MAX_SCRIPTED => {
                context.desk.sample(open.handle.call, sampling).await?
            }
            _ if *decline => need.refusal(),
            _ => return Ok(None),
        };
        if self.uses.replace(self.uses.get() + 1) >= MAX_SCRIPTED {
            bail!("the server has asked more than {MAX_SCRIPTED} questions, and flags answer no more than that");
        }
        Ok(Some(response))
    }

    /// The given fields that a form has, if it has any of them.
    fn content(&self, schema: &Value) -> Result<Option<Object>> {
        let Some(fields) = &self.fields else { return Ok(None) };
        let Value::Object(given) = fields.to_value(schema).map_err(|problem| anyhow!(problem))? else {
            return Ok(None);
        };
        let (content, others): (Object, Object) =
            given.into_iter().partition(|(name, _)| schema["properties"].get(name).is_some());
        // A slip in a name would quietly leave that field at its default.
        for field in schema::fields(schema).iter().filter(|field| !content.contains_key(&field.name)) {
            let is_slip = |name: &&String| {
                strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &field.name.to_lowercase()) > 0.8
            };
            if let Some(slip) = others.keys().filter(|name| self.unused.borrow().contains(*name)).find(is_slip) {
                bail!("the server's form has no field `{slip}`; did you mean `{}`?", field.name);
            }
        }
        self.unused.borrow_mut().retain(|name| !content.contains_key(name));
        Ok(Some(content).filter(|content| !content.is_empty() || others.is_empty()))
    }
}

/// What is asked, in lines that are safe to print.
pub fn describe(need: &InputRequest) -> Vec<String> {
    match need {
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

pub fn flags_for(need: &InputRequest) -> &'static str {
    match need {
        InputRequest::Form { .. } => "it takes --answer NAME=VALUE, --accept or --decline",
        InputRequest::Url { .. } => "it takes --accept or --decline",
        InputRequest::Sampling(_) => "it takes --sample TEXT, --sample-model or --decline",
        InputRequest::Roots | InputRequest::Other(_) => "it takes only --decline",
    }
}

fn label(field: &Field) -> String {
    let choices: Vec<String> =
        field.kind.choices.iter().map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into)).collect();
    let mut facts = vec![if choices.is_empty() { field.kind.name() } else { choices.join(" | ") }];
    facts.extend(field.is_required.then(|| "required".into()));
    facts.extend(field.default.as_ref().map(|default| format!("default {default}")));
    let remark = format!("({}) {}", truncate(&facts.join(", "), 200), truncate(&field.description, 200));
    format!("{} {}", paint(ACCENT, truncate(&field.name, 60)), paint(DIM, remark.trim_end()))
}

/// Asks on the terminal. At the end of the input, nothing is answered.
async fn ask_on_terminal(context: &Context, open: &OpenQuestion, need: &InputRequest) -> Result<Value> {
    let ask = async |prompt: &str| {
        _ = write!(anstream::stderr(), "{prompt} ");
        super::lines::next().await.ok_or(anyhow!("the input has ended, so the question was not answered"))
    };
    let choices = match need {
        InputRequest::Form { .. } => "[a]nswer or [d]ecline?",
        InputRequest::Url { .. } => "[o]pen it, [a]ccept and open it yourself, or [d]ecline?",
        InputRequest::Sampling(_) => "[w]rite the reply, let your [m]odel, or [d]ecline?",
        InputRequest::Roots | InputRequest::Other(_) => "[d]ecline?",
    };
    loop {
        let choice = ask(choices).await?.trim().to_lowercase();
        let response = match (need, choice.chars().next()) {
            (_, Some('d')) => Ok(need.refusal()),
            (InputRequest::Form { schema, .. }, Some('a')) => {
                let mut content = Object::new();
                for field in schema::fields(schema) {
                    loop {
                        let text = ask(&format!("{}:", label(&field))).await?;
                        match field.kind.read(&text) {
                            _ if text.is_empty() && (!field.is_required || field.default.is_some()) => break,
                            _ if text.is_empty() => output::note("It is required."),
                            Ok(value) => break content.extend([(field.name.clone(), value)]),
                            Err(problem) => output::note(&format!("It {problem}.")),
                        }
                    }
                }
                need.acceptance(content)
            }
            (InputRequest::Url { url, .. }, Some('o')) => {
                desktop::open_url(url).and_then(|()| need.acceptance(Object::new()))
            }
            (InputRequest::Url { .. }, Some('a')) => need.acceptance(Object::new()),
            (InputRequest::Sampling(_), Some('w')) => Ok(Sampling::operator_result(&ask("The reply:").await?)),
            (InputRequest::Sampling(it), Some('m')) => {
                context.desk.sample(open.handle.call, it).await.map_err(|it| it.to_string())
            }
            _ => Err("answer with one of the letters in brackets".into()),
        };
        match response {
            Ok(response) => return Ok(response),
            Err(problem) => output::error(&problem),
        }
    }
}
