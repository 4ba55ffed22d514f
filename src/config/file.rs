//! Reads a config file into peers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::clients::{self, Document};
use super::peer::access::RawAccess;
use super::section::{Section, read_text};
use super::{AgentOptions, Config, Error, LlmConfig, Origin, Otlp, Peer, Protocol, Retention, RuleOverrides, Target};
use crate::engine::Contract;
use crate::shell::UserCommands;

/// Reads the user's own file, which may be another client's.
pub fn read(path: &Path) -> Result<Config, Error> {
    let text = read_text(path)?;
    let origin = Origin::User(path.to_owned());
    if clients::is_client_config(path, &text) {
        return read_client_config(path, &text, &origin);
    }
    parse(&text, origin, &RuleOverrides::default())
}

/// The peers that another client's config has in the current directory.
fn read_client_config(path: &Path, text: &str, origin: &Origin) -> Result<Config, Error> {
    let document = Document::parse(path, text)?;
    let entries = document.entries_here();
    let mut config = Config::default();
    if entries.is_empty() {
        let others = if document.entries.is_empty() { "" } else { " for this directory, only other projects'" };
        config.warnings.push(format!("{}: it has no MCP servers{others}", path.display()));
    }
    for entry in entries.iter().filter(|entry| !clients::is_overridden(entry, &entries)) {
        let mut rules =
            RuleOverrides { timeout: entry.timeout, client_timeout: entry.timeout, ..RuleOverrides::default() };
        // The default budget would cut a long timeout short.
        rules.budget = entry.timeout.filter(|timeout| Some(*timeout) > RuleOverrides::default().finish().rules.budget);
        config.peers.push(Peer {
            tapped: None,
            agent: Default::default(),
            access: Default::default(),
            name: entry.name.clone(),
            protocol: Protocol::Mcp,
            target: entry.target.clone(),
            origin: origin.clone(),
            entry: Some(Arc::new(entry.clone())),
            rules,
            tools: Vec::new(),
            limits: Default::default(),
        });
    }
    Ok(config)
}

/// `defaults` take precedence over the file's own, so that a project cannot loosen the user's.
pub fn parse(text: &str, origin: Origin, defaults: &RuleOverrides) -> Result<Config, Error> {
    let mut root = Section::parse(origin.file().unwrap_or(Path::new("-")), text)?;
    let own_defaults = root.section("defaults")?.map(RuleOverrides::from_section).transpose()?;
    let defaults = defaults.over(&own_defaults.unwrap_or_default().into_defaults());
    let peers = root.sections("peers")?;
    let theme = root.take("theme")?;
    let mask = root.section("mask")?.map(super::export::mask_rules).transpose()?.unwrap_or_default();
    let otlp = root.section("otlp")?.map(Otlp::from_section).transpose()?.unwrap_or_default();
    // A project's file must not choose where the user's key and conversations go.
    let model = match (root.section("model")?, &origin) {
        (None, _) | (_, Origin::Project(_)) => None,
        (Some(section), _) => Some(LlmConfig::from_section(section, &origin, &defaults)?),
    };
    let commands = root.section("commands")?.map(commands).transpose()?.unwrap_or_default();
    let retention = root.section("retention")?.map(Retention::from_section).transpose()?.unwrap_or_default();
    root.finish()?;
    let peers = peers.into_iter().map(|(name, section)| peer(name, section, &origin, &defaults));
    let peers = peers.collect::<Result<_, Error>>()?;
    Ok(Config { peers, model, theme, mask, otlp, retention, commands, defaults, ..Config::default() })
}

fn commands(mut section: Section<'_>) -> Result<UserCommands, Error> {
    let mut patterns = |key| {
        let check = |patterns: Vec<String>| match patterns.iter().find(|pattern| pattern.trim().is_empty()) {
            Some(_) => Err("a pattern is empty; write a program and its first words, such as \"./deploy.sh prod\""),
            None => Ok(patterns),
        };
        section.take_with(key, check).map(Option::unwrap_or_default)
    };
    let commands = UserCommands {
        remote_write: patterns("remote_write")?,
        remote_idempotent: patterns("remote_idempotent")?,
        local: patterns("local")?,
    };
    section.finish()?;
    Ok(commands)
}

