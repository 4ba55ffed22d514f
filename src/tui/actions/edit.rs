//! Opens a form for editing a call's arguments.

use serde_json::{Value, json};

use super::calls::rerun_warning;
use super::message_fields::{address_of, fields_of};
use crate::engine::{CallKind, State};
use crate::protocol::mcp::key;
use crate::runtime;
use crate::session::{CallRef, Severity, message_schema};
use crate::tui::app::App;
use crate::tui::overlays::Overlay;
use crate::tui::overlays::form::{Form, Purpose};
use crate::util::json::{self, Object};

impl App<'_> {
    pub fn edit(&mut self, spot: CallRef) {
        let (session, call) = self.get(spot);
        let is_blank = self.must_be_retyped(spot);
        let Some(arguments) = self.arguments_without_key(spot).or_else(|| is_blank.then(Object::new)) else {
            return self.show_toast("Its arguments are not a JSON object that can be edited.", Severity::Bad);
        };
        let mut schema =
            self.tool_schema(&call.target.peer, &call.target.name, &session.arguments(call).unwrap_or_default().1);
        let (verb, purpose) = match call.state() {
            State::Held if call.paused().is_some() => ("Edit and continue", Purpose::Resume(spot)),
            State::Held => ("Edit and approve", Purpose::Approve(spot)),
            _ => ("Edit and replay", Purpose::Replay(spot)),
        };
        let fields = || if is_blank { Some(address_of(&arguments)) } else { fields_of(&arguments) };
        let (purpose, arguments) = match (call.kind() == CallKind::Send).then(fields) {
            Some(Some(fields)) => {
                schema = message_schema();
                if is_blank && session.protocol_name(call) == "acp" {
                    let description = "The agent to send it to, if the server has several.";
                    schema["properties"]["agent"] = json!({"type": "string", "description": description});
                }
                (Purpose::Draft(Box::new(purpose)), fields)
            }
            Some(None) => {
                schema = Value::Null;
                (purpose, arguments)
            }
            None if is_blank => (purpose, Object::new()),
            None => (purpose, arguments),
        };
        let mut form =
            Form::new(format!("{verb} {} {}", call.target.peer, call.target.name), purpose, schema, arguments);
        let blank = is_blank.then(|| match call.kind() == CallKind::Send {
            true => "Its message was withheld, so type it again.".to_owned(),
            false => "Its arguments were withheld, so type all of them again.".to_owned(),
        });
        let repeat = (call.is_write() && call.runs().max > 0)
            .then(|| format!("{} Sending this makes a new call, which the peer will run.", rerun_warning(call)));
        form.warning = blank.into_iter().chain(repeat).reduce(|first, second| format!("{first} {second}"));
        self.overlays.push(Overlay::Form(Box::new(form)));
    }

    /// Whether a call has only a marker left of its arguments.
    pub fn must_be_retyped(&self, spot: CallRef) -> bool {
        let (session, call) = self.get(spot);
        session.lacks_arguments(call).unwrap_or(false)
    }

    /// A call's arguments without its key.
    pub fn arguments_without_key(&self, spot: CallRef) -> Option<Object> {
        let (session, call) = self.get(spot);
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
                required.retain(|it| it != name);
            }
            let property = schema.get_mut("properties").and_then(|all| all.get_mut(name)?.as_object_mut());
            property.map(|it| it.insert("description".into(), "Leave it empty, and it carries the call's key.".into()));
        }
        schema
    }
}
