//! What a probe found, as data and as lines for the CLI and the TUI.

use serde::Serialize;
use serde_json::Value;

use super::plan::{Probe, Trial, table};
use crate::engine::{CallId, Contract};
use crate::replay::comparison::Line;
use crate::session::{CallLocator, Severity};
use crate::util::text::{duration, sanitize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Holds,
    Broken,
    Unknown,
}

/// `--json` prints these fields.
#[derive(Serialize)]
pub struct Findings {
    /// The probe's group.
    #[serde(skip)]
    pub handle: CallLocator,
    pub verdict: Verdict,
    id: CallId,
    peer: String,
    name: String,
    contract: Contract,
    pub why: String,
    trials: Vec<Evidence>,
    /// The lines to paste.
    config: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Evidence {
    trial: Trial,
    /// A trial that was not tried has no verdict.
    pub verdict: Option<Verdict>,
    pub calls: Vec<CallId>,
    /// The effects that were counted.
    pub before: Option<u32>,
    pub after: Option<u32>,
    pub why: String,
}

impl Evidence {
    /// The evidence of a trial that has not been tried.
    pub fn new(trial: Trial, why: &str) -> Evidence {
        Evidence { trial, verdict: None, calls: Vec::new(), before: None, after: None, why: why.into() }
    }
}

impl Verdict {
    fn appearance(self) -> (&'static str, &'static str, Severity) {
        match self {
            Verdict::Holds => ("✓", "holds", Severity::Good),
            Verdict::Broken => ("✗", "broken", Severity::Bad),
            Verdict::Unknown => ("?", "unknown", Severity::Doubt),
        }
    }
}

impl Findings {
    pub(super) fn new(probe: &Probe, handle: CallLocator, mut trials: Vec<Evidence>) -> Findings {
        let title = probe.title();
        let contract = probe.contract.name();
        let rules = &probe.target.rules;
        let blocker = trials.iter().find(|evidence| evidence.verdict != Some(Verdict::Holds));
        let verdict = blocker.map_or(Verdict::Holds, |evidence| evidence.verdict.unwrap_or(Verdict::Unknown));
        let why = match (blocker, rules.rules.settle) {
            (Some(evidence), _) if verdict == Verdict::Broken => {
                format!("{title} is not {contract}: {}.", evidence.why)
            }
            (Some(evidence), _) => format!("{title} may or may not be {contract}: {}.", evidence.why),
            (None, Some(_)) => format!("{title} was {contract} in each trial, by your verify rule and `settle`."),
            (None, None) => format!(
                "{title} was {contract} in each trial, by your verify rule, if an effect shows within {}.",
                duration(probe.wait())
            ),
        };
        match trials.last_mut().filter(|evidence| evidence.trial == Trial::Changed) {
            Some(changed) if !changed.calls.is_empty() => changed.why += &format!(" (the change: {})", probe.change),
            Some(_) => {}
            None => trials.push(Evidence::new(Trial::Changed, &probe.change)),
        }

        let mut config = vec![table(&probe.peer, &probe.target.tool)];
        config.push(format!("contract = \"{}\"", if verdict == Verdict::Holds { contract } else { "unsafe" }));
        if verdict == Verdict::Holds {
            if let Some(name) = rules.key_arg.as_deref() {
                config.push(format!("key_arg = {}", Value::from(name)));
            }
            if rules.rules.key_header {
                config.push("key_header = true".into());
            }
            if probe.contract == Contract::AtMostOnce && rules.rules.retention.is_none() {
                config.push("# retention = \"24h\"  # how long keys are kept was not tested".into());
            }
        }
        Findings {
            id: handle.call,
            handle,
            verdict,
            peer: probe.peer.clone(),
            name: probe.target.tool.clone(),
            contract: probe.contract,
            why,
            trials,
            config,
        }
    }

    /// The verdict, each trial's evidence, and the config lines.
    pub fn lines(&self) -> Vec<Line> {
        let line = |tone: Severity, text: String| Line { tone, text: sanitize(&text).into_owned() };
        let (sign, word, tone) = self.verdict.appearance();
        let mut lines = vec![line(tone, format!("{sign} {word}: {}", self.why)), line(Severity::Plain, String::new())];
        for Evidence { trial, verdict, calls, before, after, why } in &self.trials {
            let (sign, word, tone) = verdict.map_or(("○", "not tried", Severity::Plain), Verdict::appearance);
            let counts = before.zip(*after).map(|(before, after)| format!(", effects {before} → {after}"));
            let ids: Vec<&str> = calls.iter().map(CallId::as_str).collect();
            let ids = if ids.is_empty() { String::new() } else { format!(" (call {})", ids.join(", ")) };
            lines.push(line(tone, format!("{sign} {}: {word}{}{ids}", trial.label(), counts.unwrap_or_default())));
            lines.push(line(Severity::Plain, format!("    {why}")));
        }
        let lead =
            if self.verdict == Verdict::Unknown { "For your config, until a probe holds:" } else { "For your config:" };
        lines.extend(["", lead].map(|text| line(Severity::Plain, text.into())));
        lines.extend(self.config.iter().map(|text| line(Severity::Plain, format!("  {text}"))));
        lines
    }
}
