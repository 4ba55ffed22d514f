//! The records of a conversation with a model. Every type here is a compatibility promise too.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

#[derive(Debug, Serialize, Deserialize)]
pub struct Talk<'a> {
    #[serde(borrow)]
    pub json: &'a RawValue,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Repeats {
    pub exchange: super::ExchangeId,
    pub messages: usize,
}
