//! Why a lookup cannot be made, or gives no rule.

use crate::config::{self, SaveError};
use crate::engine::CallId;
use crate::journal;
use crate::runtime;
use crate::session::{self, NoPeerToRead};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Runtime(#[from] runtime::Error),
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Save(#[from] SaveError),
    #[error("other sessions could not be searched for an equal call: {0}")]
    NotSearched(session::Error),
    #[error("no rule was made: {0}")]
    NoRule(#[from] NoRule),
    #[error("call {call} {reason}")]
    NoPeer { call: CallId, reason: NoPeerToRead },
    #[error("the tools of `{peer}` could not be listed: {cause}")]
    NotListed { peer: String, cause: String },
    #[error("the result has no place `{0}`; give one of its numbers, or a JSONPath")]
    NoSuchPlace(String),
    #[error("`{0}` fits several places in the result; give the number of one")]
    SeveralPlaces(String),
    #[error("the rule was saved in {file}, but the call was not marked as having run: {cause}")]
    NotResolved { file: String, cause: runtime::Error },
}

/// Why no rule follows from a place in a result.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NoRule {
    #[error(
        "nothing ties it to this call, so any call's effect would match. Read with one of the call's arguments, or point \
         at something that holds one"
    )]
    Untied,
    #[error("that is a whole list, which is there with or without the effect. Point at one of its items")]
    WholeList,
    #[error("that is empty, so it shows no effect. Point at something that the call added")]
    Empty,
    #[error(
        "that number is not one of the call's arguments, and a rule cannot tell that a number has changed. Point at an \
         item, or at a value that the call gave"
    )]
    Number,
    #[error(
        "that holds none of the call's arguments, only text that may differ for each call, such as an id or a time. \
         Point at something that the call gave"
    )]
    Variable,
    #[error(
        "no fixed text marks where the call's value begins and ends there, so a longer value would match too. Use a read \
         that gives JSON, or write the rule yourself"
    )]
    Unanchored,
    #[error(
        "that only repeats what the read was given, which a result can do without the effect. Point at an item of a list, \
         or at something else that the call set"
    )]
    Echo,
    #[error(
        "the read's `{0}` looks like an id or a time that is not from the call, so it would not fit another call. Read \
         without it, or write the rule yourself"
    )]
    VariableArgument(String),
    #[error("it would hold or need a secret. Read without the secret, or write the rule yourself")]
    Secret,
    #[error("a rule cannot repeat the read's arguments exactly. Leave out any null, and any text with {{{{braces}}}}")]
    OtherArguments,
    #[error("a config would refuse it ({0}). Point at something else, or write the rule yourself")]
    Invalid(config::Error),
    #[error("it was tried on this result, and failed: {0}. Point at something else, or write the rule yourself")]
    Failed(String),
    #[error(
        "it was tried on this result, and did not match that place. Point at something else, or write the rule yourself"
    )]
    Missed,
}
