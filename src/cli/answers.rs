//! Answers to a server's questions that are given in advance, as flags.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use serde_json::Value;

use super::{input, output};
use crate::engine::CallId;
use crate::protocol::mcp::elicitation::{InputRequest, Sampling};
use crate::runtime::{self, ArgumentInput, Runtime};
use crate::util::json::Object;
use crate::util::schema;
use crate::util::text::sanitize;

/// How many questions one command's flags answer. A server that asks for more is in a loop.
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

impl ScriptedAnswers {
    pub fn new(args: AnswerArgs) -> Result<ScriptedAnswers> {
        let mut fields = None;
        let mut unused = BTreeSet::new();
        if !args.answer.is_empty() {
            let given = input::read_arguments(&args.answer)?;
            if let Value::Object(object) = given.to_value(&Value::Null)? {
                unused = object.keys().cloned().collect();
            }
            fields = Some(given);
        }
        Ok(ScriptedAnswers { args, fields, unused: RefCell::new(unused), uses: Cell::new(0) })
    }

    /// Whether any flag was given.
    pub fn has_any(&self) -> bool {
        let AnswerArgs { accept, decline, sample, sample_model, .. } = &self.args;
        self.fields.is_some() || *accept || *decline || sample.is_some() || *sample_model
    }

    /// Warns of each answer that no form asked for, unless the flags answered nothing at all.
    pub fn warn_of_unused(&self) {
        if self.uses.get() == 0 {
            return;
        }
        for name in self.unused.take() {
            output::warn(&format!("no form had a field `{name}`, so that answer was not used"));
        }
    }

    /// The response to a request, if the flags give one.
    pub async fn respond(&self, runtime: &Runtime, call: CallId, request: &InputRequest) -> Result<Option<Value>> {
        let AnswerArgs { accept, decline, sample, sample_model, .. } = &self.args;
        let response = match request {
            InputRequest::Form { schema, .. }
                if let Some(content) = self.content(schema)?.or(accept.then(Object::new)) =>
            {
                request
                    .acceptance(content)
                    .map_err(|problem| anyhow!("the answer does not fit the server's form: {problem}"))?
            }
            InputRequest::Url { url, .. } if *accept => {
                output::note(&format!("The server asks you to visit {}", sanitize(url)));
                request.acceptance(Object::new())?
            }
            InputRequest::Sampling(_) if let Some(text) = sample => Sampling::operator_result(text),
            InputRequest::Sampling(sampling) if *sample_model && self.uses.get() < MAX_SCRIPTED => {
                runtime::sample(runtime, call, sampling).await?
            }
            _ if *decline => request.refusal(),
            _ => return Ok(None),
        };
        if self.uses.replace(self.uses.get() + 1) >= MAX_SCRIPTED {
            bail!("the server has asked more than {MAX_SCRIPTED} questions, and flags answer no more than that");
        }
        Ok(Some(response))
    }

    /// The values that `--answer` gives for a form's fields, if it gives any.
    fn content(&self, schema: &Value) -> Result<Option<Object>> {
        let Some(fields) = &self.fields else { return Ok(None) };
        let Value::Object(given) = fields.to_value(schema)? else {
            return Ok(None);
        };
        let (content, others): (Object, Object) =
            given.into_iter().partition(|(name, _)| schema["properties"].get(name).is_some());
        // A typo in a name would quietly leave that field at its default.
        for field in schema::fields(schema).iter().filter(|field| !content.contains_key(&field.name)) {
            let is_typo = |name: &&String| {
                strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &field.name.to_lowercase()) > 0.8
            };
            if let Some(typo) = others.keys().filter(|name| self.unused.borrow().contains(*name)).find(is_typo) {
                bail!("the server's form has no field `{typo}`; did you mean `{}`?", field.name);
            }
        }
        self.unused.borrow_mut().retain(|name| !content.contains_key(name));
        Ok(Some(content).filter(|content| !content.is_empty() || others.is_empty()))
    }
}
