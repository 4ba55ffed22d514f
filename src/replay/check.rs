//! Checks recordings against the rules of a CI gate.

use std::io::{self, Write};
use std::path::PathBuf;
use std::str::FromStr;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::export::Mask;
use crate::engine::{Call, Flag, State};
use crate::journal;
use crate::session::{CallRef, Session, Timeline};
use crate::util::text::{nearest, sanitize};

/// Something to fail on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Flag(Flag),
    /// A call that ended so. For `in_doubt` only a write counts, since a read in doubt harms nobody.
    State(State),
    /// A line that could not be read, and may have held anything.
    Damage,
    /// A peer broke its protocol.
    Protocol,
}

impl Rule {
    pub const DEFAULT: &str = "duplicate,in_doubt,orphan";

    fn all() -> impl Iterator<Item = Rule> {
        let states = State::ALL.into_iter().filter(|state| *state != State::Done);
        Flag::ALL.into_iter().map(Rule::Flag).chain(states.map(Rule::State)).chain([Rule::Damage, Rule::Protocol])
    }

    pub fn name(self) -> &'static str {
        match self {
            Rule::Flag(flag) => flag.name(),
            Rule::State(state) => state.name(),
            Rule::Damage => "damage",
            Rule::Protocol => "protocol",
        }
    }

    fn is_broken_by(self, call: &Call) -> bool {
        match self {
            Rule::Flag(flag) => call.has(flag),
            Rule::State(state) => call.state() == state && (state != State::InDoubt || call.is_write()),
            Rule::Damage => false,
            Rule::Protocol => !call.violations().is_empty(),
        }
    }
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Rule, String> {
        let name = text.trim().to_lowercase().replace('-', "_");
        Rule::all().find(|rule| rule.name() == name).ok_or_else(|| {
            let names: Vec<&str> = Rule::all().map(Rule::name).collect();
            format!(
                "did you mean `{}`? It is any of: {}",
                nearest(&name, names.clone()).unwrap_or_default(),
                names.join(", ")
            )
        })
    }
}

pub struct Finding {
    pub call_ref: CallRef,
    pub rules: Vec<Rule>,
}

pub struct Check {
    pub timeline: Timeline,
    pub findings: Vec<Finding>,
    /// How many calls there were in each session.
    pub counts: Vec<usize>,
    /// The writes that may have run twice, and yet are no findings.
    pub unreported_maybe_duplicates: usize,
    /// Findings end up in the logs of a CI run, so they are masked as an export is.
    pub mask: Mask,
    rules: Vec<Rule>,
}

impl Check {
    pub fn run(files: &[PathBuf], given: Vec<Rule>, mask: Mask) -> Result<Check, journal::Error> {
        let mut rules: Vec<Rule> = Vec::new();
        for rule in given {
            if !rules.contains(&rule) {
                rules.push(rule);
            }
        }
        let mut sessions = Vec::new();
        let mut counts = Vec::new();
        for file in files {
            // A repeat shows only beside the write that it repeats.
            let keeps_writes = rules.contains(&Rule::Flag(Flag::Repeat));
            let rules = rules.clone();
            let is_wanted = move |call: &Call| {
                (keeps_writes && call.is_write()) || rules.iter().any(|rule| rule.is_broken_by(call))
            };
            let (session, evicted) = Session::load_filtered(file, is_wanted)?;
            sessions.push(session);
            counts.push(evicted);
        }
        let timeline = Timeline::new(sessions);
        let mut findings = Vec::new();
        let mut unreported_maybe_duplicates = 0;
        for &call_ref in timeline.order() {
            let (_, call) = timeline.get(call_ref);
            if !call.is_listed() {
                continue;
            }
            counts[call_ref.session as usize] += usize::from(call.is_own_work());
            let broken: Vec<Rule> = rules.iter().copied().filter(|rule| rule.is_broken_by(call)).collect();
            if broken.is_empty() {
                unreported_maybe_duplicates += usize::from(call.has(Flag::MaybeDuplicate));
            } else {
                findings.push(Finding { call_ref, rules: broken });
            }
        }
        Ok(Check { timeline, findings, counts, unreported_maybe_duplicates, mask, rules })
    }

