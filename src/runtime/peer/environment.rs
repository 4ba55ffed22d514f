//! The variables that a tapped server was started with.
//!
//! The variables can select the server's database or account. A server that is started later, from the operator's
//! shell, may then look in another place, and report as absent an effect that is there. So a tap records the names,
//! with a keyed hash of each value, and no such server is started unless they are the same.

use crate::config::{Endpoint, Home};
use crate::journal::Environment;
use crate::runtime::recording::hashing::HashKey;
use crate::session::ambient;

/// This key is separate from the key for withheld content, whose presence costs every write a second fingerprint.
pub const KEY_FILE: &str = "environment.key";

/// The names and keyed hashes of a server's variables, if the server is a process.
pub fn describe(home: &Home, endpoint: &Endpoint) -> Option<Environment> {
    let Endpoint::Process { env, unset, .. } = endpoint else { return None };
    let hash_key = HashKey::load_or_create_in(home, KEY_FILE).ok();
    let own = std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let all = own.filter(|(name, _)| !unset.contains(name)).chain(env.iter().cloned());
    let relevant = all.filter(|(name, _)| !ambient::is_variable(name));
    // The name is hashed too, so that equal values do not show.
    let hash = |name: &str, value: &str| {
        hash_key.as_ref().map(|hash_key| hash_key.digest(format!("{name}={value}").as_bytes()))
    };
    Some(relevant.map(|(name, value)| (name.clone(), hash(&name, &value))).collect())
}

/// The variables that would differ from the `recorded` ones, and the further variables that the server would inherit.
pub fn compare(home: &Home, recorded: &Environment, endpoint: &Endpoint) -> (Vec<String>, Vec<String>) {
    let present = describe(home, endpoint).unwrap_or_default();
    let is_same = |name: &str, hash: &Option<_>| present.get(name).is_some_and(|now| hash.is_none() || now == hash);
    let compared = recorded.iter().filter(|(name, _)| !ambient::is_variable(name));
    let differing = compared.filter(|(name, hash)| !is_same(name, hash)).map(|(name, _)| name.clone());
    let is_given = |name: &String| matches!(endpoint, Endpoint::Process { env, .. } if env.iter().any(|variable| variable.0 == *name));
    let (given, inherited): (Vec<String>, Vec<String>) =
        present.keys().filter(|name| !recorded.contains_key(*name)).cloned().partition(is_given);
    (differing.chain(given).collect(), inherited)
}
