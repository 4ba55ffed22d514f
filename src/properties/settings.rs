//! What people write: configs, playbooks, filters and fault rules.

use std::path::Path;

use serde_json::json;

use super::{for_bytes, for_texts, saved};
use crate::config::playbook::Playbook;
use crate::config::{Config, ConfigLoader, Error, Home, RuleOverrides, Secrets};
use crate::secrets::redact;
use crate::session::{Filter, Session};
use crate::tap::faults::Rule;

fn load(path: &Path) -> Result<Config, Error> {
    ConfigLoader { home: Home::at(Path::new("unused")), file: Some(path.to_owned()), revision: None }.load()
}

/// The TOML examples in these pages of the manual.
fn examples(pages: &[&'static str]) -> Vec<&'static str> {
    pages.iter().flat_map(|page| page.split("```toml\n").skip(1)).filter_map(|rest| rest.split("```").next()).collect()
}

fn is_accepted<T>(outcome: &Result<T, Error>, path: &Path) -> bool {
    let error = outcome.as_ref().err().map(Error::to_string);
    assert!(error.as_ref().is_none_or(|error| error.contains(path.to_str().unwrap())), "{error:?}");
    error.is_none()
}

#[test]
fn a_config_loads_or_its_error_names_the_file() {
    let pages = [
        include_str!("../../docs/reference/config.md"),
        include_str!("../../docs/reference/clouds.md"),
        include_str!("../../docs/reference/login.md"),
    ];
    for_bytes(&examples(&pages), 500, |bytes, _| {
        let file = saved(bytes);
        let config = load(file.path());
        for peer in config.iter().flat_map(|config| &config.peers) {
            _ = peer.target.summary();
            let lookup = peer
                .rules("charge", &RuleOverrides::default())
                .verify
                .map(|rule| rule.lookup(&json!({"order": "'"}), None));
            if let Some(Ok(lookup)) = lookup {
                _ = lookup.count(Some(&json!({"charges": [1]})), &["x"]);
            }
        }
        is_accepted(&config, file.path())
    });
}

#[test]
fn a_playbook_has_distinct_steps_or_its_error_names_the_file() {
    let peers = saved("[peers.shop]\ncommand = 'shopd'\n[peers.courier]\nprotocol = 'a2a'\nurl = 'http://h'");
    let config = load(peers.path()).unwrap();
    let mut samples = examples(&[include_str!("../../docs/reference/playbooks.md")]);
    samples.push(include_str!("../../recordings/order.toml"));
    for_bytes(&samples, 500, |bytes, _| {
        let file = saved(bytes);
        let playbook = Playbook::read(file.path(), &config);
        if let Ok(playbook) = &playbook {
            let ids: std::collections::HashSet<&str> = playbook.stages().flatten().map(|step| &*step.id).collect();
            assert_eq!(ids.len(), playbook.steps.len());
        }
        is_accepted(&playbook, file.path())
    });
}

#[test]
fn a_filters_word_and_its_negation_partition_the_calls() {
    let session = Session::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings/tapped.jsonl")).unwrap();
    let samples =
        ["state:in_doubt,done", "name:cha*?e", "took:>=2s", "tries:<3", "flag:orphan", "A-17", "\"a b\" -key:k"];
    for_texts(&samples, 150, |text, _| {
        let Ok(filter) = text.parse::<Filter>() else { return false };
        let is_one_word = !text.is_empty() && !text.starts_with('-') && !text.contains(char::is_whitespace);
        let opposite = is_one_word.then(|| format!("-{text}").parse::<Filter>().unwrap());
        for call in session.calls() {
            let matches = filter.matches(&session, call);
            assert!(opposite.as_ref().is_none_or(|opposite| opposite.matches(&session, call) != matches));
        }
        true
    });
}

#[test]
fn a_fault_rule_reads_back_from_how_it_is_listed() {
    let samples = ["charge:drop-reply", "a:b://c:delay=2s:always", "*:error=-32603:3", "é?:status-after=503"];
    for_texts(&samples, 500, |text, _| {
        let Ok(rule) = text.parse::<Rule>() else { return false };
        // Listing adds a count, for which one at the limit of its length has no room.
        if text.len() < 1_000 {
            let again: Rule = rule.active.to_string().parse().unwrap();
            assert_eq!((again.active, again.kind), (rule.active, rule.kind));
        }
        true
    });
}

#[test]
fn a_credential_is_masked_wherever_it_stands() {
    const SECRET: &str = "s3cr3t-Value";
    for_texts(&["--token=abc", "https://me:pw@h/p?api_key=k&x=%zz", "Authorization: Bearer é"], 600, |text, _| {
        let mut secrets = Secrets::default();
        _ = (Secrets::default().hide_command(&["d".into(), text.into(), text.into()]), redact::word(text));
        _ = (Secrets::default().hide_url(text), redact::header("location", text.as_bytes(), true));
        secrets.add("TOKEN", SECRET);
        let json = json!([format!("{text}{SECRET}{text}")]).to_string();
        let masked = secrets.mask_text(&json);
        assert!(!masked.contains(SECRET));
        assert!(serde_json::from_str::<serde_json::Value>(&masked).is_ok(), "{masked}");
        true
    });
}
