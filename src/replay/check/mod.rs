//! Checks recordings against the rules of a CI gate.

pub mod junit;
mod rule;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hashbrown::HashMap;

use super::export::Mask;
use super::side_by_side::describe_link;
use crate::engine::{Call, CommandClass, Flag};
use crate::journal;
use crate::session::{CallProtocol, CallRef, LinkKind, Session, Store, Timeline, load_for_flags};
use crate::util::progress;
use crate::util::text::{plural, truncate};
pub use rule::{Rule, names};

/// A call that breaks some rules.
pub struct Finding {
    pub call_ref: CallRef,
    /// The index of the checked session that the call counts against. A later session may hold the call's latest copy.
    pub session: u32,
    pub rules: Vec<Rule>,
    /// How many calls it stands for. A warning stands for all the equal calls of a session that earn it.
    pub count: usize,
}

/// What fails a check.
pub enum FailOn {
    /// [`Rule::DEFAULT`], for the writes that go to a server. Any other call that breaks those gets a warning.
    Default,
    /// These rules, for every call.
    Named(Vec<Rule>),
}

pub struct Check {
    /// The checked sessions, and after them the user's others that their flags depend on.
    pub timeline: Timeline,
    pub findings: Vec<Finding>,
    pub warnings: Vec<Finding>,
    /// How many calls there were in each checked session.
    pub counts: Vec<usize>,
    /// Findings end up in the logs of a CI run, so they are masked as an export is.
    pub mask: Mask,
    pub rules: Vec<Rule>,
}

impl Check {
    /// `skip` is told of each file that cannot be read, and may return its error to end the check.
    pub fn run(
        store: &Store,
        files: &[PathBuf],
        skip: impl FnMut(&Path, journal::Error) -> Result<(), journal::Error>,
        fail_on: &FailOn,
        mask: Mask,
    ) -> Result<Check, journal::Error> {
        let rules = distinct(match fail_on {
            FailOn::Default => &Rule::DEFAULT,
            FailOn::Named(rules) => rules,
        });
        let reported = distinct(&[&rules[..], &Rule::WARNINGS].concat());
        let wanted = reported.clone();
        let is_wanted = move |call: &Call| wanted.iter().any(|rule| rule.is_broken_by(call));
        let related = |checked: &[&Session]| {
            let all = store.related_paths(checked).into_iter().chain(store.evidence_for(checked));
            Vec::from_iter(BTreeSet::from_iter(all))
        };
        let (timeline, mut counts) = load_for_flags(files, skip, related, is_wanted)?;

        let mut findings = Vec::new();
        let mut warnings: Vec<Finding> = Vec::new();
        let mut latest_warnings: HashMap<_, usize> = HashMap::new();
        for &call_ref in progress::track("Checking calls", timeline.order()) {
            let (session, call) = timeline.get(call_ref);
            let Some(checked) = checked_session(&timeline, counts.len(), call_ref) else { continue };
            counts[checked as usize] += usize::from(call.is_own_work());
            let broken: Vec<Rule> =
                reported.iter().copied().filter(|rule| rule.is_broken_in(&timeline, call_ref)).collect();
            if broken.is_empty() {
                continue;
            }
            let is_named = matches!(fail_on, FailOn::Named(_));
            let is_unknown_tool =
                call.rules.class.is_none() && CallProtocol::of(session, call) == CallProtocol::BuiltIn;
            let can_fail = is_named || (call.is_remote_write() && !is_unknown_tool);
            let failed: Vec<Rule> = broken.iter().copied().filter(|rule| can_fail && rules.contains(rule)).collect();
            if !failed.is_empty() {
                findings.push(Finding { call_ref, session: checked, rules: failed, count: 1 });
                continue;
            }
            if call.rules.class == Some(CommandClass::Local) && !broken.contains(&Rule::Flag(Flag::Loop)) {
                continue;
            }
            // Only repeats and loops are summed up, since a call without a fingerprint equals no other.
            let is_recurrence = broken.iter().all(|rule| matches!(rule, Rule::Flag(Flag::Repeat | Flag::Loop)));
            let key = (checked, call.request, call.target.clone(), names(&broken));
            match latest_warnings.get(&key).filter(|_| is_recurrence) {
                Some(position) => warnings[*position].count += 1,
                None => {
                    latest_warnings.insert(key, warnings.len());
                    warnings.push(Finding { call_ref, session: checked, rules: broken, count: 1 });
                }
            }
        }
        Ok(Check { timeline, findings, warnings, counts, mask, rules })
    }

