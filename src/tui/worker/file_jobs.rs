//! Work on whole recordings. Each reads its files afresh, away from the thread that draws.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::reply::Reply;
use crate::config::{ConfigLoader, Retention};
use crate::replay::check::{Check, FailOn, Rule, names};
use crate::replay::comparison::Line;
use crate::replay::export::{self, Format, Mask};
use crate::replay::{diff, rerun};
use crate::runtime::Runtime;
use crate::session::{Filter, PruneMode, Session, Severity, Store};
use crate::util::text::{plural, size};

/// The most lines in a report.
const MAX_LINES: usize = 1_000;

pub enum FileJob {
    Export { from: PathBuf, to: PathBuf, format: Format },
    Check(Vec<PathBuf>),
    Compare { before: PathBuf, after: PathBuf },
    Prune { age: Duration, mode: PruneMode },
}

/// The lines of a report, as they are found.
#[derive(Default)]
struct ReportBuilder {
    lines: Vec<Line>,
    left_out: usize,
}

impl ReportBuilder {
    fn add(&mut self, lines: impl FnOnce() -> Vec<Line>) {
        if self.lines.len() < MAX_LINES {
            self.lines.extend(lines());
        } else {
            self.left_out += 1;
        }
    }

    /// The verdict goes first, so that it is visible however long the rest is.
    fn report(self, title: String, verdict: Line, command: &str) -> Reply {
        let mut lines = vec![verdict];
        if !self.lines.is_empty() {
            lines.push(plain(String::new()));
        }
        lines.extend(self.lines);
        if self.left_out > 0 {
            lines.push(plain(format!("and {} more; `indoubt {command}` prints all", self.left_out)));
        }
        Reply::Report { title, lines }
    }
}

pub fn plain(text: String) -> Line {
    Line { tone: Severity::Plain, text }
}

impl FileJob {
    /// The toast that is shown while the job runs.
    pub fn progress_text(&self) -> &'static str {
        match self {
            FileJob::Export { .. } => "Exporting…",
            FileJob::Check(_) => "Checking…",
            FileJob::Compare { .. } => "Comparing…",
            FileJob::Prune { mode: PruneMode::DryRun, .. } => "Looking for old sessions…",
            FileJob::Prune { .. } => "Pruning…",
        }
    }

    pub fn run(self, loader: &ConfigLoader) -> Reply {
        let done = match self {
            FileJob::Export { from, to, format } => save(loader, &from, &to, format),
            FileJob::Check(files) => check(loader, &files),
            FileJob::Compare { before, after } => compare(&before, &after),
            FileJob::Prune { age, mode } => prune(&Store { home: loader.home.clone() }, age, mode),
        };
        done.unwrap_or_else(|error| Reply::Failed(error.to_string()))
    }
}

fn save(loader: &ConfigLoader, from: &Path, to: &Path, format: Format) -> Result<Reply> {
    let options = export::Options { format, filter: Filter::default(), mask: Mask::new(loader.load()?.mask) };
    let timeline = Store { home: loader.home.clone() }.timeline_around(Session::load(from)?);
    let calls = plural(export::save(&timeline, &options, to)?, "call");
    Ok(Reply::Toast(format!("Wrote {calls} to {}, with likely secrets masked.", to.display()), Severity::Good))
}

fn check(loader: &ConfigLoader, files: &[PathBuf]) -> Result<Reply> {
    let describe_rules = |rules: &[Rule]| names(rules).replace('_', " ");
    let rule_names = describe_rules(&Rule::DEFAULT);
    let mut findings = ReportBuilder::default();
    let check = Check::run(
        &Store { home: loader.home.clone() },
        files,
        |_, error| Err(error),
        &FailOn::Default,
        Mask::new(loader.load()?.mask),
    )?;
    for (list, mark, tone) in [(&check.findings, "✗", Severity::Bad), (&check.warnings, "!", Severity::Doubt)] {
        for finding in list {
            findings.add(|| {
                let text = format!("{mark} {}: {}", describe_rules(&finding.rules), check.name(finding));
                vec![Line { tone, text }, plain(format!("  {}", check.why(finding)))]
            });
        }
    }
    let doubt = |text: String| vec![Line { tone: Severity::Doubt, text }];
    for damage in check.sessions().iter().flat_map(Session::damage) {
        findings.add(|| doubt(format!("? {damage}")));
    }
    let calls = format!("{} in {}", plural(check.counts.iter().sum(), "call"), plural(files.len(), "file"))
        + &check.warning_remark();
    let verdict = if check.has_passed() {
        let tone = if check.warnings.is_empty() { Severity::Good } else { Severity::Doubt };
        Line { tone, text: format!("✓ passed: {calls}") }
    } else {
        Line { tone: Severity::Bad, text: format!("✗ failed: {} of {calls}", check.findings.len()) }
    };
    Ok(findings.report(format!("Check for {rule_names}"), verdict, "check"))
}

fn compare(before: &Path, after: &Path) -> Result<Reply> {
    let before = Session::load(before)?;
    let after = Session::load(after)?;
    let mut findings = ReportBuilder::default();
    let tally = diff::diff(&before, &after, &[], |entry| findings.add(|| entry.lines()))?;
    Ok(findings.report(format!("From {} to {}", before.id(), after.id()), tally.line(), "diff"))
}

fn prune(store: &Store, age: Duration, mode: PruneMode) -> Result<Reply> {
    let is_dry = mode == PruneMode::DryRun;
    let mut removed = Vec::new();
    let mut freed = 0;
    let mut kept = Vec::new();
    let limits = Retention { max_age: Some(age), max_bytes: None };
    let index_bytes = store.prune(limits, mode, |outcome| match outcome {
        Ok(pruned) => match pruned.kept_for {
            Some(reason) => kept.push(format!("• {} stays: {}.", pruned.id, reason.meaning())),
            None => {
                freed += pruned.bytes.saturating_sub(pruned.marker_bytes);
                removed.push(pruned.path);
            }
        },
        Err(error) => kept.push(format!("• {error}")),
    })?;
    let sessions = plural(removed.len(), "session");
    let freed = size(freed + index_bytes);
    let summary = match (removed.is_empty(), is_dry) {
        (true, _) if kept.is_empty() => format!("No session is {}.", limits.describe()),
        (true, _) => "No session can go.".to_owned(),
        (_, true) => format!("This removes {sessions} for good, and frees {freed}. Every done-marker is kept."),
        (_, false) => format!("Removed {sessions}, and freed {freed}."),
    };
    let text = format!("{summary}\n\n{}", kept.join("\n")).trim_end().to_owned();
    Ok(if is_dry && !removed.is_empty() { Reply::PrunePlanned { age, text } } else { Reply::Pruned { removed, text } })
}

/// Sends a recording's reads to a live peer. This job needs the runtime, so it runs on the worker thread.
pub async fn replay(runtime: &Runtime, file: PathBuf, options: rerun::Options) -> Result<Reply> {
    let (loaded, loading) = tokio::sync::oneshot::channel();
    // Reading may take seconds, and the runtime's other calls cannot wait for that.
    std::thread::spawn(move || _ = loaded.send(Session::load(&file)));
    let session = loading.await.map_err(|_| anyhow!("the recording could not be read"))??;
    let title = format!("{} against {}", session.id(), options.against.name);
    let mut findings = ReportBuilder::default();
    let tally = rerun::rerun(runtime, &session, options, |entry| findings.add(|| entry.lines())).await?;
    Ok(findings.report(title, tally.line(), "replay"))
}
