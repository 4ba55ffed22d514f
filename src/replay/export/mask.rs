//! Masks likely secrets in what leaves the machine.
//!
//! An export masks everything that a new recording masks, and more. So old and imported recordings are covered too.

use std::borrow::Cow;
use std::cell::RefCell;

use serde::Serialize;

use crate::engine::{Call, Digest};
use crate::journal;
use crate::secrets::{self, Finder, Level, MaskRules, Scope, mask};
use crate::session::Session;
use crate::session::query::transcript::{AgentTranscript, message_text};
use crate::util::json;
use crate::util::progress;

/// The built-in rules with the user's on top, or no rules at all.
pub struct Mask {
    is_on: bool,
    rules: MaskRules,
    /// Knows what a recording would have masked in any call so far, which another call may repeat.
    of_session: RefCell<Finder>,
    salt: uuid::Uuid,
}

impl Mask {
    pub fn new(rules: MaskRules) -> Mask {
        Mask { is_on: true, rules, of_session: RefCell::new(Finder::new(Level::Recording)), salt: uuid::Uuid::new_v4() }
    }

    pub fn off() -> Mask {
        Mask { is_on: false, ..Mask::new(MaskRules::default()) }
    }

    /// Learns the secrets of every call and message, also of those that a filter leaves out.
    pub(super) fn learn(&self, session: &Session) -> Result<(), journal::Error> {
        if !self.is_on {
            return Ok(());
        }
        let mut finder = self.of_session.borrow_mut();
        for call in progress::track("Finding secrets in calls", session.calls()) {
            if let Some(key) = &call.key {
                finder.keep(key.as_str());
            }
            finder.find(session.payloads().arguments(call)?.0.as_bytes(), Scope::Content);
            if let Some(answer) = session.payloads().answer(call)? {
                finder.find(answer.json().as_bytes(), Scope::Content);
            }
        }
        let transcript = AgentTranscript::of(session);
        if !transcript.outline.has_messages() {
            return Ok(());
        }
        for entry in transcript.walk() {
            match transcript.call(entry) {
                // The attempts of one call may differ in their arguments and answers.
                Some((call, _)) if session.calls()[call].attempts.len() > 1 => {
                    finder.find(transcript.arguments(entry)?.as_bytes(), Scope::Content);
                    if let Some(answer) = transcript.answer(entry)? {
                        finder.find(answer.json().as_bytes(), Scope::Content);
                    }
                }
                Some(_) => {}
                None => {
                    let text = transcript.message(entry)?.map(message_text).unwrap_or_default();
                    finder.find(as_json(&text).as_bytes(), Scope::Content);
                }
            }
        }
        Ok(())
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// The masking for the text of one call, whose key and ids are never masked.
    pub(super) fn of<'a>(&'a self, call: &'a Call) -> Masking<'a> {
        let tasks = call.tasks().iter().map(|task| task.id.as_str());
        self.keeping(tasks.chain(call.key.as_ref().map(|key| key.as_str())).chain([call.id.as_str()]))
    }

    fn keeping<'a>(&self, kept: impl IntoIterator<Item = &'a str>) -> Masking<'_> {
        let mut of_call = Finder::new(Level::Export(self.rules.clone()));
        for text in kept {
            of_call.keep(text);
            self.of_session.borrow_mut().keep(text);
        }
        Masking { mask: self, of_call: RefCell::new(of_call) }
    }

    pub fn arguments(&self, call: &Call, json: String) -> String {
        self.of(call).json(&json).into_owned()
    }

    /// Masks a sentence about a call, which may quote the secrets in its arguments.
    pub fn about(&self, session: &Session, call: &Call, text: &str) -> String {
        let masking = self.of(call);
        if let Ok((arguments, _)) = session.payloads().arguments(call) {
            masking.json(&arguments);
        }
        masking.text(text)
    }

    /// A call's report, masked and on one line.
    pub fn report(&self, call: &Call, report: &impl Serialize) -> serde_json::Result<String> {
        let line = serde_json::to_string(report)?;
        let masking = self.of(call);
        Ok(json::escape_controls(&masking.json(&line)).to_string())
    }

    /// Masks text that is about no call.
    pub fn text(&self, text: &str) -> String {
        self.keeping([]).text(text)
    }

    /// Masks a prompt or a reply as the JSON string that its record has, which is how a call's text is masked.
    pub(super) fn message(&self, text: &str) -> String {
        serde_json::from_str(&self.text(&as_json(text))).unwrap_or_else(|_| mask::EXPORTED.into())
    }

    /// A fingerprint that is still equal for equal requests, and cannot confirm a guess at a secret.
    pub(super) fn fingerprint(&self, request: Digest) -> Digest {
        if self.is_on && request != Digest::default() {
            json::digest_of(&(self.salt.as_u64_pair(), request))
        } else {
            request
        }
    }
}

