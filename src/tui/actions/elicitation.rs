//! A server's questions: a form for each thing that one asks for, and then one answer with all of them.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::engine::{Approval, Goal};
use crate::platform::desktop;
use crate::protocol::mcp::elicitation::{InputRequest, Sampling};
use crate::runtime::Action;
use crate::session::{CallRef, Severity};
use crate::tui::app::App;
use crate::tui::keymap::FormCommand;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::elicitation::Elicitation;
use crate::tui::overlays::form::{Form, Purpose, Validation};
use crate::tui::question::{QuestionRef, request_text};
use crate::tui::widgets::document::Document;
use crate::tui::worker::request::Request;
use crate::util::json::Object;
use crate::util::schema;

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

impl App<'_> {
    /// Opens the form for what a call's question still needs.
    pub fn open_elicitation(&mut self, call_ref: CallRef) {
        let (session, call) = self.get(call_ref);
        let Some((number, question)) = call.open_question() else {
            // A task asks again once it is waited for.
            self.act(call_ref, Action::order(Goal::Attach, Approval::Ask));
            return;
        };
        let question_ref = QuestionRef { call_ref, number };
        let requests = match session.questions().input_requests(call, question) {
            Ok(requests) => requests.needing_operator().cloned().collect(),
            Err(error) => {
                self.overlays.push(Overlay::notice("Its question cannot be read", error.to_string()));
                return;
            }
        };
        let fresh = Elicitation { requests, responses: Object::new(), drafts: HashMap::new(), is_sampling: false };
        if self.elicitations.entry(question_ref).or_insert(fresh).is_sampling {
            self.show_toast("The model is still writing its reply.", Severity::Plain);
        } else {
            self.continue_elicitation(question_ref);
        }
    }

    /// Opens the next form, or sends the answer if none is left.
    fn continue_elicitation(&mut self, question_ref: QuestionRef) {
        let target = self.get(question_ref.call_ref).1.target.clone();
        let Some(elicitation) = self.elicitations.get_mut(&question_ref) else { return };
        let Some((key, request)) = elicitation.next().cloned() else {
            // The drafts stay, in case this is refused.
            let responses = Some(std::mem::take(&mut elicitation.responses));
            let answer = Action::Answer { question: question_ref.number, responses, against: None };
            self.act(question_ref.call_ref, answer);
            return;
        };
        let mut title = format!("Answer {} {}", target.peer, target.title());
        if elicitation.requests.len() > 1 {
            title += &format!(", {} of {}", elicitation.responses.len() + 1, elicitation.requests.len());
        }
        let mut form = elicitation.drafts.remove(&key).unwrap_or_else(|| form(title, question_ref, &request));
        form.has_model = self.shared.has_model;
        // A key that repeats must not answer the form after the one that it was meant for.
        form.opened_at = (!elicitation.responses.is_empty()).then(std::time::Instant::now);
        self.overlays.push(Overlay::Form(form));
    }

    /// Carries out a command that ends a question's form. Gives the form back if it is to stay.
    pub fn answer_input_request(&mut self, mut form: Box<Form>, command: FormCommand) -> Option<Box<Form>> {
        let Purpose::Answer(question_ref, request) = &form.purpose else { return Some(form) };
        let question_ref = *question_ref;
        let request = request.clone();
        let response = match (command, &request) {
            (FormCommand::Close | FormCommand::Sample, _) => Ok(None),
            (FormCommand::Decline, _) => Ok(Some(request.refusal())),
            (FormCommand::Browse, InputRequest::Url { url, .. }) => {
                desktop::open_url(url).and_then(|()| request.acceptance(Object::new())).map(Some)
            }
            _ => match (form.submit(Validation::Strict), &request) {
                (None, _) => {
                    form.refused = None;
                    return Some(form);
                }
                (Some(fields), InputRequest::Sampling(_)) => {
                    Ok(Some(Sampling::operator_result(fields.get("reply").and_then(Value::as_str).unwrap_or_default())))
                }
                (Some(content), _) => request.acceptance(content).map(Some),
            },
        };
        let response = match response {
            Ok(response) => response,
            Err(problem) => {
                form.problem = Some(problem);
                return Some(form);
            }
        };
        let elicitation = self.elicitations.get_mut(&question_ref)?;
        elicitation.drafts.insert(elicitation.next()?.0.clone(), form);
        if let (FormCommand::Sample, InputRequest::Sampling(sampling)) = (command, request) {
            elicitation.is_sampling = true;
            self.show_toast("Asking the model…", Severity::Plain);
            self.request(Request::Sample { question_ref, call: self.get(question_ref.call_ref).1.id, sampling });
        } else if let Some(response) = response {
            elicitation.responses.insert(elicitation.next()?.0.clone(), response);
            self.continue_elicitation(question_ref);
        }
        None
    }

    /// Handles the LLM's reply to a sampling request, or its failure.
    pub fn handle_sampled(&mut self, question_ref: QuestionRef, result: Result<Value, String>) {
        let Some(elicitation) = self.elicitations.get_mut(&question_ref) else {
            self.show_toast("The model's reply was not sent: the question is no longer open.", Severity::Doubt);
            return;
        };
        elicitation.is_sampling = false;
        match (result, elicitation.next().map(|(key, _)| key.clone())) {
            (Err(problem), _) => self.overlays.push(Overlay::notice("The question is still open", problem)),
            (Ok(response), key) => {
                if let Some(key) = key {
                    elicitation.responses.insert(key, response);
                }
                if elicitation.next().is_none() || self.is_idle() {
                    self.continue_elicitation(question_ref);
                } else {
                    self.show_toast("The model has replied. Press i on its call for the rest.", Severity::Doubt);
                }
            }
        }
    }
}
