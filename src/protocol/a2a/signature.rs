//! The forms of a card that a signature may cover. The specification and the SDKs differ on that.

use serde_json::Value;

use crate::util::json::Object;

/// The most signatures that are tried on one card.
const MAX_SIGNATURES: usize = 8;

/// The fields of one kind of object, each with what it holds. A name that ends in `!` is kept at its default value,
/// since the protocol requires it or tells it from one that is not set.
type Shape = &'static [(&'static str, FieldShape)];

#[derive(Clone, Copy)]
enum FieldShape {
    Plain,
    /// An object of this shape, or a list of such objects.
    Each(Shape),
    /// A map from any names to objects of this shape.
    Named(Shape),
}

use FieldShape::{Each, Named, Plain};

const CARD: Shape = &[
    ("name!", Plain),
    ("description!", Plain),
    (
        "supportedInterfaces!",
        Each(&[("url!", Plain), ("protocolBinding!", Plain), ("tenant", Plain), ("protocolVersion!", Plain)]),
    ),
    ("provider!", Each(&[("url!", Plain), ("organization!", Plain)])),
    ("version!", Plain),
    ("documentationUrl!", Plain),
    ("capabilities!", Each(CAPABILITIES)),
    ("securitySchemes", Named(SCHEME)),
    ("securityRequirements", Each(REQUIREMENT)),
    ("defaultInputModes!", Plain),
    ("defaultOutputModes!", Plain),
    ("skills!", Each(SKILL)),
    ("iconUrl!", Plain),
];
const CAPABILITIES: Shape = &[
    ("streaming!", Plain),
    ("pushNotifications!", Plain),
    ("extensions", Each(&[("uri", Plain), ("description", Plain), ("required", Plain), ("params!", Plain)])),
    ("extendedAgentCard!", Plain),
];
const SKILL: Shape = &[
    ("id!", Plain),
    ("name!", Plain),
    ("description!", Plain),
    ("tags!", Plain),
    ("examples", Plain),
    ("inputModes", Plain),
    ("outputModes", Plain),
    ("securityRequirements", Each(REQUIREMENT)),
];
const REQUIREMENT: Shape = &[("schemes", Named(&[("list", Plain)]))];
const SCHEME: Shape = &[
    ("apiKeySecurityScheme!", Each(&[("description", Plain), ("location!", Plain), ("name!", Plain)])),
    ("httpAuthSecurityScheme!", Each(&[("description", Plain), ("scheme!", Plain), ("bearerFormat", Plain)])),
    ("oauth2SecurityScheme!", Each(&[("description", Plain), ("flows!", Named(FLOW)), ("oauth2MetadataUrl", Plain)])),
    ("openIdConnectSecurityScheme!", Each(&[("description", Plain), ("openIdConnectUrl!", Plain)])),
    ("mtlsSecurityScheme!", Each(&[("description", Plain)])),
];
const FLOW: Shape = &[
    ("authorizationUrl!", Plain),
    ("deviceAuthorizationUrl!", Plain),
    ("tokenUrl!", Plain),
    ("refreshUrl", Plain),
    ("scopes!", Plain),
    ("pkceRequired", Plain),
];

/// Each signature's protected header and its value.
pub fn signatures(card: &Value) -> Vec<(&str, &str)> {
    let entries = card["signatures"].as_array().into_iter().flatten().take(MAX_SIGNATURES);
    entries
        .map(|entry| ["protected", "signature"].map(|name| entry[name].as_str().unwrap_or_default()).into())
        .collect()
}

/// The forms that may have been signed, the fullest first: the card as it is, the specification's form without default
/// values, and the forms of the SDKs for 0.3 and 1.0, which drop empty fields and, in 1.0, unknown ones.
pub fn signed_forms(card: &Value) -> Vec<Value> {
    let mut whole = card.clone();
    whole.as_object_mut().and_then(|fields| fields.shift_remove("signatures"));
    let bare = |form: Value| without_empty(form).unwrap_or_default();
    let mut forms = vec![
        whole.clone(),
        trim(&whole, CARD, UnknownFields::Keep),
        bare(whole.clone()),
        bare(trim(&whole, CARD, UnknownFields::Drop)),
    ];
    forms.dedup();
    forms
}

#[derive(Clone, Copy, PartialEq)]
enum UnknownFields {
    Keep,
    Drop,
}

fn trim(value: &Value, shape: Shape, unknown: UnknownFields) -> Value {
    let field = |(name, value): (&String, &Value)| {
        let Some((known, field_shape)) = shape.iter().find(|(known, _)| known.trim_end_matches('!') == name) else {
            return (unknown == UnknownFields::Keep).then(|| (name.clone(), value.clone()));
        };
        let value = match (field_shape, value) {
            (Each(shape), _) => trim(value, shape, unknown),
            (Named(shape), Value::Object(all)) => {
                all.iter().map(|(name, inner)| (name.clone(), trim(inner, shape, unknown))).collect()
            }
            _ => value.clone(),
        };
        let is_default = value == false || is_empty(&value);
        (!value.is_null() && (known.ends_with('!') || !is_default)).then(|| (name.clone(), value))
    };
    match value {
        Value::Array(all) => all.iter().map(|item| trim(item, shape, unknown)).collect(),
        Value::Object(fields) => fields.iter().filter_map(field).collect::<Object>().into(),
        other => other.clone(),
    }
}

fn without_empty(value: Value) -> Option<Value> {
    let value = match value {
        Value::Array(all) => all.into_iter().filter_map(without_empty).collect(),
        Value::Object(fields) => {
            fields.into_iter().filter_map(|(name, item)| Some((name, without_empty(item)?))).collect()
        }
        other => other,
    };
    Some(value).filter(|value| !is_empty(value))
}

fn is_empty(value: &Value) -> bool {
    value.is_null()
        || *value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Object::is_empty)
}
