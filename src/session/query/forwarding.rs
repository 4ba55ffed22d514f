//! Forwards to the query types, for the callers that do not use them yet.
#![allow(dead_code)]

use serde_json::Value;
use serde_json::value::RawValue;

use crate::config::rules::compensate::CallTemplate;
use crate::engine::{Call, CallId, CallIndex, Digest, MessageRef, Question, RecordRef, Task};
use crate::journal::{Arguments, Error, HttpRequest, Identity, LinkId, Transcript};
use crate::protocol::mcp::Catalog;
use crate::protocol::mcp::elicitation::InputRequests;
use crate::protocol::mcp::key::KeyPath;
use crate::session::{self, Answer, PeerState, Session, VerifySuggestion};
use crate::util::json::Object;

impl Session {
    pub fn cache_arguments(&self, call: &Call, whole: &str) -> Result<(), Error> {
        self.withheld().cache_arguments(call, whole)
    }
    pub fn arguments(&self, call: &Call) -> Result<(String, KeyPath), Error> {
        self.payloads().arguments(call)
    }
    pub fn argument_summary(&self, call: &Call) -> String {
        self.payloads().argument_summary(call)
    }
    pub fn answer(&self, call: &Call) -> Result<Option<Answer>, Error> {
        self.payloads().answer(call)
    }
    pub fn edited_result(&self, call: &Call) -> Result<Option<Answer>, Error> {
        self.payloads().edited_result(call)
    }
    pub fn first_request(&self, index: CallIndex) -> Result<Digest, Error> {
        self.payloads().first_request(index)
    }
    pub fn compensation(&self, index: CallIndex) -> Result<Option<CallTemplate>, Error> {
        self.payloads().compensation(index)
    }
    pub fn reply(&self, message: MessageRef) -> Result<Option<Answer>, Error> {
        self.payloads().reply(message)
    }
    pub fn text_of(&self, message: MessageRef) -> Result<Option<String>, Error> {
        self.payloads().text_of(message)
    }
    pub fn task(&self, task: &Task) -> Result<String, Error> {
        self.payloads().task(task)
    }
    pub fn lost_secret_in_arguments(&self, call: &Call) -> Result<Option<String>, Error> {
        self.withheld().lost_secret_in_arguments(call)
    }
    pub fn lost_secret_in_answer(&self, call: &Call) -> Result<Option<String>, Error> {
        self.withheld().lost_secret_in_answer(call)
    }
    pub fn exact_task_id(&self, call: CallId, id: &str) -> Result<String, Error> {
        self.withheld().exact_task_id(call, id)
    }
    pub fn lacks_arguments(&self, call: &Call) -> Result<bool, Error> {
        self.withheld().lacks_arguments(call)
    }
    pub fn is_withheld(&self, call: &Call) -> Result<bool, Error> {
        self.withheld().includes_arguments(call)
    }
    pub fn recorded_arguments(&self, call: &Call) -> Result<String, Error> {
        self.withheld().recorded_arguments(call)
    }
    pub fn input_requests(&self, call: &Call, question: &Question) -> Result<InputRequests, Error> {
        self.questions().input_requests(call, question)
    }
    pub fn question_origin(&self, question: &Question) -> Result<Option<(LinkId, Box<RawValue>)>, Error> {
        self.questions().origin(question)
    }
    pub fn operator_responses(&self, question: &Question) -> Result<Object, Error> {
        self.questions().operator_responses(question)
    }
    pub fn cache_secrets(&self, call: &Call, equal: &Value) -> Result<(), Error> {
        self.withheld().cache_secrets(call, equal)
    }
    pub fn size_of(&self, record: RecordRef) -> usize {
        self.rows().size_of(record)
    }
    pub fn catalog(&self, peer: &PeerState) -> Result<Option<(Catalog, bool)>, Error> {
        session::latest_catalog(self, peer)
    }
    pub fn request_heads(&self, call: &Call) -> Result<Vec<HttpRequest>, Error> {
        session::request_heads(self, call)
    }
    pub fn identities(&self, call: &Call) -> Result<Vec<Identity>, Error> {
        session::identities(self, call)
    }
    pub fn traceparent(&self, call: &Call) -> Result<Option<String>, Error> {
        session::traceparent(self, call)
    }
    pub fn verify_suggestion(&self, call: &Call) -> Option<VerifySuggestion> {
        session::verify_suggestion(self, call)
    }
    pub fn transcript<'a>(
        &self,
        call: &Call,
        arguments: Arguments<'a>,
        clean: impl Fn(&str) -> String,
    ) -> Transcript<'a> {
        session::transcript(self, call, arguments, clean)
    }
}
