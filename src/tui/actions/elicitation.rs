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
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::question::{QuestionRef, request_text};
use crate::tui::widgets::document::Document;
use crate::tui::worker::request::Request;
use crate::util::json::Object;
use crate::util::schema;

/// How far the answer to a question has come. It outlasts its forms, so that closing one loses nothing.
pub struct Elicitation {
    requests: Vec<(String, InputRequest)>,
    responses: Object,
    /// The forms that are off the screen, by the key of their need.
    drafts: HashMap<String, Box<Form>>,
    is_sampling: bool,
}

impl Elicitation {
    fn next(&self) -> Option<&(String, InputRequest)> {
        self.requests.get(self.responses.len())
    }
}

fn form(title: String, asked: QuestionRef, need: &InputRequest) -> Box<Form> {
    let schema = match need {
        InputRequest::Form { schema, .. } => schema.clone(),
        InputRequest::Sampling(_) => {
            let reply = json!({"type": "string", "description": "What the server gets in place of a model's words."});
            json!({"type": "object", "required": ["reply"], "properties": {"reply": reply}})
        }
        _ => Value::Null,
    };
    let defaults = schema::fields(&schema).into_iter().filter_map(|field| Some((field.name, field.default?)));
    let mut form = Form::new(title, Purpose::Answer(asked, need.clone()), schema, defaults.collect());
    form.intro = Some(Document::text(request_text(need)));
    if let InputRequest::Url { url, .. } = need {
        let host = url::Url::parse(url).ok().and_then(|url| url.host_str().map(str::to_owned));
        form.warning = Some(host.map_or("That is no web page.".into(), |host| format!("That page is at {host}.")));
    }
    Box::new(form)
}

impl App<'_> {
    /// Opens the form for what a call's question still needs.
    pub fn open_elicitation(&mut self, spot: CallRef) {
        let (session, call) = self.get(spot);
        let Some((number, question)) = call.open_question() else {
            // A task asks again once it is waited for.
            return self.effects.push(self.action_effect(spot, Action::order(Goal::Attach, Approval::Ask)));
        };
        let asked = QuestionRef { spot, number };
        let needs = match session.input_requests(call, question) {
            Ok(questionnaire) => questionnaire.needing_operator().cloned().collect(),
            Err(error) => return self.overlays.push(Overlay::notice("Its question cannot be read", error.to_string())),
        };
        let fresh =
            Elicitation { requests: needs, responses: Object::new(), drafts: HashMap::new(), is_sampling: false };
        match self.elicitations.entry(asked).or_insert(fresh).is_sampling {
            true => self.show_toast("The model is still writing its reply.", Severity::Plain),
            false => self.continue_elicitation(asked),
        }
    }

    /// Opens the next form, or sends the answer if none is left.
    fn continue_elicitation(&mut self, asked: QuestionRef) {
        let subject = self.get(asked.spot).1.target.clone();
        let Some(interview) = self.elicitations.get_mut(&asked) else { return };
        let Some((key, need)) = interview.next().cloned() else {
            // The drafts stay, in case this is refused.
            let responses = Some(std::mem::take(&mut interview.responses));
            let answer = Action::Answer { question: asked.number, responses, against: None };
            return self.effects.push(self.action_effect(asked.spot, answer));
        };
        let mut title = format!("Answer {} {}", subject.peer, subject.title());
        if interview.requests.len() > 1 {
            title += &format!(", {} of {}", interview.responses.len() + 1, interview.requests.len());
        }
        let mut form = interview.drafts.remove(&key).unwrap_or_else(|| form(title, asked, &need));
        form.has_model = self.shared.has_model;
        // A key that repeats must not answer the form after the one that it was meant for.
        form.opened_at = (!interview.responses.is_empty()).then(std::time::Instant::now);
        self.overlays.push(Overlay::Form(form));
    }

    /// Carries out a command that ends a question's form. Gives the form back if it is to stay.
    pub fn answer_input_request(&mut self, mut form: Box<Form>, command: FormCommand) -> Option<Box<Form>> {
        let Purpose::Answer(asked, need) = &form.purpose else { return Some(form) };
        let (asked, need) = (*asked, need.clone());
        let response = match (command, &need) {
            (FormCommand::Close | FormCommand::Sample, _) => Ok(None),
            (FormCommand::Decline, _) => Ok(Some(need.refusal())),
            (FormCommand::Browse, InputRequest::Url { url, .. }) => {
                desktop::open_url(url).and_then(|()| need.acceptance(Object::new())).map(Some)
            }
            _ => match (form.submit(false), &need) {
                (None, _) => {
                    form.refused = None;
                    return Some(form);
                }
                (Some(fields), InputRequest::Sampling(_)) => {
                    Ok(Some(Sampling::operator_result(fields.get("reply").and_then(Value::as_str).unwrap_or_default())))
                }
                (Some(content), _) => need.acceptance(content).map(Some),
            },
        };
        let Ok(response) = response.map_err(|problem| form.problem = Some(problem)) else { return Some(form) };
        let interview = self.elicitations.get_mut(&asked)?;
        interview.drafts.insert(interview.next()?.0.clone(), form);
        if let (FormCommand::Sample, InputRequest::Sampling(sampling)) = (command, need) {
            interview.is_sampling = true;
            self.show_toast("Asking the model…", Severity::Plain);
            self.request(Request::Sample { asked, call: self.get(asked.spot).1.id, sampling });
        } else if let Some(response) = response {
            interview.responses.insert(interview.next()?.0.clone(), response);
            self.continue_elicitation(asked);
        }
        None
    }

    /// The model has replied to what the operator let it see, or has failed to.
    pub fn handle_sampled(&mut self, asked: QuestionRef, result: Result<Value, String>) {
        let Some(interview) = self.elicitations.get_mut(&asked) else {
            return self.show_toast("The model's reply was not sent: the question is no longer open.", Severity::Doubt);
        };
        interview.is_sampling = false;
        match (result, interview.next().map(|(key, _)| key.clone())) {
            (Err(problem), _) => self.overlays.push(Overlay::notice("The question is still open", problem)),
            (Ok(response), key) => {
                interview.responses.extend(key.map(|key| (key, response)));
                match interview.next().is_none() || self.is_idle() {
                    true => self.continue_elicitation(asked),
                    false => {
                        self.show_toast("The model has replied. Press i on its call for the rest.", Severity::Doubt)
                    }
                }
            }
        }
    }
}
