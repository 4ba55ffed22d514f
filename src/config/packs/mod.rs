//! Rule packs: built-in rules for popular servers, each in a TOML file beside this one.
//!
//! A pack's tables have the rules of a user's config, and `arguments`: the tool's arguments that those rules rely on.

mod fit;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::OnceLock;

use serde_json::Value;
use wildmatch::WildMatch;

use super::section::Section;
use super::{Error, RuleOverrides};
use crate::engine::ErrorPattern;

/// What a pack is chosen by.
pub trait ListedServer {
    /// The name in the server's `serverInfo`.
    fn name(&self) -> Option<&str>;
    fn definition(&self, tool: &str) -> Option<&Value>;
}

/// A file is parsed when a server with its name is first seen.
struct Pack {
    name: &'static str,
    server: &'static str,
    source: &'static str,
    tables: OnceLock<Vec<Table>>,
}

/// The rules for a tool's name or a glob.
struct Table {
    tools: String,
    glob: WildMatch,
    arguments: Vec<String>,
    rules: RuleOverrides,
}

macro_rules! pack {
    ($name:literal, $server:literal) => {
        Pack { name: $name, server: $server, source: include_str!(concat!($name, ".toml")), tables: OnceLock::new() }
    };
}

static PACKS: [Pack; 12] = [
    pack!("atlassian", "Atlassian MCP"),
    pack!("filesystem", "secure-filesystem-server"),
    pack!("git", "mcp-git"),
    pack!("github", "github-mcp-server"),
    pack!("gitlab", "zereight-gitlab-mcp-server"),
    pack!("google-workspace", "google_workspace"),
    pack!("memory", "memory-server"),
    pack!("notion", "Notion API"),
    pack!("playwright", "Playwright"),
    pack!("sentry", "Sentry MCP"),
    pack!("slack", "Slack MCP Server"),
    pack!("supabase", "supabase"),
];

/// The name of the server's pack, and those of its rules for a call that still fit the server's tools.
pub(super) fn rules_for(
    server: &dyn ListedServer,
    tool: &str,
    arguments: Option<&Value>,
) -> Option<(&'static str, RuleOverrides)> {
    let pack = PACKS.iter().find(|pack| Some(pack.server) == server.name())?;
    let fits = |table: &Table, tool: &str| server.definition(tool).is_some_and(|tool| fit::is_tool_of(table, tool));
    // Names collide, and a glob fits anything, so at least one tool has to be as the pack knows it.
    if !pack.tables().iter().any(|table| fits(table, &table.tools)) {
        return None;
    }
    let tables = pack.tables().iter().filter(|table| table.glob.matches(tool) && fits(table, tool));
    let layers = tables.map(|table| table.rules.with_case_for(arguments));
    let mut rules = layers.reduce(|below, layer| layer.over(&below))?;
    rules.verify.take_if(|verify| !server.definition(&verify.tool).is_some_and(|read| fit::is_lookup_of(verify, read)));
    Some((pack.name, rules))
}

/// The patterns of a tool's errors, with their pack's name, for a call whose rules were not refined.
///
/// A transcript has no server's name, so there the tool's name decides. That is safe, because a pattern never makes a
/// verdict more certain.
pub fn error_patterns(server: Option<&str>, tool: &str) -> Option<(&'static str, &'static [ErrorPattern])> {
    let mut packs = PACKS.iter().filter(|pack| server.is_none_or(|server| server == pack.server));
    packs.find_map(|pack| {
        let is_specific = |table: &Table| server.is_some() || table.tools != "*";
        let mut tables = pack.tables().iter().rev().filter(|table| table.rules.errors.is_some() && is_specific(table));
        Some((pack.name, tables.find(|table| table.glob.matches(tool))?.rules.errors.as_deref()?))
    })
}

impl Pack {
    fn tables(&self) -> &[Table] {
        self.tables.get_or_init(|| self.parse().expect("a built-in pack is valid"))
    }

    /// The tables in the order of the file, which gives the globs first.
    fn parse(&self) -> Result<Vec<Table>, Error> {
        let mut file = Section::parse(Path::new(self.name), self.source)?;
        let mut tables = Vec::new();
        for (tools, mut section) in file.sections("tools")? {
            let arguments = section.take("arguments")?.unwrap_or_default();
            let rules = RuleOverrides::from_section(section)?;
            tables.push(Table { glob: WildMatch::new(&tools), tools, arguments, rules });
        }
        file.finish()?;
        Ok(tables)
    }
}
