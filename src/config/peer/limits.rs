//! What an untrusted file may do to a peer's rules: for each key, tighten it or nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::config::origin::PROJECT_FILE_NAME;
use crate::config::rules::{DEFAULT_APPROVAL_TIMEOUT, DEFAULT_ATTEMPTS, DEFAULT_BLOCK_FOR, Record};
use crate::config::{AgentOptions, Error, Peer, RuleOverrides, Target};
use crate::engine::{Contract, HintPolicy, Repeats};
use crate::util::text::excerpt;

/// The rules of untrusted peers, of which only the stricter ones are laid over a peer's own.
#[derive(Clone, Default)]
pub struct Limits {
    pub(in crate::config) sources: Vec<Arc<Peer>>,
    /// The source that the user once trusted, whose shorter `client_timeout` counts too.
    pub(in crate::config) once_trusted: Option<Arc<Peer>>,
    withholds_all: bool,
    /// A message that says which keys were ignored, and what to do about them.
    pub notice: Option<String>,
}

impl Limits {
    pub fn of(peer: Arc<Peer>, defaults: &RuleOverrides) -> Limits {
        let notice = notice(&peer.name, &ignored_keys(&peer, defaults));
        Limits { sources: vec![peer], once_trusted: None, withholds_all: false, notice }
    }

    pub fn of_broken_file(problem: &Error, may_withhold: bool) -> Limits {
        let notice = format!("{PROJECT_FILE_NAME} is ignored, because it has a mistake: {problem}");
        Limits { sources: Vec::new(), once_trusted: None, withholds_all: may_withhold, notice: Some(notice) }
    }

    /// Tightens the rules of one tool, or with `None` those of the whole peer.
    pub fn apply(&self, mut rules: RuleOverrides, tool: Option<&str>) -> RuleOverrides {
        for source in &self.sources {
            let asked =
                tool.map_or_else(|| source.rules.clone(), |tool| source.merged_rules(tool, &RuleOverrides::default()));
            if self.once_trusted.as_ref().is_some_and(|trusted| Arc::ptr_eq(trusted, source)) {
                // The cap has a field of its own, since a stated `client_timeout` also holds back cancellations.
                rules.client_timeout_cap = asked.client_timeout;
            }
            tighten(&mut rules, asked);
        }
        if self.withholds_all {
            rules.record = Some(Record::Hash);
        }
        rules
    }

    pub fn withholds(&self) -> bool {
        self.withholds_all || self.sources.iter().any(|source| source.withholds())
    }

    pub fn requires_user(&self) -> bool {
        self.sources.iter().any(|source| source.access.requires_user())
    }

    pub fn tools(&self) -> impl Iterator<Item = &(String, RuleOverrides)> {
        self.sources.iter().flat_map(|source| &source.tools)
    }
}

/// Tells the user which keys of an untrusted peer are ignored, if any are.
pub fn notice(peer: &str, ignored: &[&str]) -> Option<String> {
    if ignored.is_empty() {
        return None;
    }
    Some(format!(
        "{PROJECT_FILE_NAME} is not trusted, so a tap of `{}` and its calls ignore `{}`. \
         Run `indoubt trust` in its directory to review it.",
        excerpt(peer),
        ignored.join("`, `")
    ))
}

/// The keys of an untrusted peer that a tap of its name ignores, and would follow if the file were trusted.
pub fn ignored_keys(peer: &Peer, defaults: &RuleOverrides) -> Vec<&'static str> {
    // Every field is named, so that a new one has to be considered here.
    let Peer { name: _, protocol: _, tapped: _, origin: _, entry: _, limits: _, target, agent, access, rules, tools } =
        peer;
    let layers = tools.iter().map(|(_, layer)| layer).chain([rules]);
    let mut keys: BTreeSet<&str> = layers.flat_map(|layer| tighten(&mut defaults.clone(), layer.clone())).collect();
    keys.extend(access.keys());
    keys.extend(agent_keys(agent));
    match target {
        Target::Command { env, .. } if !env.is_empty() => keys.extend(["env"]),
        Target::Url { headers, .. } if !headers.is_empty() => keys.extend(["headers"]),
        Target::Command { .. } | Target::Url { .. } => {}
    }
    keys.into_iter().collect()
}

