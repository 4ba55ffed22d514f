//! Opens a form for editing a call's arguments.

use serde_json::{Value, json};

use super::message_fields::{address_of, fields_of};
use crate::engine::{Call, State};
use crate::protocol::mcp::key;
use crate::runtime;
use crate::session::{CallRef, Severity, message_schema};
use crate::tui::app::App;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose};
use crate::util::json::{self, Object};

impl App<'_> {
    pub fn edit(&mut self, call_ref: CallRef) {
        let (session, call) = self.get(call_ref);
        let is_blank = self.must_be_retyped(call_ref);
        let Some(arguments) = self.arguments_without_key(call_ref).or_else(|| is_blank.then(Object::new)) else {
            self.show_toast("Its arguments are not a JSON object that can be edited.", Severity::Bad);
            return;
        };

        let (verb, purpose) = match call.state() {
            State::Held if call.paused().is_some() => ("Edit and continue", Purpose::Resume(call_ref)),
            State::Held => ("Edit and approve", Purpose::Approve(call_ref)),
            _ => ("Edit and replay", Purpose::Replay(call_ref)),
        };
        let (purpose, schema, arguments) = if call.is_send() {
            let fields = if is_blank { Some(address_of(&arguments)) } else { fields_of(&arguments) };
            match fields {
                Some(fields) => {
                    let mut schema = message_schema();
                    if is_blank && session.protocol_name(call) == "acp" {
                        let description = "The agent to send it to, if the server has several.";
                        schema["properties"]["agent"] = json!({"type": "string", "description": description});
                    }
                    (Purpose::Draft(Box::new(purpose)), schema, fields)
                }
                // The form's fields cannot express this message, so it is edited as it is.
                None => (purpose, Value::Null, arguments),
            }
        } else {
            let (_, key_path) = session.arguments(call).unwrap_or_default();
            let schema = self.tool_schema(&call.target.peer, &call.target.name, &key_path);
            (purpose, schema, if is_blank { Object::new() } else { arguments })
        };
        let mut form =
            Form::new(format!("{verb} {} {}", call.target.peer, call.target.name), purpose, schema, arguments);
        let mut warnings = Vec::new();
        if is_blank && call.is_send() {
            warnings.push("Its message was withheld, so type it again.".to_owned());
        } else if is_blank {
            warnings.push("Its arguments were withheld, so type all of them again.".to_owned());
        }
        if call.is_write() && call.runs().max > 0 {
            warnings.push(format!("{} Sending this makes a new call, which the peer will run.", rerun_warning(call)));
        }
        if !warnings.is_empty() {
            form.warning = Some(warnings.join(" "));
        }
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    /// Whether a call has only a marker left of its arguments.
    pub fn must_be_retyped(&self, call_ref: CallRef) -> bool {
        let (session, call) = self.get(call_ref);
        session.lacks_arguments(call).unwrap_or(false)
    }

    /// A call's arguments without its key.
    pub fn arguments_without_key(&self, call_ref: CallRef) -> Option<Object> {
        let (session, call) = self.get(call_ref);
        let (text, key_at) = session.arguments(call).ok()?;
        let arguments = json::parse_object(&text).ok()?.into();
        // A held send stays the same call, and so keeps the context that it was given.
        let is_held = call.state() == State::Held;
        let bare =
            if is_held { key::without(arguments, &key_at) } else { runtime::strip_call_ids(call, arguments, &key_at) };
        bare.as_object().cloned()
    }

    /// A tool's schema, in which the argument that indoubt fills with the key is optional.
    pub fn tool_schema(&self, peer: &str, tool: &str, key_at: &[String]) -> Value {
        let mut schema = self.views.catalog.tool(peer, tool).map(|tool| tool.schema().clone()).unwrap_or_default();
        if let [name] = key_at {
            if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
                required.retain(|field| field != name);
            }
            let property = schema.get_mut("properties").and_then(|all| all.get_mut(name)?.as_object_mut());
            if let Some(property) = property {
                property.insert("description".into(), "Leave it empty, and it carries the call's key.".into());
            }
        }
        schema
    }
}

/// What is known of a call's effect, for someone who is about to send it again.
pub fn rerun_warning(call: &Call) -> &'static str {
    match (call.runs().min, call.runs().max) {
        (_, 0) => "This call did not run.",
        (0, _) => "This call may already have run.",
        _ => "This call has already run.",
    }
}
