//! The variables that a tapped server was started with.
//!
//! Variables can choose a server's database or its account. A server that is started later, from the operator's shell,
//! may then look in another place, and report as absent an effect that is there. So a tap records their
//! names, with a keyed hash of each value, and no such server is started unless those that configure it are the same.
//!
//! Many clients pass on their whole environment, most of which has nothing to do with the server. [`Role`] tells the
//! two kinds apart.

use std::collections::BTreeMap;

use crate::config::{Endpoint, Home, Peer, VariableSelection};
use crate::journal::{self, Environment};
use crate::runtime::recording::hashing::HashKey;
use crate::session::ambient::{self, AgentVariables};

/// This key is separate from the key for withheld content, whose mere presence costs every write a second fingerprint.
pub const KEY_FILE: &str = "environment.key";

#[derive(Default)]
pub struct Variables {
    /// The variables that make the server's caller.
    pub configuring: Environment,
    /// The others. One without a hash may have any value later.
    pub inherited: Environment,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Configures,
    /// The variable configures the agent that started the server.
    AgentsOwn,
    /// The server's entry does not set it, and its name suggests no account or data.
    Incidental,
}

struct RoleFinder<'a> {
    peer_name: &'a str,
    command: &'a [String],
    selection: &'a VariableSelection,
    agent: AgentVariables,
}

impl RoleFinder<'_> {
    fn role(&self, name: &str) -> Role {
        let is_in = |names: &[String]| names.iter().any(|known| known == name);
        match self.selection {
            VariableSelection::Recorded(names) if is_in(names) => Role::Configures,
            VariableSelection::Recorded(_) => Role::Incidental,
            VariableSelection::Declared(names) if is_in(names) => Role::Configures,
            _ if self.is_named_for_server(name) => Role::Configures,
            _ if self.agent.contains(name) => Role::AgentsOwn,
            VariableSelection::Declared(_) if !ambient::selects_data(name) => Role::Incidental,
            VariableSelection::Declared(_) | VariableSelection::Unknown => Role::Configures,
        }
    }

    /// Whether the name is like `SHOP_COLOUR` for the peer `shop`, or is in the command, as in `docker run -e NAME`.
    fn is_named_for_server(&self, name: &str) -> bool {
        let prefix = name.split('_').next().unwrap_or_default();
        let is_separator = |letter: char| !letter.is_ascii_alphanumeric();
        let mut peer_words = self.peer_name.split(is_separator).filter(|word| !word.eq_ignore_ascii_case("mcp"));
        let mut command_words =
            self.command.iter().flat_map(|word| word.split(|char| is_separator(char) && char != '_'));
        peer_words.any(|word| word.eq_ignore_ascii_case(prefix)) || command_words.any(|word| word == name)
    }
}

/// What can be recorded of the variables that a peer's server gets, if a tap's client chose them.
pub fn describe(home: &Home, peer: &Peer, endpoint: &Endpoint) -> Option<Variables> {
    let (Some(tapped), Endpoint::Process { command, .. }) = (&peer.tapped, endpoint) else { return None };
    let all = variables_of(endpoint);
    let agent = AgentVariables::among(all.keys().map(String::as_str));
    let finder = RoleFinder { peer_name: &peer.name, command, selection: &tapped.selection, agent };
    let mut variables = Variables::default();
    for (name, hash) in hashed(home, all) {
        match finder.role(&name) {
            Role::Configures => variables.configuring.insert(name, hash),
            Role::Incidental => variables.inherited.insert(name, hash),
            Role::AgentsOwn => variables.inherited.insert(name, None),
        };
    }
    Some(variables)
}

/// How the variables that a server would get here compare with those that it had behind its tap.
pub struct Comparison {
    /// The variables that configured it and are missing, and any that have another value or that its config adds.
    pub differing: Vec<String>,
    /// The variables that it would inherit here, and did not have.
    pub surplus: Vec<String>,
    /// The variables that make its caller.
    pub configuring: Vec<String>,
}

