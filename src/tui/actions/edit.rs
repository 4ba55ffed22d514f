//! The forms for editing a call's arguments or its result.

use serde_json::{Value, json};

use super::message_fields::{address_of, fields_of};
use crate::engine::State;
use crate::protocol::mcp::key;
use crate::runtime;
use crate::session::{message_schema, retyped_message_schema};
use crate::tui::call_actions::{CallActions, rerun_warning};
use crate::tui::overlays::form::{Form, Purpose};
use crate::tui::views::catalog::CatalogView;
use crate::util::json::{self, Object};

impl CallActions<'_> {
    /// Returns `None` if the arguments are not a JSON object.
    pub fn arguments_form(&self, catalog: &CatalogView) -> Option<Form> {
        let CallActions { session, call, call_ref, .. } = *self;
        let is_blank = self.must_be_retyped();
        let arguments = self.arguments_without_key().or_else(|| is_blank.then(Object::new))?;

        let (verb, purpose) = match call.state() {
            State::Held if call.paused().is_some() => ("Edit and continue", Purpose::Resume(call_ref)),
            State::Held => ("Edit and approve", Purpose::Approve(call_ref)),
            _ => ("Edit and replay", Purpose::Replay(call_ref)),
        };
        let (purpose, schema, arguments) = if call.is_send() {
            let fields = if is_blank { Some(address_of(&arguments)) } else { fields_of(&arguments) };
            match fields {
                Some(fields) => {
                    let schema = if is_blank { retyped_message_schema(session, call) } else { message_schema() };
                    (Purpose::Draft(Box::new(purpose)), schema, fields)
                }
                // The form's fields cannot express this message, so it is edited as it is.
                None => (purpose, Value::Null, arguments),
            }
        } else {
            let (_, key_path) = session.payloads().arguments(call).unwrap_or_default();
            let schema = catalog.tool_schema(&call.target.peer, &call.target.name, &key_path);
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
        Some(form)
    }

    /// Whether the recording has only a placeholder for the call's arguments.
    pub fn must_be_retyped(&self) -> bool {
        let CallActions { session, call, .. } = *self;
        session.withheld().lacks_arguments(call).unwrap_or(false)
    }

    /// A call's arguments without its key.
    pub fn arguments_without_key(&self) -> Option<Object> {
        let CallActions { session, call, .. } = *self;
        let (text, key_at) = session.payloads().arguments(call).ok()?;
        let arguments = json::parse_object(&text).ok()?.into();
        // A held send stays the same call, and so keeps the context that it was given.
        let is_held = call.state() == State::Held;
        let bare =
            if is_held { key::without(arguments, &key_at) } else { runtime::strip_call_ids(call, arguments, &key_at) };
        bare.as_object().cloned()
    }

    pub fn result_form(&self) -> Form {
        let CallActions { session, call, call_ref, .. } = *self;
        let answer =
            session.payloads().answer(call).ok().flatten().and_then(|answer| json::parse_object(answer.json()).ok());
        let result = answer.map_or_else(|| json!({"content": [{"type": "text", "text": ""}]}), Into::into);
        let title = format!("Edit the result of {} {}", call.target.peer, call.target.name);
        let mut form = Form::new(title, Purpose::Result(call_ref), serde_json::Value::Null, Object::new());
        form.warning = Some("This is passed on in place of its result. Its verdict stays the peer's.".into());
        form.set_json(&format!("{result:#}"));
        form
    }
}