fn peer(name: String, mut section: Section<'_>, origin: &Origin, defaults: &RuleOverrides) -> Result<Peer, Error> {
    let pairs = |table: Option<BTreeMap<String, String>>| table.unwrap_or_default().into_iter().collect();
    let protocol = section.take("protocol")?.unwrap_or_default();
    let command = section.take::<String>("command")?;
    let args = section.take::<Vec<String>>("args")?;
    let env = section.take("env")?;
    let cwd = section.take::<PathBuf>("cwd")?;
    let url = section.take("url")?;
    let headers = section.take("headers")?;
    let agent = AgentOptions::take(&mut section, protocol)?;
    let tools = section.sections("tools")?;
    let access = RawAccess::take(&mut section, origin)?;
    let rules = RuleOverrides::take(&mut section)?.over(defaults);
    section.finish()?;

    let is_process = args.is_some() || env.is_some() || cwd.is_some();
    let is_agent = protocol != Protocol::Mcp;
    let invalid = |problem: &str| section.error(format_args!("the peer `{name}` {problem}"));
    if !is_agent && agent != AgentOptions::default() {
        return Err(invalid(
            "has keys such as `version`, `binding`, `card` or `api_key`, which go with `protocol = \"a2a\"`",
        ));
    }
    if is_agent && command.is_some() {
        return Err(invalid("is an agent, which is reached by a `url` and not by a `command`"));
    }
    if is_agent && rules.verify.is_some() && defaults.verify.is_none() {
        return Err(invalid("is an agent, whose sends are looked for among its tasks; remove `verify`"));
    }
    let target = match (command, url) {
        (Some(_), Some(_)) => Err("has both `command` and `url`; keep one"),
        (None, None) if is_process || headers.is_some() || access.has_login() => Err("needs a `command` or a `url`"),
        // A peer with no address holds the rules for a tap of its name.
        (None, None) => Ok(Target::command(Vec::new(), None)),
        (Some(_), None) if headers.is_some() => Err("has `headers`, which go with a `url`; a command takes `env`"),
        (Some(_), None) if access != RawAccess::default() => {
            Err("has keys such as `oauth`, `ca_file`, `client_cert` or `proxy`, which go with a `url`")
        }
        (None, Some(_)) if is_process => Err("has `args`, `env` or `cwd`, which go with a `command`"),
        (None, Some(url)) => Ok(Target::Url { url, headers: pairs(headers) }),
        (Some(command), None) => {
            let base = origin.file().and_then(Path::parent).unwrap_or(Path::new(""));
            let command = std::iter::once(command).chain(args.unwrap_or_default()).collect();
            Ok(Target::Command { command, env: pairs(env), cwd: cwd.map(|cwd| base.join(cwd)) })
        }
    };
    let target = target.map_err(invalid)?;

    let tools = tools.into_iter().map(|(glob, section)| Ok((glob, RuleOverrides::from_section(section)?)));
    let mut tools: Vec<(String, RuleOverrides)> = tools.collect::<Result<_, Error>>()?;
    tools.sort_by_key(|(glob, _)| (!glob.contains(['*', '?']), glob.chars().filter(|c| *c != '*').count()));
    let peer = Peer {
        name,
        protocol,
        target,
        tapped: None,
        agent,
        access,
        origin: origin.clone(),
        entry: None,
        rules,
        tools,
        limits: Default::default(),
    };

    // A lookup is sent again and again, and never waits for approval.
    let is_write = |tool: &str| {
        peer.tools.iter().any(|(name, layer)| {
            name == tool
                && (layer.verify.is_some() || layer.contract.is_some_and(|contract| contract != Contract::Read))
        })
    };
    let layers = peer.tools.iter().map(|(_, layer)| layer).chain([&peer.rules]);
    if let Some(verify) = layers.filter_map(|layer| layer.verify.as_ref()).find(|verify| is_write(&verify.tool)) {
        let problem =
            format!("a verify rule calls `{}`, which has the rules of a write; it must name a read", verify.tool);
        return Err(section.error(problem));
    }
    Ok(peer)
}
