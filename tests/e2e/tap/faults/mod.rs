//! Faults that a tap injects on purpose.

mod kinds;
mod recordings;
mod rules;
mod sends;

use serde_json::Value;

use crate::support::{Home, eventually, verdict};

/// Waits until a fault has done to a call what `detail` says.
#[track_caller]
fn await_fault(home: &Home, detail: &str) -> Value {
    let has_detail = |call: &Value| call["faults"].to_string().contains(detail);
    eventually(detail, || home.calls("").into_iter().rfind(has_detail))
}

/// Each call's verdict, how its attempts ended, and its flags: `done 2 lost,answered duplicate`.
fn summaries(home: &Home, filter: &str) -> Vec<String> {
    let words = |list: &Value, pick: fn(&Value) -> &Value| {
        let words = list.as_array().unwrap().iter().map(|item| pick(item).as_str().unwrap_or("awaited"));
        words.collect::<Vec<&str>>().join(",")
    };
    let summary = |call: &Value| {
        let ends = words(&call["attempts"], |attempt| &attempt["end"]);
        let flags = words(&call["flags"], |flag| flag);
        format!("{} {ends} {flags}", verdict(call)).trim_end().to_owned()
    };
    home.calls(filter).iter().map(summary).collect()
}
