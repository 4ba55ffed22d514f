//! `check`: the gate for CI.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use serde::Serialize;
use serde_json::json;

use crate::cli::context::Context;
use crate::cli::exit::Exit;
use crate::cli::inputs::{InputArgs, Inputs};
use crate::cli::output::{self, BAD, DIM, DOUBT, GOOD, paint};
use crate::platform;
use crate::replay::check::{Check, FailOn, Finding, Rule, junit, names};
use crate::replay::export::Mask;
use crate::session::Report;
use crate::util::text::{plural, sanitize};

/// The most warnings that are printed as text. JSON and JUnit have them all.
const MAX_PRINTED_WARNINGS: usize = 20;

#[derive(Args)]
#[command(mut_arg("files", |files| files.required_unless_present("agents")))]
pub struct CheckArgs {
    #[command(flatten)]
    inputs: InputArgs,
    /// What to fail on: any flag, any state but done, possible_retry, damage or protocol. The default is duplicate,
    /// maybe_duplicate, in_doubt and orphan, for writes that leave the machine or go to a server
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    fail_on: Option<Vec<Rule>>,
    /// Write a JUnit report to this file too, or for - print only that
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

/// A call as `calls` prints it, with the rules that it breaks.
#[derive(Serialize)]
struct Row<'a> {
    file: String,
    findings: Vec<&'static str>,
    /// The rules that it breaks without failing the check, and how many equal calls do.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<usize>,
    #[serde(flatten)]
    call: Report<'a>,
}

pub fn check(context: &Context, CheckArgs { inputs, fail_on, junit }: CheckArgs) -> Result<Exit> {
    let out = &context.out;
    let is_xml = junit.as_ref().is_some_and(|path| path.as_os_str() == "-");
    if is_xml && out.is_json {
        bail!("--json and `--junit -` both want stdout; give --junit a file");
    }
    let mut inputs = Inputs::new(&context.runtime.store.home, &inputs)?;
    let files = inputs.paths.clone();
    // A typo on the command line must not overwrite a recording.
    let identity = |path: &PathBuf| platform::FileId::of(path);
    let is_input =
        |path: &PathBuf| identity(path).is_some_and(|own| files.iter().any(|file| identity(file) == Some(own)));
    if let Some(path) =
        junit.as_ref().filter(|path| is_input(path) || path.extension().is_some_and(|extension| extension == "jsonl"))
    {
        bail!("--junit would overwrite {}; give it a file of its own, such as report.xml", path.display());
    }
    let check = Check::run(
        &context.runtime.store,
        &files,
        |path, error| inputs.skip(path, error),
        &fail_on.map_or(FailOn::Default, FailOn::Named),
        Mask::new(context.runtime.loader.load()?.mask),
    )?;
    for session in check.sessions() {
        output::warn_of_damage(session);
    }
    if is_xml {
        let mut xml = Vec::new();
        junit::write(&check, &mut xml)?;
        out.line(String::from_utf8_lossy(xml.trim_ascii_end()));
    } else {
        if let Some(path) = junit {
            let written = File::create(&path)
                .map(BufWriter::new)
                .and_then(|mut file| junit::write(&check, &mut file).and_then(|()| file.flush()));
            written.map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;
        }
        print(context, &check)?;
    }
    Ok(inputs.exit(if check.has_passed() { Exit::Done } else { Exit::Failed }))
}

#[derive(Clone, Copy)]
enum Level {
    Failure,
    Warning,
}

fn print_finding(context: &Context, check: &Check, finding: &Finding, level: Level) -> Result<()> {
    let out = &context.out;
    let (_, call) = check.timeline.get(finding.call_ref);
    let file = check.sessions()[finding.session as usize].path().to_string_lossy().into_owned();
    if out.is_json {
        let rules = finding.rules.iter().map(|rule| rule.name()).collect();
        let (findings, warnings, count) = match level {
            Level::Failure => (rules, Vec::new(), None),
            Level::Warning => (Vec::new(), rules, Some(finding.count)),
        };
        let report = Report::in_timeline(&check.timeline, finding.call_ref)?;
        out.line(check.mask.report(call, &Row { file, findings, warnings, count, call: report })?);
        return Ok(());
    }
    let heading = match level {
        Level::Failure => paint(BAD.bold(), format!("✗ {}:", names(&finding.rules))),
        Level::Warning => paint(DOUBT.bold(), format!("! {}:", names(&finding.rules))),
    };
    let location = if check.counts.len() > 1 { format!("  in {}", sanitize(&file)) } else { String::new() };
    out.line(format!("{heading} {}{}", check.name(finding), paint(DIM, location)));
    out.line(format!("  {}", sanitize(&check.why(finding))));
    Ok(())
}

fn print(context: &Context, check: &Check) -> Result<()> {
    let out = &context.out;
    for finding in check.findings.iter().take_while(|_| out.is_open()) {
        print_finding(context, check, finding, Level::Failure)?;
    }
    let printed = if out.is_json { usize::MAX } else { MAX_PRINTED_WARNINGS };
    for warning in check.warnings.iter().take(printed).take_while(|_| out.is_open()) {
        print_finding(context, check, warning, Level::Warning)?;
    }
    if check.warnings.len() > printed {
        out.line(paint(
            DIM,
            format!("and {}; --json prints all", plural(check.warnings.len() - printed, "more warning")),
        ));
    }
    for (index, session) in (0..).zip(check.sessions()) {
        let file = session.path().to_string_lossy();
        for (_, text) in check.session_findings(index).into_iter().filter(|(rule, _)| *rule == [Rule::Protocol]) {
            let location = if check.counts.len() > 1 { format!("  in {}", sanitize(&file)) } else { String::new() };
            if out.is_json {
                out.json(&json!({"file": file, "findings": ["protocol"], "id": null, "protocol_findings": [text]}));
            } else {
                out.line(format!("{} {}{}", paint(BAD.bold(), "✗ protocol:"), sanitize(&text), paint(DIM, location)));
            }
        }
    }
    if !out.is_json {
        let calls = plural(check.counts.iter().sum(), "call");
        let files = plural(check.counts.len(), "file");
        let summary = match (check.has_passed(), check.findings.len()) {
            (true, _) => format!("{} {calls} in {files}", paint(GOOD.bold(), "✓ passed:")),
            (false, 0) if check.sessions().iter().all(|session| session.damage().next().is_none()) => {
                format!("{} {calls} in {files}, and a peer that broke its protocol", paint(BAD.bold(), "✗ failed:"))
            }
            (false, 0) => {
                format!("{} {calls} in {files}, and lines that could not be read", paint(BAD.bold(), "✗ failed:"))
            }
            (false, found) => format!("{} {found} of {calls} in {files}", paint(BAD.bold(), "✗ failed:")),
        };
        out.line(summary + &check.warning_remark());
    }
    Ok(())
}
