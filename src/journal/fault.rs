//! The records of injected faults. Every type here is a compatibility promise too.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Faults {
    pub rules: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Fault {
    pub kind: String,
}