    /// What counts against one of the sessions, apart from its calls.
    pub fn session_findings(&self, index: u32) -> Vec<(&'static [Rule], String)> {
        let session = &self.timeline.sessions[index as usize];
        let calls = self
            .findings
            .iter()
            .filter(|finding| finding.call_ref.session == index)
            .map(|finding| self.timeline.get(finding.call_ref).1);
        let reported: Vec<&String> = calls.flat_map(Call::violations).collect();
        let violations = session
            .state
            .findings
            .iter()
            .filter(|finding| !reported.iter().any(|violation| finding.text.ends_with(*violation)));
        let damage = session.damage().map(|text| (&[Rule::Damage][..], text.to_owned()));
        let all = damage.chain(violations.map(|finding| (&[Rule::Protocol][..], self.mask.text(&finding.to_string()))));
        all.filter(|(rule, _)| self.rules.contains(&rule[0])).collect()
    }

    pub fn has_passed(&self) -> bool {
        self.findings.is_empty()
            && (0..self.timeline.sessions.len() as u32).all(|session| self.session_findings(session).is_empty())
    }

    /// What a finding calls its call: `shop charge order=A-17 (call k3f9x2ab)`.
    pub fn name(&self, finding: &Finding) -> String {
        let (session, call) = self.timeline.get(finding.call_ref);
        let brief = session.payloads().argument_summary_with(call, |arguments| self.mask.arguments(call, arguments));
        let request = format!("{} {} {brief}", call.target.peer, call.target.title());
        format!("{} (call {})", crate::util::text::truncate(request.trim_end(), 80), call.id)
    }

    pub fn why(&self, finding: &Finding) -> String {
        let (session, call) = self.timeline.get(finding.call_ref);
        let meanings = finding.rules.iter().filter_map(|rule| match rule {
            Rule::Flag(flag) => Some(format!(" Flagged {}: {}.", flag.name(), flag.meaning())),
            Rule::Protocol => Some(format!(
                " The peer broke the protocol: {}.",
                self.mask.about(session, call, &call.violations().join("; "))
            )),
            _ => None,
        });
        format!(
            "Runs {}. {}{}",
            call.runs(),
            self.mask.about(session, call, &call.explain()),
            meanings.collect::<String>()
        )
    }

    /// One suite for each file, with a failed case for each finding and a passed one for each rule without any.
    pub fn write_junit(&self, to: impl Write) -> io::Result<()> {
        let mut xml = Writer::new_with_indent(to, ' ', 2);
        xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
        xml.create_element("testsuites").with_attribute(("name", "indoubt check")).write_inner_content(|xml| {
            (0..).zip(&self.timeline.sessions).try_for_each(|(index, session)| self.write_suite(xml, index, session))
        })?;
        writeln!(xml.into_inner())
    }

    fn write_suite(&self, xml: &mut Writer<impl Write>, index: u32, session: &Session) -> io::Result<()> {
        let findings = self.findings.iter().filter(|finding| finding.call_ref.session == index);
        let mut failures: Vec<(&[Rule], String, String)> =
            findings.map(|finding| (&finding.rules[..], self.name(finding), self.why(finding))).collect();
        failures.extend(self.session_findings(index).into_iter().map(|(rule, text)| (rule, text.clone(), text)));
        let passed: Vec<&Rule> =
            self.rules.iter().filter(|rule| failures.iter().all(|(rules, ..)| !rules.contains(rule))).collect();
        // XML has no way to represent a control character, or these two.
        let clean = |text: &str| sanitize(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
        let file = clean(&session.path().to_string_lossy());
        let tests = failures.len() + passed.len();
        let failed = failures.len();
        let tests = tests.to_string();
        let failed = failed.to_string();
        let suite = xml.create_element("testsuite").with_attributes([
            ("name", &*file),
            ("tests", &tests),
            ("failures", &failed),
        ]);
        let written = suite.write_inner_content(|xml| {
            for rule in &passed {
                let name = format!("no {}", rule.name());
                xml.create_element("testcase")
                    .with_attributes([("classname", &*file), ("name", &name)])
                    .write_empty()?;
            }
            for (rules, name, why) in &failures {
                let kind = names(rules);
                let name = clean(name);
                let why = clean(why);
                let case = xml.create_element("testcase").with_attributes([("classname", &*file), ("name", &name)]);
                case.write_inner_content(|xml| {
                    let failure = xml.create_element("failure").with_attributes([("type", &*kind), ("message", &why)]);
                    failure.write_text_content(BytesText::new(&why)).map(drop)
                })?;
            }
            Ok(())
        });
        written.map(drop)
    }
}

pub fn names(rules: &[Rule]) -> String {
    rules.iter().map(|rule| rule.name()).collect::<Vec<&str>>().join(", ")
}