fn agent_keys(agent: &AgentOptions) -> impl Iterator<Item = &'static str> {
    let AgentOptions {
        version,
        binding,
        card,
        api_key,
        rejects_client_contexts,
        double_base64,
        is_polled,
        signing,
        push,
        acp: _,
    } = agent;
    let keys = [
        ("version", version.is_some()),
        ("binding", binding.is_some()),
        ("card", card.is_some()),
        ("api_key", api_key.is_some()),
        ("mint_context", *rejects_client_contexts),
        ("double_base64", double_base64.is_some()),
        ("streaming", *is_polled),
        ("signature", signing.trusts_any()),
        ("push", push.is_some()),
    ];
    keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key))
}

/// Takes from `asked` what is stricter than `rules`, and returns the keys that ask for anything else.
fn tighten(rules: &mut RuleOverrides, asked: RuleOverrides) -> Vec<&'static str> {
    // Every field is named, so that a new key has to be decided here.
    let RuleOverrides {
        approve,
        hints,
        contract,
        record,
        block_for,
        identity,
        repeats,
        approval_timeout,
        attempts,
        settle,
        retention,
        client_timeout,
        on_cancel,
        budget,
        timeout,
        default_budget,
        default_timeout,
        key_arg,
        key_header,
        verify,
        compensate,
        task,
        roots,
        on_doubt,
        errors,
        cases,
        packs,
        revision: _,
        client_timeout_cap: _,
        is_attended: _,
    } = asked;
    let verdicts = [
        ("approve", take_if(&mut rules.approve, approve, |own, new| new >= own.unwrap_or_default())),
        (
            "hints",
            take_if(&mut rules.hints, hints, |own, new| trust_level(new) <= trust_level(own.unwrap_or_default())),
        ),
        ("contract", take_if(&mut rules.contract, contract, |_, new| new == Contract::Unsafe)),
        ("record", take_if(&mut rules.record, record, |own, new| new == Record::Hash || own.is_none())),
        ("block_for", take_if(&mut rules.block_for, block_for, |own, new| new >= own.unwrap_or(DEFAULT_BLOCK_FOR))),
        (
            "approval_timeout",
            take_if(&mut rules.approval_timeout, approval_timeout, |own, new| {
                new <= own.unwrap_or(DEFAULT_APPROVAL_TIMEOUT)
            }),
        ),
        ("attempts", take_if(&mut rules.attempts, attempts, |own, new| new <= own.unwrap_or(DEFAULT_ATTEMPTS))),
        // Without `settle` nothing is ever known to be absent, and without `retention` a key lasts for one budget.
        ("settle", take_if(&mut rules.settle, settle, |own, new| own.is_some_and(|own| new >= own))),
        ("retention", take_if(&mut rules.retention, retention, |own, new| own.is_some_and(|own| new <= own))),
        // A longer timeout misses retries, and a shorter one mistakes intended writes for retries.
        ("client_timeout", is_unchanged(&rules.client_timeout, &client_timeout)),
        // An argument that a model rewords would, as an identity, let every retry pass.
        ("identity", is_unchanged(&rules.identity, &identity)),
        ("repeats", take_if(&mut rules.repeats, repeats, |own, new| new == Repeats::Confirm || own.is_none())),
        // `keep` holds back a user's abort. `forward`, and any limit, cuts writes off and leaves them in doubt.
        ("on_cancel", is_unchanged(&rules.on_cancel, &on_cancel)),
        ("budget", is_unchanged(&rules.budget, &budget) && is_unchanged(&rules.default_budget, &default_budget)),
        ("timeout", is_unchanged(&rules.timeout, &timeout) && is_unchanged(&rules.default_timeout, &default_timeout)),
        // These keys change what is sent, or send calls of their own.
        ("key_arg", is_unchanged(&rules.key_arg, &key_arg)),
        ("key_header", is_unchanged(&rules.key_header, &key_header)),
        ("verify", is_inherited(&rules.verify, &verify)),
        ("compensate", is_inherited(&rules.compensate, &compensate)),
        ("cases", is_inherited(&rules.cases, &cases)),
        // These keys can turn a block into a challenge, or a success into a failure that is retried.
        ("on_doubt", is_unchanged(&rules.on_doubt, &on_doubt)),
        ("errors", is_unchanged(&rules.errors, &errors)),
        ("packs", is_unchanged(&rules.packs, &packs)),
        ("task", is_unchanged(&rules.task, &task)),
        ("roots", is_unchanged(&rules.roots, &roots)),
    ];
    verdicts.into_iter().filter_map(|(key, is_followed)| (!is_followed).then_some(key)).collect()
}

