//! Answers a server's question: a form for each of its input requests, and then one answer with all the responses.

use std::collections::HashMap;
use std::time::Instant;

use anyhow::{Error, Result};
use serde_json::{Value, json};

use crate::engine::{Approval, Goal};
use crate::platform::desktop;
use crate::protocol::mcp::elicitation::{InputRequest, Sampling};
use crate::runtime::Action;
use crate::session::{CallRef, Severity, Timeline};
use crate::tui::call_actions::CallActions;
use crate::tui::feedback::Feedback;
use crate::tui::keymap::FormCommand;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose, Validation};
use crate::tui::question::{QuestionRef, request_text};
use crate::tui::shared::Shared;
use crate::tui::typing::Typing;
use crate::tui::widgets::document::Document;
use crate::tui::worker::request::Request;
use crate::util::json::Object;
use crate::util::schema;

/// The questions that are being answered.
#[derive(Default)]
pub struct Elicitations(HashMap<QuestionRef, Elicitation>);

/// The partial answer to one question. It outlasts its forms, so that closing a form loses nothing.
struct Elicitation {
    requests: Vec<(String, InputRequest)>,
    responses: Object,
    /// The forms that have been closed, by the key of their input request.
    drafts: HashMap<String, Box<Form>>,
    is_sampling: bool,
}

impl Elicitation {
    /// The first input request that has no response yet, with its key.
    fn next(&self) -> Option<&(String, InputRequest)> {
        self.requests.get(self.responses.len())
    }

    /// Opens the next form, or sends the answer if every request has a response.
    fn proceed(&mut self, question_ref: QuestionRef, shared: &Shared<'_>, feedback: &mut Feedback) {
        let actions = CallActions::new(&shared.sessions, question_ref.call_ref);
        let Some((key, request)) = self.next().cloned() else {
            // The drafts stay, in case the answer is refused.
            let responses = Some(std::mem::take(&mut self.responses));
            actions.act(Action::Answer { question: question_ref.number, responses, against: None }, feedback);
            return;
        };
        let target = &actions.call.target;
        let mut title = format!("Answer {} {}", target.peer, target.title());
        if self.requests.len() > 1 {
            title += &format!(", {} of {}", self.responses.len() + 1, self.requests.len());
        }
        let mut form = self.drafts.remove(&key).unwrap_or_else(|| form(title, question_ref, &request));
        form.has_model = shared.has_model;
        // A repeating key that answered the previous form must not answer this form too.
        form.opened_at = (!self.responses.is_empty()).then(Instant::now);
        feedback.open(Overlay::Form(form));
    }
}

impl Elicitations {
    /// Opens the form for the first unanswered request of a call's question.
    pub fn open(&mut self, call_ref: CallRef, shared: &Shared<'_>, feedback: &mut Feedback) {
        let (session, call) = shared.get(call_ref);
        let Some((number, question)) = call.open_question() else {
            // A task repeats its question once a caller attaches to it.
            CallActions::new(&shared.sessions, call_ref).act(Action::order(Goal::Attach, Approval::Ask), feedback);
            return;
        };
        let question_ref = QuestionRef { call_ref, number };
        let requests = match session.questions().input_requests(call, question) {
            Ok(requests) => requests.needing_operator().cloned().collect(),
            Err(error) => {
                feedback.open_notice("Its question cannot be read", error);
                return;
            }
        };
        let fresh = Elicitation { requests, responses: Object::new(), drafts: HashMap::new(), is_sampling: false };
        let elicitation = self.0.entry(question_ref).or_insert(fresh);
        if elicitation.is_sampling {
            feedback.show_toast("The model is still writing its reply.", Severity::Plain);
        } else {
            elicitation.proceed(question_ref, shared, feedback);
        }
    }

    /// Like `open`, when no key asked for the form. The form refuses to be sent until the user has had time to see it.
    pub fn open_unprompted(&mut self, call_ref: CallRef, shared: &Shared<'_>, feedback: &mut Feedback) {
        feedback.toast = None;
        self.open(call_ref, shared, feedback);
        if let Some(Overlay::Form(form)) = feedback.overlays.last_mut() {
            form.opened_at = Some(Instant::now());
        }
    }

