//! What is typed into a form, and the arguments that come out.

use crossterm::event::KeyCode;
use serde_json::{Value, json};

use crate::engine::CallIndex;
use crate::session::CallRef;
use crate::tui::overlays::form::{Form, Purpose, Validation};
use crate::tui::widgets::cursor::Step;

fn form(arguments: Value) -> Form {
    let schema = json!({"type": "object", "required": ["order"], "properties": {
        "order": {"type": "string"},
        "amount": {"type": "integer", "minimum": 1},
        "speed": {"enum": ["slow", "fast"]},
        "rush": {"type": "boolean"},
        "tags": {"type": "array", "items": {"type": "string"}},
    }});
    let purpose = Purpose::Replay(CallRef { session: 0, call: CallIndex::FIRST });
    Form::new(String::new(), purpose, schema, arguments.as_object().unwrap().clone())
}

fn fill(form: &mut Form, texts: &[&str]) {
    for text in texts {
        form.paste(text);
        form.step(Step::Next);
    }
}

#[test]
fn each_field_has_its_schemas_type_and_an_empty_one_is_left_out() {
    let mut form = form(json!({}));
    fill(&mut form, &["007", ""]);
    form.press(KeyCode::Left.into());
    form.step(Step::Next);
    form.press(KeyCode::Right.into());
    fill(&mut form, &["", r#"["注文", "🎉"]"#]);
    let expected = json!({"order": "007", "speed": "fast", "rush": true, "tags": ["注文", "🎉"]});
    assert_eq!(form.submit(Validation::Strict).map(Value::Object), Some(expected));
}

#[test]
fn a_mistake_takes_the_cursor_to_its_field() {
    let mut form = form(json!({}));
    fill(&mut form, &["A", "many"]);
    assert_eq!((form.submit(Validation::AllowIfRepeated), form.cursor.at), (None, 1));
    assert!(form.fields[1].problem.is_some());
}

#[test]
fn arguments_that_the_schema_refuses_are_sent_only_on_insisting_after_the_refusal() {
    let mut form = form(json!({"order": "A", "amount": 0}));
    assert_eq!(
        [Validation::AllowIfRepeated, Validation::Strict, Validation::AllowIfRepeated]
            .map(|validation| form.submit(validation).is_some()),
        [false, false, true]
    );
}

#[test]
fn untouched_values_survive_raw_json_and_back() {
    let text = r#"{"order": "a\u001b\r\nb", "amount": 123456789012345678901234567890, "extra": "", "none": null}"#;
    let arguments: Value = serde_json::from_str(text).unwrap();
    let mut form = form(arguments.clone());
    form.toggle_raw();
    form.toggle_raw();
    assert!(form.raw.is_none());
    assert_eq!(form.submit(Validation::Strict).map(Value::Object), Some(arguments));
}

#[test]
fn broken_json_is_kept_to_be_corrected() {
    let mut form = form(json!({}));
    form.set_json("{\"order\": ");
    form.toggle_raw();
    assert!(form.problem.is_some());
    assert!(form.submit(Validation::AllowIfRepeated).is_none());
    assert_eq!(form.json().unwrap(), "{\"order\": ");
}
