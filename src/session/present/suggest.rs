//! Suggests a verify rule for a write in doubt that has none, from the reads that its peer offers.

use std::cmp::Reverse;

use serde_json::Value;

use crate::engine::{Call, CallKind, State};
use crate::protocol::mcp::Tool;
use crate::session::{Session, latest_catalog};
use crate::util::schema;

const MAX_READS: usize = 5;
/// How the name of a read begins, for a server that marks none of its tools.
const READ_VERBS: [&str; 9] = ["get", "list", "find", "search", "lookup", "read", "query", "fetch", "show"];

pub struct VerifySuggestion {
    /// The reads that might show the write's effect, the likeliest first.
    pub reads: Vec<String>,
    /// Lines for the config. Values that cannot be guessed are in capitals, and fail the rule until they are replaced.
    pub config: String,
}

pub fn verify_suggestion(session: &Session, call: &Call) -> Option<VerifySuggestion> {
    let is_open = matches!(call.state(), State::InDoubt | State::Failed) && call.is_unsettled();
    if !is_open || call.rules.verify.is_some() || call.kind() != CallKind::Tool || session.is_imported() {
        return None;
    }
    let peer = session.state.peer(call.target.identity)?;
    let catalog = latest_catalog(session, peer).ok().flatten().map(|(catalog, _)| catalog).unwrap_or_default();
    let arguments: Value = serde_json::from_str(&session.payloads().arguments(call).ok()?.0).unwrap_or_default();
    let mut reads: Vec<&Tool> =
        catalog.tools.iter().filter(|tool| tool.name() != &*call.target.name && is_read(tool)).collect();
    reads.sort_by_cached_key(|read| Reverse(relevance(read, &call.target.name, &arguments)));
    reads.truncate(MAX_READS);

    let mut lines = Vec::new();
    let record = &peer.record;
    let table = format!("peers.{}", toml_key(&record.name));
    if record.standalone && !session.state.is_tap {
        lines.push(format!("[{table}]"));
        lines.extend(record.url.iter().map(|url| format!("url = {}", toml_string(url))));
        if let Some((program, rest)) = record.command.split_first() {
            lines.extend([
                format!("command = {}", toml_string(program)),
                format!("args = {}", toml::Value::from(rest.to_vec())),
            ]);
        }
    }
    lines.push(format!("[{table}.tools.{}]", toml_key(&call.target.name)));
    lines.push("# A guess: fill in any CAPITALS, and see that it finds only this call's effect.".into());
    lines.push(verify_rule(reads.first().copied(), &arguments));
    lines.push("# settle = \"10s\"   # your word that an effect shows within this long, or never".into());
    Some(VerifySuggestion {
        reads: reads.iter().map(|read| read.name().to_owned()).collect(),
        config: lines.join("\n"),
    })
}

impl VerifySuggestion {
    pub fn introduction(&self) -> String {
        match &self.reads[..] {
            [] => "A verify rule names a read that shows whether a call ran.".into(),
            reads => {
                format!("A verify rule would look for its effect. The peer has these reads: {}.", reads.join(", "))
            }
        }
    }
}

fn is_read(tool: &Tool) -> bool {
    let is_unmarked = tool.definition()["annotations"]["readOnlyHint"].is_null();
    tool.claims().read_only
        || (is_unmarked && READ_VERBS.iter().any(|verb| tool.name().to_lowercase().starts_with(verb)))
}

/// Whether the write has all that a read needs, how many arguments they share, and how many words of their names.
fn relevance(read: &Tool, write: &str, arguments: &Value) -> (bool, usize, usize) {
    let fields = schema::fields(read.schema());
    let name = read.name().to_lowercase();
    let is_given = |field: &&schema::Field| arguments.get(&field.name).is_some();
    let words = write.split(|character: char| !character.is_alphanumeric()).filter(|word| word.len() > 2);
    let is_fillable = fields.iter().all(|field| !field.is_required || is_given(&field));
    (
        is_fillable,
        fields.iter().filter(is_given).count(),
        words.filter(|word| name.contains(&word.to_lowercase())).count(),
    )
}

fn verify_rule(read: Option<&Tool>, arguments: &Value) -> String {
    let fields = read.map(|read| schema::fields(read.schema())).unwrap_or_default();
    let argument = |field: &schema::Field| {
        let given = arguments.get(&field.name).map(|_| field.name.as_str());
        let name = given.or(field.is_required.then_some("WHICH"))?;
        Some(format!("{} = {}", toml_key(&field.name), toml_string(&format!("{{{{args.{name}}}}}"))))
    };
    let args: Vec<String> = fields.iter().filter_map(argument).collect();
    let args = if args.is_empty() { String::new() } else { format!(" args = {{ {} }},", args.join(", ")) };
    let properties = read.and_then(|read| read.definition()["outputSchema"]["properties"].as_object());
    let list = properties
        .into_iter()
        .flatten()
        .find(|(name, property)| property["type"] == "array" && is_bare_key(name) && !name.contains('-'));
    let found = format!("$.{}[*]", list.map_or("ITS_LIST", |(name, _)| name));
    format!(
        "verify = {{ tool = {},{args} found = {} }}",
        toml_string(read.map_or("A_READ_TOOL", Tool::name)),
        toml_string(&found)
    )
}

fn is_bare_key(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|character| character.is_ascii_alphanumeric() || "_-".contains(character))
}

fn toml_key(name: &str) -> String {
    if is_bare_key(name) { name.to_owned() } else { toml_string(name) }
}

/// A string in TOML, on one line. JSON's escapes are all TOML's too.
fn toml_string(text: &str) -> String {
    Value::from(text).to_string()
}
