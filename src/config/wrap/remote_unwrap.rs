//! The byte ranges to change, to turn a remote server's tap back into a remote entry.
//!
//! This needs only the tap's options and variables, so it works after any edit or reformatting of the file.

use super::members::NewMember;
use super::remote_wrap::{is_replaced_key, set_type};
use super::skip_reason::SkipReason;
use super::splice::{Splice, Text};
use crate::config::clients::tree::{Member, Node};
use crate::config::clients::{Entry, Inheritance, RemoteSyntax, RemoteTap, UrlOption};

/// The parts of the remote entry, with each value as it is to be written.
struct Parts<'a> {
    url: String,
    headers: Vec<NewMember>,
    /// The variable that held each of `headers`, for those that are written just as it was.
    header_variables: Vec<&'a Member>,
    /// The entry's variables that its tap reads.
    used: Vec<&'a str>,
    /// Codex's members that name variables.
    inheriting: Vec<NewMember>,
}

pub fn unwrap(text: Text<'_>, entry: &Entry, tap: &RemoteTap) -> Result<Vec<Splice>, SkipReason> {
    let syntax = RemoteSyntax::of(entry.client);
    let parts = Parts::of(text, entry, tap, &syntax)?;
    splices(text, entry, tap, &syntax, &parts).ok_or(SkipReason::NotReversible)
}

impl<'a> Parts<'a> {
    fn of(text: Text<'_>, entry: &'a Entry, tap: &'a RemoteTap, syntax: &RemoteSyntax) -> Result<Self, SkipReason> {
        let variable = |name: &str| entry.node.get(syntax.env_key)?.member(name);
        let written = |value: &Node| match value.text() {
            Some(_) => text.written(value).map(str::to_owned),
            None => value.word().map(|word| text.quote(&word)),
        };
        let value = |prefix: &str, name: &str| match (variable(name), syntax.inheritance) {
            (Some(set), _) if prefix.is_empty() => written(&set.value).ok_or(SkipReason::NotReversible),
            (Some(set), _) => Ok(text.quote(&format!("{prefix}{}", set.value.word().unwrap_or_default()))),
            (None, Inheritance::InText(opening)) => Ok(text.quote(&format!("{prefix}{opening}{name}}}"))),
            (None, _) => Err(SkipReason::InheritedVariable(name.into())),
        };
        let is_listed = |name: &str| syntax.inheritance == Inheritance::Listed && variable(name).is_none();

        let mut used = Vec::new();
        let url = match &tap.url {
            UrlOption::Variable(name) => {
                used.push(name.as_str());
                value("", name)?
            }
            UrlOption::Literal(url) => {
                let words = ["command", "args"].iter().filter_map(|key| entry.node.get(key)?.items());
                let word = words.flatten().find(|word| word.text() == Some(url));
                word.and_then(written).unwrap_or_else(|| text.quote(url))
            }
        };
        let mut parts = Parts { url, headers: Vec::new(), header_variables: Vec::new(), used, inheriting: Vec::new() };
        let mut listed_headers = Vec::new();
        for header in &tap.headers {
            if is_listed(&header.variable) {
                listed_headers.push((header.name.clone(), text.quote(&header.variable)));
                continue;
            }
            parts.headers.push((header.name.clone(), value("", &header.variable)?));
            if !parts.used.contains(&header.variable.as_str()) {
                parts.header_variables.extend(variable(&header.variable).filter(|set| set.value.text().is_some()));
                parts.used.push(&header.variable);
            }
        }
        match tap.bearer.as_deref() {
            Some(name) if is_listed(name) => parts.inheriting.push(("bearer_token_env_var".into(), text.quote(name))),
            Some(name) => {
                parts.headers.push(("Authorization".into(), value("Bearer ", name)?));
                parts.used.push(name);
            }
            None => {}
        }
        if !listed_headers.is_empty() {
            parts.inheriting.push(("env_http_headers".into(), text.inline_table(&listed_headers)));
        }
        Ok(parts)
    }
}

fn splices(
    text: Text<'_>,
    entry: &Entry,
    tap: &RemoteTap,
    syntax: &RemoteSyntax,
    parts: &Parts,
) -> Option<Vec<Splice>> {
    let node = &entry.node;
    let command = node.member("command").filter(|command| !command.value.is_table())?;
    let transport = tap.transport.as_deref().unwrap_or("http");
    let type_name = if transport == "sse" { syntax.sse_type } else { syntax.http_type };
    let mut splices = set_type(text, node, type_name);
    let has_type = !splices.is_empty();
    let mut added = vec![(url_key(entry, tap, syntax, has_type).to_owned(), parts.url.clone())];
    let is_known = tap.transport.is_some() || syntax.is_type_required;
    if !has_type && is_known && syntax.needs_type_for.contains(&transport) {
        added.push(("type".into(), text.quote(type_name)));
    }
    // The members that stay, under a new name or with other content.
    let mut reused = vec![command];

    let env = node.member(syntax.env_key);
    let is_used = |variable: &Member| parts.used.contains(&variable.name.as_str());
    let has_others = env.is_some_and(|env| !env.value.members().iter().all(is_used));
    let is_one_to_one = !parts.headers.is_empty() && parts.header_variables.len() == parts.headers.len();
    if let Some(env) = env.filter(|env| is_one_to_one && !has_others && text.can_rename(env)) {
        splices.push(text.rename(env, syntax.headers_key));
        let renamed = parts.header_variables.iter().zip(&parts.headers);
        splices.extend(renamed.map(|(variable, (name, _))| text.rename(variable, name)));
        let is_header = |variable: &Member| parts.header_variables.iter().any(|header| header.start == variable.start);
        splices.extend(text.remove_members(&env.value, |variable| !is_header(variable))?);
        reused.push(env);
    } else {
        if !parts.headers.is_empty() {
            added.push((syntax.headers_key.into(), text.inline_table(&parts.headers)));
        }
        let is_unused = |env: &Member| !env.value.members().iter().any(is_used);
        let can_stay = !syntax.refused_beside_url.contains(&syntax.env_key);
        if let Some(env) = env.filter(|env| can_stay && (has_others || is_unused(env))) {
            if has_others {
                splices.extend(text.remove_members(&env.value, is_used)?);
            }
            reused.push(env);
        }
    }

    match node.member("env_vars").filter(|_| !parts.inheriting.is_empty()) {
        Some(listed) => {
            splices.extend(text.replace(node, listed, &parts.inheriting)?);
            reused.push(listed);
        }
        None => added.extend(parts.inheriting.clone()),
    }

    splices.extend(text.replace(node, command, &added)?);
    let is_removed = |member: &Member| {
        let key = member.name.as_str();
        let is_stale = is_replaced_key(key, syntax)
            || [syntax.env_key, "env_vars"].contains(&key)
            || syntax.refused_beside_url.contains(&key);
        is_stale && !reused.iter().any(|kept| kept.start == member.start)
    };
    splices.extend(text.remove_members(node, is_removed)?);
    Some(splices)
}

fn url_key(entry: &Entry, tap: &RemoteTap, syntax: &RemoteSyntax, has_type: bool) -> &'static str {
    // Windsurf's older releases read only `serverUrl`, and Devin Desktop's files have `url`.
    if entry.file.parent().is_some_and(|folder| folder.ends_with("windsurf")) {
        return "serverUrl";
    }
    syntax.http_url_key.filter(|_| !has_type && tap.transport.as_deref() == Some("http")).unwrap_or("url")
}