    pub fn forget_closed(&mut self, timeline: &Timeline) {
        self.0.retain(|question_ref, _| {
            let call = timeline.get(question_ref.call_ref).1;
            call.questions().get(question_ref.number).is_some_and(|question| question.closed.is_none())
        });
    }

    /// Carries out a command that ends a question's form. Returns the form if it stays open.
    pub fn finish_form(
        &mut self,
        mut form: Box<Form>,
        command: FormCommand,
        shared: &Shared<'_>,
        feedback: &mut Feedback,
    ) -> Option<Box<Form>> {
        let Purpose::Answer(question_ref, request) = &form.purpose else { return Some(form) };
        let question_ref = *question_ref;
        let request = request.clone();
        let response = match (command, &request) {
            (FormCommand::Close | FormCommand::Sample, _) => Ok(None),
            (FormCommand::Decline, _) => Ok(Some(request.refusal())),
            (FormCommand::Browse, InputRequest::Url { url, .. }) => {
                desktop::open_url(url).map_err(Error::from).and_then(|()| accept(&request, Object::new())).map(Some)
            }
            _ => {
                let Some(fields) = form.submit(Validation::Strict) else {
                    form.refused = None;
                    return Some(form);
                };
                accept(&request, fields).map(Some)
            }
        };
        let response = match response {
            Ok(response) => response,
            Err(problem) => {
                form.problem = Some(problem.to_string());
                return Some(form);
            }
        };
        let elicitation = self.0.get_mut(&question_ref)?;
        let key = elicitation.next()?.0.clone();
        elicitation.drafts.insert(key.clone(), form);
        if let (FormCommand::Sample, InputRequest::Sampling(sampling)) = (command, request) {
            elicitation.is_sampling = true;
            feedback.show_toast("Asking the model…", Severity::Plain);
            feedback.request(Request::Sample { question_ref, call: shared.get(question_ref.call_ref).1.id, sampling });
        } else if let Some(response) = response {
            elicitation.responses.insert(key, response);
            elicitation.proceed(question_ref, shared, feedback);
        }
        None
    }

    /// Handles the LLM's reply to a sampling request, or its failure.
    pub fn finish_sampling(
        &mut self,
        question_ref: QuestionRef,
        result: Result<Value>,
        shared: &Shared<'_>,
        typing: &Typing,
        feedback: &mut Feedback,
    ) {
        let Some(elicitation) = self.0.get_mut(&question_ref) else {
            feedback.show_toast("The model's reply was not sent: the question is no longer open.", Severity::Doubt);
            return;
        };
        elicitation.is_sampling = false;
        let response = match result {
            Ok(response) => response,
            Err(problem) => {
                feedback.open_notice("The question is still open", problem);
                return;
            }
        };
        if let Some(key) = elicitation.next().map(|(key, _)| key.clone()) {
            elicitation.responses.insert(key, response);
        }
        if elicitation.next().is_none() || typing.is_idle(shared, feedback) {
            elicitation.proceed(question_ref, shared, feedback);
        } else {
            feedback.show_toast("The model has replied. Press i on its call for the rest.", Severity::Doubt);
        }
    }
}

/// The response that accepts a request with the fields of its form.
fn accept(request: &InputRequest, fields: Object) -> Result<Value> {
    if matches!(request, InputRequest::Sampling(_)) {
        return Ok(Sampling::operator_result(fields.get("reply").and_then(Value::as_str).unwrap_or_default()));
    }
    Ok(request.acceptance(fields)?)
}

fn form(title: String, question_ref: QuestionRef, request: &InputRequest) -> Box<Form> {
    let schema = match request {
        InputRequest::Form { schema, .. } => schema.clone(),
        InputRequest::Sampling(_) => {
            let reply = json!({"type": "string", "description": "What the server gets in place of a model's words."});
            json!({"type": "object", "required": ["reply"], "properties": {"reply": reply}})
        }
        _ => Value::Null,
    };
    let defaults = schema::fields(&schema).into_iter().filter_map(|field| Some((field.name, field.default?)));
    let mut form = Form::new(title, Purpose::Answer(question_ref, request.clone()), schema, defaults.collect());
    form.intro = Some(Document::text(request_text(request)));
    if let InputRequest::Url { url, .. } = request {
        let host = url::Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned));
        form.warning = Some(host.map_or("That is no web page.".into(), |host| format!("That page is at {host}.")));
    }
    Box::new(form)
}