    /// The sessions that were checked.
    pub fn sessions(&self) -> &[Session] {
        &self.timeline.sessions[..self.counts.len()]
    }

    /// What counts against one of the sessions, apart from its calls.
    pub fn session_findings(&self, index: u32) -> Vec<(&'static [Rule], String)> {
        let session = &self.timeline.sessions[index as usize];
        let calls = self
            .findings
            .iter()
            .filter(|finding| finding.session == index)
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
            && (0..self.sessions().len() as u32).all(|session| self.session_findings(session).is_empty())
    }

    /// The end of a summary, which mentions the warnings if there are any.
    pub fn warning_remark(&self) -> String {
        if self.warnings.is_empty() {
            String::new()
        } else {
            format!(", with {}", plural(self.warnings.len(), "warning"))
        }
    }

    /// What a finding calls its call: `shop charge order=A-17 (call k3f9x2ab)`.
    pub fn name(&self, finding: &Finding) -> String {
        let (session, call) = self.timeline.get(finding.call_ref);
        let brief = session.payloads().argument_summary_with(call, |arguments| self.mask.arguments(call, arguments));
        let request = format!("{} {} {brief}", call.target.peer, call.target.title());
        let others = if finding.count > 1 { format!(", and {} more", finding.count - 1) } else { String::new() };
        format!("{} (call {}{others})", truncate(request.trim_end(), 80), call.id)
    }

    pub fn why(&self, finding: &Finding) -> String {
        let (session, call) = self.timeline.get(finding.call_ref);
        let masked = |text: &str| self.mask.about(session, call, text);
        let mut sentences = vec![format!("Runs {}.", call.runs()), masked(&call.explain())];
        sentences.extend(finding.rules.iter().filter_map(|rule| match rule {
            Rule::Flag(flag) => Some(format!("Flagged {}: {}.", flag.name(), flag.meaning())),
            Rule::Protocol => Some(format!("The peer broke the protocol: {}.", masked(&call.violations().join("; ")))),
            _ => None,
        }));
        let followed = self.timeline.links(finding.call_ref).next().filter(|link| link.kind == LinkKind::Follows);
        sentences.extend(followed.map(|link| describe_link(&self.timeline, finding.call_ref, &link)));
        sentences.join(" ")
    }
}

/// The index of the session that a call counts against, if that is among the first `count`, which are checked.
fn checked_session(timeline: &Timeline, count: usize, call_ref: CallRef) -> Option<u32> {
    let (checked, call) = (&timeline.sessions[..count], timeline.get(call_ref).1);
    if !call.is_listed() {
        return None;
    }
    let mut holders = [call_ref].into_iter().chain(timeline.in_transcript(call_ref)).map(|holder| holder.session);
    if let Some(holder) = holders.find(|holder| (*holder as usize) < count) {
        return Some(holder);
    }
    // A call that a later tap took over is judged by its latest copy, so that it does not drop out of the check.
    let holder = checked.iter().rposition(|session| call.generation > 0 && session.call(call.id).is_some());
    holder.map(|index| index as u32)
}

fn distinct(rules: &[Rule]) -> Vec<Rule> {
    let is_first = |(position, rule): &(usize, &Rule)| !rules[..*position].contains(rule);
    rules.iter().enumerate().filter(is_first).map(|(_, rule)| *rule).collect()
}
