//! A check as a JUnit report.

use std::io::{self, Write};

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{Check, Finding, Rule, names};
use crate::engine::Flag;
use crate::session::Session;
use crate::util::text::sanitize;

/// One suite for each file, with a failed case for each finding, and a passed one for each warning and for each rule
/// that nothing breaks.
pub fn write(check: &Check, to: impl Write) -> io::Result<()> {
    let mut xml = Writer::new_with_indent(to, ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    xml.create_element("testsuites").with_attribute(("name", "indoubt check")).write_inner_content(|xml| {
        (0..).zip(check.sessions()).try_for_each(|(index, session)| write_suite(check, xml, index, session))
    })?;
    writeln!(xml.into_inner())
}

/// The rules that a case is about, its name, and the reason.
type Case<'a> = (&'a [Rule], String, String);

fn cases<'a>(check: &Check, findings: &'a [Finding], session: u32) -> Vec<Case<'a>> {
    let own = findings.iter().filter(|finding| finding.session == session);
    own.map(|finding| (&finding.rules[..], check.name(finding), check.why(finding))).collect()
}

fn write_suite(check: &Check, xml: &mut Writer<impl Write>, index: u32, session: &Session) -> io::Result<()> {
    let mut failures = cases(check, &check.findings, index);
    failures.extend(check.session_findings(index).into_iter().map(|(rule, text)| (rule, text.clone(), text)));
    let warnings = cases(check, &check.warnings, index);
    let has_passed = |rule: &&Rule| {
        // A repeat may well be a duplicate, so no case denies that beside a warning.
        let is_about_duplicates = matches!(rule, Rule::Flag(Flag::Duplicate | Flag::MaybeDuplicate));
        failures.iter().chain(&warnings).all(|(rules, ..)| !rules.contains(rule))
            && (warnings.is_empty() || !is_about_duplicates)
    };
    let passed: Vec<&Rule> = check.rules.iter().filter(has_passed).collect();

    let file = clean(&session.path().to_string_lossy());
    let tests = (failures.len() + warnings.len() + passed.len()).to_string();
    let failed = failures.len().to_string();
    let suite =
        xml.create_element("testsuite").with_attributes([("name", &*file), ("tests", &tests), ("failures", &failed)]);
    let written = suite.write_inner_content(|xml| {
        for rule in &passed {
            let name = format!("no {}", rule.name());
            xml.create_element("testcase").with_attributes([("classname", &*file), ("name", &name)]).write_empty()?;
        }
        for (rules, name, why) in &warnings {
            let name = clean(&format!("warning, {}: {name}", names(rules)));
            let case = xml.create_element("testcase").with_attributes([("classname", &*file), ("name", &name)]);
            case.write_inner_content(|xml| {
                xml.create_element("system-out").write_text_content(BytesText::new(&clean(why))).map(drop)
            })?;
        }
        for (rules, name, why) in &failures {
            let (kind, name, why) = (names(rules), clean(name), clean(why));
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

/// XML has no way to represent a control character, or these two.
fn clean(text: &str) -> String {
    sanitize(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
