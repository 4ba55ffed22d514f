//! Reads a recorded request back.

use serde_json::Value;

use super::request::RequestBody;
use crate::util::json::{Object, parse_bounded};

impl RequestBody {
    pub fn parse(json: &str) -> Option<RequestBody> {
        let mut settings: Object = parse_bounded(json).ok()?;
        let Value::Array(messages) = settings.shift_remove("messages")? else { return None };
        Some(RequestBody { settings, messages })
    }
}