/// Returns `None` if the record has no variables, because no tap started the server.
pub fn compare(home: &Home, record: &journal::Peer, endpoint: &Endpoint) -> Option<Comparison> {
    let recorded = record.environment.as_ref()?;
    let present = hashed(home, variables_of(endpoint));
    let is_same = |name: &str, hash: &Option<_>| present.get(name).map(|now| hash.is_none() || now == hash);
    let configuring = recorded.iter().filter(|(name, _)| !ambient::is_variable(name));
    let missing_or_changed = configuring.filter(|(name, hash)| is_same(name, hash) != Some(true));
    let changed = record.inherited.iter().filter(|(name, hash)| is_same(name, hash) == Some(false));

    let is_given = |name: &String| matches!(endpoint, Endpoint::Process { env, .. } if env.iter().any(|variable| variable.0 == *name));
    let is_new = |name: &&String| !recorded.contains_key(*name) && !record.inherited.contains_key(*name);
    let (given, surplus): (Vec<String>, Vec<String>) = present.keys().filter(is_new).cloned().partition(is_given);
    Some(Comparison {
        differing: missing_or_changed.chain(changed).map(|(name, _)| name).chain(&given).cloned().collect(),
        configuring: recorded.keys().cloned().chain(given).collect(),
        surplus,
    })
}

fn variables_of(endpoint: &Endpoint) -> BTreeMap<String, String> {
    let Endpoint::Process { env, unset, .. } = endpoint else { return BTreeMap::new() };
    let own = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    own.filter(|(name, _)| !unset.contains(name)).chain(env.iter().cloned()).collect()
}

/// Hashes the variables, apart from those that can never matter.
fn hashed(home: &Home, variables: BTreeMap<String, String>) -> Environment {
    let hash_key = HashKey::load_or_create_in(home, KEY_FILE).ok();
    // The name is hashed too, so that equal values do not show.
    let hash = |name: &str, value: &str| {
        hash_key.as_ref().map(|hash_key| hash_key.digest(format!("{name}={value}").as_bytes()))
    };
    let relevant = variables.into_iter().filter(|(name, _)| !ambient::is_variable(name));
    relevant.map(|(name, value)| (name.clone(), hash(&name, &value))).collect()
}

#[cfg(test)]
mod tests {
    use super::Role::{AgentsOwn, Configures, Incidental};
    use super::*;

    #[test]
    fn a_variable_configures_a_server_unless_there_is_reason_to_think_otherwise() {
        let command = ["docker", "run", "-e", "FLAVOUR"].map(String::from);
        let role = |name: &str, selection: &VariableSelection, marker: &str| {
            let agent = AgentVariables::among([marker].into_iter());
            RoleFinder { peer_name: "shop-mcp", command: &command, selection, agent }.role(name)
        };
        let declared = VariableSelection::Declared(vec!["COLOUR".into(), "GEMINI_API_KEY".into()]);
        // A name, and its role with the entry under an agent, with no entry under an agent, and with neither.
        for (name, roles) in [
            ("COLOUR", [Configures, Configures, Configures]),
            ("GEMINI_API_KEY", [Configures, AgentsOwn, Configures]),
            ("ANTHROPIC_API_KEY", [AgentsOwn, AgentsOwn, Configures]),
            ("MCP_TOOL_TIMEOUT", [AgentsOwn, AgentsOwn, Configures]),
            ("NEW_IN_THE_NEXT_RELEASE", [Incidental, Configures, Configures]),
            ("ACCOUNT", [Configures; 3]),
            ("MEMORY_FILE_PATH", [Configures; 3]),
            ("SHOP_SIZE", [Configures; 3]),
            ("FLAVOUR", [Configures; 3]),
        ] {
            let unknown = VariableSelection::Unknown;
            let found =
                [role(name, &declared, "CLAUDECODE"), role(name, &unknown, "CLAUDECODE"), role(name, &unknown, "")];
            assert_eq!(found, roles, "{name}");
        }
    }
}
