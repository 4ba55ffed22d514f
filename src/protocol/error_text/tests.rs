use std::time::{Duration, Instant};

use super::*;

/// Each wording of `wordings.txt`, with the heading that it is under.
fn wordings() -> Vec<(&'static str, String)> {
    let mut heading = "";
    let mut wordings = Vec::new();
    for line in include_str!("wordings.txt").lines().filter(|line| !line.is_empty() && !line.starts_with("# ")) {
        match line.strip_prefix("== ") {
            Some(name) => heading = name,
            None => wordings.push((heading, line.replace('⏎', "\n"))),
        }
    }
    wordings
}

fn heading_of(class: ErrorClass) -> &'static str {
    match class {
        ErrorClass::LostReply(_) => "lost reply",
        ErrorClass::RetryRequested => "retry requested",
        ErrorClass::Rejected => "rejected",
        ErrorClass::Other => "other",
    }
}

fn assert_classes(wrap: impl Fn(&str) -> String) {
    let misread: Vec<String> = wordings()
        .iter()
        .map(|(heading, text)| (heading, wrap(text)))
        .filter(|(heading, text)| **heading != heading_of(classify(text)))
        .map(|(heading, text)| format!("{:?}, and not {heading}: {text}", classify(&text)))
        .collect();
    assert!(misread.is_empty(), "\n{}", misread.join("\n"));
}

#[test]
fn each_wording_has_its_class() {
    assert_classes(str::to_owned);
}

#[test]
fn a_wording_keeps_its_class_behind_a_servers_prefix() {
    assert_classes(|text| format!("Error executing tool add_note: {text}"));
}

#[test]
fn a_wording_keeps_its_class_inside_json() {
    assert_classes(|text| serde_json::json!({"error": {"message": text, "timeout": 30, "id": 504}}).to_string());
}

#[test]
fn a_stand_in_gives_the_verdict_of_its_text() {
    for (heading, text) in wordings() {
        let recorded = format!("[withheld:504:{}] {}", "0".repeat(32), stand_in(&text).unwrap_or_default());
        assert_eq!(heading_of(classify(&recorded)), heading, "{text}");
        assert_eq!(ends_with_lost_reply(&recorded), ends_with_lost_reply(&text), "{text}");
    }
}

#[test]
fn only_the_end_of_an_output_counts() {
    assert!(ends_with_lost_reply("calling the tool\nMCP error -32000: Connection closed.\n"));
    assert!(!ends_with_lost_reply("test connection closed early ... FAILED\n1 test failed"));
}

#[test]
fn both_ends_of_a_huge_error_are_read_in_bounded_time() {
    for filler in ["é", "'a", "timeout ", "status 200 ", "a://", "\\"] {
        let middle = filler.repeat((32 << 20) / filler.len());
        let texts = [format!("socket hang up\n{middle}"), format!("{middle}\nsocket hang up")];
        let started = Instant::now();
        assert!(texts.iter().all(|text| classify(text).is_lost_reply()), "{filler}");
        assert!(started.elapsed() < Duration::from_secs(20), "{filler}");
    }
}
