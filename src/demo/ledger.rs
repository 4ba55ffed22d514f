//! What really happened in the shop. Only the demo can know this; a verdict never reads it.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::call::Call;

/// The variable that tells the shop where its ledger is.
pub const VARIABLE: &str = "SHOP_LEDGER";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// `charge`, `invoice` or `refund`.
    pub kind: String,
    pub order: String,
    pub amount: u64,
    /// The key of the call that caused it.
    pub key: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger(pub Vec<Entry>);

impl Ledger {
    pub fn read(file: &Path) -> Ledger {
        let text = std::fs::read_to_string(file).unwrap_or_default();
        Ledger(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    pub fn append(file: &Path, entry: &Entry) -> io::Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        OpenOptions::new().append(true).create(true).open(file)?.write_all(line.as_bytes())
    }

    /// How many times a write really took effect.
    pub fn effects_of(&self, call: &Call) -> Option<u32> {
        let key = call.key.as_ref().filter(|_| call.is_write())?;
        Some(self.0.iter().filter(|entry| entry.key == key.as_str()).count() as u32)
    }

    pub fn summary(&self) -> String {
        let entries = self.0.iter().map(|entry| format!("{} {} ${}", entry.kind, entry.order, entry.amount));
        Some(entries.collect::<Vec<String>>().join(" · ")).filter(|it| !it.is_empty()).unwrap_or("empty".into())
    }
}
