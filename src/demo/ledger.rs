//! What really happened in the shop and at the courier. Only the demo can know this; a verdict never reads it.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use unicode_width::UnicodeWidthStr;

use crate::engine::Call;

/// The variable that tells the shop where its ledger is.
pub const VARIABLE: &str = "SHOP_LEDGER";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// What was done, such as `charge` or `shipment`.
    pub kind: String,
    pub order: String,
    /// Whole dollars, or zero where no money moved.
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
        if !call.is_write() {
            return None;
        }
        let key = call.key.as_ref()?;
        Some(self.0.iter().filter(|entry| entry.key == key.as_str()).count() as u32)
    }

    /// As many of the latest entries as fit in `width` columns.
    pub fn summary(&self, width: usize) -> String {
        let describe = |Entry { kind, order, amount, .. }: &Entry| match amount {
            0 => format!("{kind} {order}"),
            _ => format!("{kind} {order} ${amount}"),
        };
        let entries: Vec<String> = self.0.iter().map(describe).collect();
        let tails = (0..entries.len())
            .map(|from| format!("{}{}", if from > 0 { "… " } else { "" }, entries[from..].join(" · ")));
        let fitting = tails.into_iter().find(|tail| tail.width() <= width);
        fitting.or(entries.last().cloned()).unwrap_or("empty".into())
    }
}