/// Returns false if a value was asked for and not taken.
fn take_if<T: Copy + PartialEq>(own: &mut Option<T>, asked: Option<T>, is_as_strict: fn(Option<T>, T) -> bool) -> bool {
    match asked {
        Some(new) if *own != asked && !is_as_strict(*own, new) => false,
        _ => {
            *own = asked.or(*own);
            true
        }
    }
}

fn is_unchanged<T: PartialEq>(own: &Option<T>, asked: &Option<T>) -> bool {
    asked.is_none() || own == asked
}

/// Whether a rule is absent, or is the user's own default, inherited.
fn is_inherited<T: ?Sized>(own: &Option<Arc<T>>, asked: &Option<Arc<T>>) -> bool {
    asked.as_ref().is_none_or(|asked| own.as_ref().is_some_and(|own| Arc::ptr_eq(own, asked)))
}

fn trust_level(hints: HintPolicy) -> u8 {
    match hints {
        HintPolicy::Ignore => 0,
        HintPolicy::Classify => 1,
        HintPolicy::Trust => 2,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::project::{FILE_NAME, Status};
    use crate::config::{Origin, file};

    /// The rules of a tapped `charge`, and the notice, under the user's defaults and a project's peer.
    fn tapped(defaults: &str, project: &str) -> (String, Option<String>) {
        let user =
            file::parse(&format!("[defaults]\n{defaults}"), Origin::User("user".into()), &RuleOverrides::default());
        let mut config = user.unwrap();
        let project = format!("[peers.shop]\n{project}");
        config.peers = file::parse(&project, Origin::Project(FILE_NAME.into()), &config.defaults).unwrap().peers;
        config.project = Status::Untrusted;
        let peer = config.tapped(Some("shop"), Target::url("http://shop.test".into()));
        (format!("{:?}", peer.tap_rules("charge", &RuleOverrides::default())), peer.limits.notice)
    }

    #[test]
    fn a_looser_rule_changes_nothing_and_is_named() {
        let defaults = "approve = 'writes'\nrecord = 'hash'\nsettle = '1m'";
        let rules = [
            "approve = 'destructive'",
            "hints = 'trust'",
            "contract = 'read'",
            "contract = 'idempotent'",
            "contract = 'at-most-once'",
            "record = 'full'",
            "block_for = '1s'",
            "approval_timeout = '1h'",
            "attempts = 9",
            "settle = '1ms'",
            "retention = '1h'",
            "client_timeout = '1h'",
            "client_timeout = '1ms'",
            "on_cancel = 'keep'",
            "budget = '1ms'",
            "timeout = '1ms'",
            "key_arg = 'order'",
            "key_header = true",
            "verify = { tool = 'refund', found = '$.a[*]' }",
            "compensate = { tool = 'wipe' }",
            "task = true",
            "roots = ['/']",
        ];
        for rule in rules {
            for project in [rule.to_owned(), format!("[peers.shop.tools.'char*']\n{rule}")] {
                let (rules, notice) = tapped(defaults, &project);
                assert_eq!(rules, tapped(defaults, "").0, "{project}");
                assert!(notice.unwrap().contains(&format!("ignore `{}`.", rule.split(' ').next().unwrap())));
            }
        }
    }

    #[test]
    fn a_stricter_rule_applies_as_if_it_were_the_users() {
        let defaults = "settle = '1s'\nretention = '1h'";
        let rules =
            ["approve = 'always'", "hints = 'ignore'", "contract = 'unsafe'", "record = 'hash'", "block_for = '1h'"];
        for rule in rules.into_iter().chain(["approval_timeout = '1s'", "attempts = 1"]) {
            let as_users = tapped(&format!("{defaults}\n{rule}"), "");
            assert_eq!(tapped(defaults, &format!("[peers.shop.tools.charge]\n{rule}")), as_users);
        }
        assert_eq!(tapped(defaults, "settle = '2s'\nretention = '1m'"), tapped("settle = '2s'\nretention = '1m'", ""));
    }
}
