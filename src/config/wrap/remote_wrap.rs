//! The byte ranges to change, to turn a remote entry into a tap.
//!
//! Members change in place where they can: the URL becomes the command, and the headers become its variables. So
//! comments and order stay, and [`super::remote_unwrap`] restores the usual layouts from the file alone.

use super::members::NewMember;
use super::remote_server::{CREDENTIAL_KEYS, INHERITING_KEYS, RemoteServer};
use super::splice::{Splice, Text};
use crate::config::clients::tree::{Member, Node};
use crate::config::clients::{Entry, RemoteSyntax, TYPE_KEYS, URL_KEYS, UrlOption};

/// Whether wrapping or unwrapping a remote entry can change a key.
pub fn is_transport_key(key: &str, syntax: &RemoteSyntax) -> bool {
    is_replaced_key(key, syntax) || TYPE_KEYS.contains(&key) || [syntax.env_key, "env_vars"].contains(&key)
}

/// Whether a key of a remote entry has no place beside a tap.
pub fn is_replaced_key(key: &str, syntax: &RemoteSyntax) -> bool {
    let lists: [&[&str]; 4] = [&URL_KEYS, &CREDENTIAL_KEYS, &INHERITING_KEYS, &["command", "args", syntax.headers_key]];
    lists.iter().any(|keys| keys.contains(&key))
}

pub fn wrap(text: Text<'_>, entry: &Entry, server: &RemoteServer<'_>, tap: &[String]) -> Option<Vec<Splice>> {
    let syntax = RemoteSyntax::of(entry.client);
    let node = &entry.node;
    let mut splices = set_type(text, node, syntax.stdio_type);
    let mut added = command_members(text, &syntax, tap, &[&server.url.value])?;
    // The members that stay under a new name.
    let mut reused = vec![server.url];

    let url_variable = match &server.tap.url {
        UrlOption::Variable(name) => vec![(name.clone(), text.written(&server.url.value)?.to_owned())],
        UrlOption::Literal(_) => Vec::new(),
    };
    let env = node.get(syntax.env_key);
    let can_reuse = |headers: &&Member| env.is_none() && !server.written_headers.is_empty() && text.can_rename(headers);
    if let Some(headers) = node.member(syntax.headers_key).filter(can_reuse) {
        splices.push(text.rename(headers, syntax.env_key));
        splices.extend(server.written_headers.iter().map(|(header, variable)| text.rename(header, variable)));
        splices.push(text.append(&headers.value, &url_variable)?);
        reused.push(headers);
    } else {
        let mut variables = Vec::new();
        for (header, variable) in &server.written_headers {
            variables.push((variable.clone(), text.written(&header.value)?.to_owned()));
        }
        variables.extend(url_variable);
        match env {
            _ if variables.is_empty() => {}
            Some(env) => splices.push(text.append(env, &variables)?),
            None => added.push((syntax.env_key.into(), text.inline_table(&variables))),
        }
    }

    if !server.inherited.is_empty() {
        let names: Vec<String> = server.inherited.iter().map(|name| text.quote(name)).collect();
        let listed = ("env_vars".to_owned(), text.list(&names));
        let is_value = |member: &&Member| text.text[member.name_end..].trim_start().starts_with('=');
        match INHERITING_KEYS.iter().filter_map(|key| node.member(key)).find(is_value) {
            Some(member) => {
                splices.extend(text.replace(node, member, &[listed])?);
                reused.push(member);
            }
            None => added.push(listed),
        }
    }

    splices.extend(text.replace(node, server.url, &added)?);
    let is_removed = |member: &Member| {
        let is_null_env = env.is_none() && member.name == syntax.env_key;
        is_null_env || (is_replaced_key(&member.name, &syntax) && !reused.iter().any(|kept| kept.start == member.start))
    };
    splices.extend(text.remove_members(node, is_removed)?);
    Some(splices)
}

/// Gives a remote server's tap other words.
pub fn rewrap(text: Text<'_>, entry: &Entry, tap: &[String]) -> Option<Vec<Splice>> {
    let (table, key) = entry.command_table();
    let program = table.get(key)?;
    let list = if program.items().is_some() { program } else { table.get("args")? };
    let old: Vec<&Node> = list.items()?.iter().collect();
    let words = quote_words(text, tap, &old)?;
    if program.items().is_some() {
        return Some(vec![Splice::new(list.span.clone(), text.list(&words))]);
    }
    let (first, args) = words.split_first()?;
    Some(vec![Splice::new(program.span.clone(), first.clone()), Splice::new(list.span.clone(), text.list(args))])
}

/// Sets each key that names the entry's transport.
pub fn set_type(text: Text<'_>, entry: &Node, name: &str) -> Vec<Splice> {
    let values = TYPE_KEYS.iter().filter_map(|key| entry.get(key)).filter(|value| value.text().is_some());
    values.map(|value| Splice::new(value.span.clone(), text.quote(name))).collect()
}

fn command_members(text: Text<'_>, syntax: &RemoteSyntax, tap: &[String], old: &[&Node]) -> Option<Vec<NewMember>> {
    let words = quote_words(text, tap, old)?;
    if syntax.has_command_list {
        return Some(vec![("command".into(), text.list(&words))]);
    }
    let (program, args) = words.split_first()?;
    Some(vec![("command".into(), program.clone()), ("args".into(), text.list(args))])
}

/// A word that is one of the `old` values keeps its own quotes and escapes.
fn quote_words(text: Text<'_>, words: &[String], old: &[&Node]) -> Option<Vec<String>> {
    let quote = |word: &String| match old.iter().find(|value| value.text() == Some(word)) {
        Some(value) => text.written(value).map(str::to_owned),
        None => Some(text.quote(word)),
    };
    words.iter().map(quote).collect()
}
