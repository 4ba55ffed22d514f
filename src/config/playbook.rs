//! Reads a playbook, and checks all of it that can be checked without asking a peer.

use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use super::rules::compensate::{CALL_PLACEHOLDERS, CallTemplate};
use super::rules::template::root;
use super::section::{Section, read_text};
use super::{Config, Error, InvalidValue, Origin, Peer, RuleOverrides};
use crate::util::text::nearest;

const MAX_STEPS: usize = 10_000;

pub struct Playbook {
    /// The file's name, without the extension.
    pub name: String,
    pub budget: Option<Duration>,
    pub compensation_budget: Option<Duration>,
    pub steps: Vec<Step>,
}

pub struct Step {
    pub id: String,
    /// The file and the line where the step is written.
    pub location: String,
    /// Steps of one group are adjacent, and run at once.
    group: Option<String>,
    pub peer: Peer,
    pub template: CallTemplate,
    pub limits: RuleOverrides,
    /// The step's own compensation, or else its tool's, with the peer that the compensation goes to.
    pub compensate: Option<(Peer, CallTemplate)>,
    /// The step's tool is called even if the peer does not list it.
    pub is_unlisted: bool,
}

/// Why a call in a playbook or a rule cannot be made. The text follows the name of the step or the compensation.
#[derive(Debug, thiserror::Error)]
pub enum CallProblem {
    #[error("cannot be sent: {0}")]
    Unusable(Error),
    #[error("needs a `peer`")]
    NoPeer,
    #[error("calls a `tool` of `{peer}`, which is an agent; use `send`")]
    ToolOfAgent { peer: String },
    #[error("would `send` to `{peer}`, which is an MCP server; name a `tool`")]
    SendToServer { peer: String },
    #[error("uses {{{{{placeholder}}}}}, but {reason}")]
    UnknownPlaceholder { placeholder: String, reason: String },
}

impl Playbook {
    pub fn read(path: &Path, config: &Config) -> Result<Playbook, Error> {
        let text = read_text(path)?;
        let mut root = Section::parse(path, &text)?;
        let budget = root.duration("budget")?;
        let compensation_budget = root.duration("compensation_budget")?;
        let sections = root.list("step")?;
        root.finish()?;
        if !(1..=MAX_STEPS).contains(&sections.len()) {
            return Err(root.error(format_args!("a playbook has 1 to {MAX_STEPS} steps; begin each with [[step]]")));
        }
        let mut steps = Vec::new();
        for section in sections {
            steps.push(Step::read(section, &steps, config)?);
        }
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Playbook { name, budget, compensation_budget, steps })
    }

    /// The steps, in stages that run one after another.
    pub fn stages(&self) -> impl Iterator<Item = &[Step]> {
        self.steps.chunk_by(|a, b| a.group.is_some() && a.group == b.group)
    }
}

impl Step {
    fn read(mut section: Section<'_>, earlier: &[Step], config: &Config) -> Result<Step, Error> {
        let id = section.take_with("id", |id: String| {
            let is_word = !id.is_empty() && id.chars().all(|ch| ch.is_alphanumeric() || "-_".contains(ch));
            is_word.then_some(id).ok_or(InvalidValue::StepId)
        })?;
        let group = section.take::<String>("group")?;
        let is_unlisted = section.take("unlisted")?.unwrap_or(false);
        let template = CallTemplate::take(&mut section)?;
        let limits = RuleOverrides::take_limits(&mut section)?;
        let mut own = section.section("compensate")?;
        let compensation = own.as_mut().map(CallTemplate::take).transpose()?;
        own.iter().chain([&section]).try_for_each(Section::finish)?;

        let id = id.ok_or_else(|| section.error("this step needs an `id`, from which its key is derived"))?;
        let fail = |problem: &dyn Display| section.error(format_args!("step `{id}` {problem}"));
        let fail_compensation =
            |problem: &dyn Display| section.error(format_args!("the compensation of step `{id}` {problem}"));
        if earlier.iter().any(|step| step.id == id) {
            return Err(fail(&"has the id of an earlier step; give each its own"));
        }
        let group_size = earlier.iter().rev().take_while(|step| group.is_some() && step.group == group).count();
        let before = &earlier[..earlier.len() - group_size];
        if group.is_some() && before.iter().any(|step| step.group == group) {
            return Err(fail(&"stands apart from the rest of its `group`; put them next to each other"));
        }

        let template = template.map_err(|problem| fail(&problem))?;
        let peer = template.peer(config, None).map_err(|problem| fail(&problem))?;
        check_names(&template, &["key", "run"], before.iter().map(|step| &*step.id), earlier)
            .map_err(|problem| fail(&problem))?;
        let tool = template.name();
        let rule = || peer.rules(tool, &RuleOverrides::default()).compensate.as_deref().cloned();
        let compensate = compensation.transpose().map_err(|problem| fail_compensation(&problem))?.or_else(rule).map(
            |compensation| {
                let words = [&CALL_PLACEHOLDERS[..], &["run"]].concat();
                let ids = before.iter().map(|step| &*step.id).chain([&*id]);
                check_names(&compensation, &words, ids, earlier)?;
                Ok::<_, CallProblem>((compensation.peer(config, Some(&peer))?, compensation))
            },
        );
        let compensate = compensate.transpose().map_err(|problem| fail_compensation(&problem))?;
        Ok(Step { location: section.location(), id, group, peer, template, limits, compensate, is_unlisted })
    }
}

impl CallTemplate {
    /// The peer that the call goes to, which is `default` if the template names none.
    pub fn peer(&self, config: &Config, default: Option<&Peer>) -> Result<Peer, CallProblem> {
        let named = self.peer.as_ref().map(|name| config.choose(name, &[]));
        let peer = match named.transpose().map_err(CallProblem::Unusable)? {
            Some(peer) if peer.origin == Origin::CommandLine && self.tool.is_none() => peer.into_agent(),
            named => named.or(default.cloned()).ok_or(CallProblem::NoPeer)?,
        };
        peer.address().map_err(CallProblem::Unusable)?;
        match (peer.is_agent(), self.tool.is_some()) {
            (true, true) => Err(CallProblem::ToolOfAgent { peer: peer.name }),
            (false, false) => Err(CallProblem::SendToServer { peer: peer.name }),
            _ => Ok(peer),
        }
    }
}

/// Checks that each placeholder begins with one of these `words`, or names one of the steps with these `ids`.
fn check_names<'a>(
    template: &CallTemplate,
    words: &[&str],
    ids: impl Iterator<Item = &'a str> + Clone,
    earlier: &[Step],
) -> Result<(), CallProblem> {
    for name in template.placeholders().into_iter().filter(|name| !words.contains(&root(name))) {
        let reason = match name.split('.').collect::<Vec<&str>>()[..] {
            ["steps", id, part, ..] if ids.clone().any(|known| known == id) && CALL_PLACEHOLDERS.contains(&part) => {
                continue;
            }
            ["steps", id, ..] if ids.clone().any(|known| known == id) => {
                format!("a step has {}", CALL_PLACEHOLDERS.join(", "))
            }
            ["steps", id, ..] if earlier.iter().any(|step| step.id == id) => "that step runs at the same time".into(),
            ["steps", id, ..] => match nearest(id, ids.clone()) {
                Some(near) => format!("no step `{id}` comes before it, and the nearest that does is `{near}`"),
                None => "no step comes before it".into(),
            },
            _ => format!("it can use steps.ID.result.PATH, {}", words.join(", ")),
        };
        return Err(CallProblem::UnknownPlaceholder { placeholder: name.into(), reason });
    }
    Ok(())
}
