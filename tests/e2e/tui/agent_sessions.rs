//! A coding agent's sessions, found and followed with no set-up.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::Tui;
use crate::support::Home;

/// A Claude Code transcript in the home, whose lines are all of one age.
struct Transcript {
    path: PathBuf,
    id: String,
    time: Timestamp,
    lines: usize,
}

impl Transcript {
    fn begin(home: &Home, id: &str, age: SignedDuration, prompt: &str) -> Transcript {
        let directory = home.user().join(".claude/projects/-work-shop");
        fs::create_dir_all(&directory).unwrap();
        let mut transcript = Transcript {
            path: directory.join(format!("{id}.jsonl")),
            id: id.into(),
            time: Timestamp::now() - age,
            lines: 0,
        };
        transcript.append("user", json!(prompt));
        transcript
    }

    fn append(&mut self, role: &str, content: Value) {
        self.lines += 1;
        let uuid = format!("{}-{}", self.id, self.lines);
        let line = json!({"type": role, "uuid": uuid, "sessionId": self.id, "cwd": "/work/shop", "timestamp": self.time,
            "message": {"id": uuid, "role": role, "content": content}});
        let mut file = File::options().create(true).append(true).open(&self.path).unwrap();
        writeln!(file, "{line}").unwrap();
        file.set_modified(UNIX_EPOCH + Duration::from_secs(self.time.as_second().unsigned_abs())).unwrap();
    }

    fn say(&mut self, text: &str) {
        self.append("assistant", json!([{"type": "text", "text": text}]));
    }

    fn time_out(&mut self, tool: &str) {
        let id = format!("toolu_{}{}", self.id, self.lines);
        self.append(
            "assistant",
            json!([{"type": "tool_use", "id": id, "name": format!("mcp__shop__{tool}"), "input": {}}]),
        );
        let error = "MCP error -32001: Request timed out";
        self.append("user", json!([{"type": "tool_result", "tool_use_id": id, "content": error, "is_error": true}]));
    }
}

#[test]
fn old_sessions_are_listed_searched_and_opened_and_stay_out_of_attention() {
    let home = Home::empty();
    let mut kettle = Transcript::begin(&home, "s-1", SignedDuration::from_hours(50), "Refund the blue kettle");
    kettle.time_out("refund");
    Transcript::begin(&home, "s-2", SignedDuration::from_hours(3), "Tidy the shelves").say("They are tidy.");
    fs::write(kettle.path.with_file_name("empty.jsonl"), "").unwrap();
    fs::write(kettle.path.with_file_name("noise.jsonl"), b"\xff\0{").unwrap();
    let before = fs::read(&kettle.path).unwrap();

    let mut tui = Tui::start(&home, &[]);
    tui.sees("FIRST PROMPT").sees("Tidy the shelves").sees("1 in doubt");
    tui.press("/kettle\r").sees("1 of 1 / kettle").press("\r").sees("❯ Refund the blue kettle").sees("? shop refund");
    tui.press("\x1b").sees("1 of 1 / kettle");
    tui.press("2\x1b").sees("Nothing needs you");
    tui.press("s").sees("claude-code shop  Tidy").press("tidy\r").sees("They are tidy.").press("q").leaves();
    assert_eq!(fs::read(&kettle.path).unwrap(), before);
}

#[test]
fn a_session_that_begins_later_is_followed() {
    let home = Home::empty();
    let mut tui = Tui::start(&home, &[]);
    tui.sees("Did that tool call run?").press("1");
    let mut transcript = Transcript::begin(&home, "s-1", SignedDuration::from_secs(5), "Refund the blue kettle");
    transcript.time_out("refund");
    tui.sees("Attention (1)").press("2").sees("? in doubt").press("Z").sees("❯ Refund the blue kettle").press("G");
    transcript.say("That timed out.");
    tui.sees("That timed out.").press("q").leaves();
}

#[test]
fn a_named_file_is_followed() {
    let home = Home::empty();
    let mut transcript = Transcript::begin(&home, "s-1", SignedDuration::from_hours(50), "Refund the blue kettle");
    transcript.time_out("refund");
    let mut tui = Tui::start(&home, &["open", transcript.path.to_str().unwrap()]);
    tui.sees("Attention (1)").press("6").sees("❯ Refund the blue kettle");
    transcript.time = Timestamp::now();
    transcript.say("Two days later.");
    tui.sees("Two days later.").press("q").leaves();
}

#[test]
fn a_long_list_is_completed_and_searched_to_its_oldest_session() {
    let home = Home::empty();
    for number in 0..200 {
        Transcript::begin(
            &home,
            &format!("s-{number}"),
            SignedDuration::from_hours(2 + number),
            &format!("Job {number}."),
        );
    }
    let mut tui = Tui::start(&home, &[]);
    tui.sees("1 of 200").sees("Job 0.").press("/199.\r").sees("1 of 1 / 199.").press("\r").sees("❯ Job 199.");
    tui.press("q").leaves();
}