fn as_json(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(super) struct Masking<'a> {
    mask: &'a Mask,
    /// Knows whatever may be a secret in one call, which its answer or its story may repeat.
    of_call: RefCell<Finder>,
}

impl Masking<'_> {
    pub fn text(&self, text: &str) -> String {
        self.json(text).into_owned()
    }

    /// Masks JSON token by token, so that it stays valid and keeps its digits, its order and its depth.
    pub fn json<'t>(&self, json: &'t str) -> Cow<'t, str> {
        if !self.mask.is_on {
            return json.into();
        }
        let mut found = self.of_call.borrow_mut().find(json.as_bytes(), Scope::Content);
        found.extend(self.mask.of_session.borrow_mut().find(json.as_bytes(), Scope::Content));
        if found.is_empty() {
            return json.into();
        }
        secrets::replace_in_text(json, &secrets::merge(found), |_, _| mask::EXPORTED.into()).into()
    }
}

#[cfg(test)]
mod tests {
    use regex::Regex;
    use wildmatch::WildMatch;

    use super::*;

    const KEY: &str = "sk-this-is-the-execution-key";

    fn masked(json: &str) -> String {
        let rules = MaskRules {
            names: vec![WildMatch::new_case_insensitive("card_*")],
            patterns: vec![Regex::new(r"ACC-(\d+)").unwrap()],
        };
        Mask::new(rules).keeping([KEY]).json(json).into_owned()
    }

    #[test]
    fn secrets_go_by_name_and_by_shape() {
        for (json, expected) in [
            (r#"{"apiKey":"x","n":1.50}"#, r#"{"apiKey":"_","n":1.50}"#),
            (r#"{"auth":{"a":[1,"x"],"b":true},"c":"x"}"#, r#"{"auth":{"a":["_","_"],"b":true},"c":"x"}"#),
            (r#"[{"name":"Cookie","value":"x"},{"value":"x"}]"#, r#"[{"name":"Cookie","value":"_"},{"value":"x"}]"#),
            (r#""{\"t\": \"{\\\"password\\\":7}\"}""#, r#""{\"t\": \"{\\\"password\\\":\\\"_\\\"}\"}""#),
            (r#""got {\"token\": \"a b\", \"n\": 1""#, r#""got {\"token\": \"_\", \"n\": 1""#),
            (r#""Authorization: Basic dTpw\nok""#, r#""Authorization: Basic _\nok""#),
            (r#""pg://u:p@ss@db/x?access_token=a&b=1""#, r#""pg://u:_@db/x?access_token=_&b=1""#),
            (r#"["é ghp_0123456789abcdef.","aB3xY7kLm2Qw9ZtR5vNc8HdJ4sFg6PuE"]"#, r#"["é _.","_"]"#),
            (r#"{"pwd":"hunter22","said":"not hunter22"}"#, r#"{"pwd":"_","said":"not _"}"#),
            (r#"["--db-password","x","--port","1"]"#, r#"["--db-password","_","--port","1"]"#),
            (r#""curl -s -u ann:x""#, r#""curl -s -u ann:_""#),
            (r#"{"CARD_NO":4111,"note":"to ACC-17"}"#, r#"{"CARD_NO":"_","note":"to ACC-_"}"#),
        ] {
            assert_eq!(
                masked(json),
                expected
                    .replace("_\\", "[masked]\\")
                    .replace("_\"", "[masked]\"")
                    .replace("_@", "[masked]@")
                    .replace("_&", "[masked]&")
                    .replace("_.", "[masked].")
            );
        }
    }

    #[test]
    fn keys_and_ordinary_values_survive() {
        for json in [
            r#"{"client_token":"sk-this-is-the-execution-key","t":"key sk-this-is-the-execution-key"}"#,
            r#"{"key":"a","max_tokens":5,"nextPageToken":"b","session_id":"c","author":"d","secretary":"e"}"#,
            r#"["da39a3ee5e6b4b0d3255bfef95601890afd80709","task-1234567890123","the bearer of news","\ud800"]"#,
            &("[".repeat(100_000) + &"]".repeat(100_000)),
        ] {
            assert_eq!(masked(json), json);
        }
    }
}
