//! Settles a doubt that has no verify rule: the operator picks a read, and points at the effect in its result.
//!
//! The CLI and the TUI take the same steps:
//!
//! | Step | Function | Modules |
//! | --- | --- | --- |
//! | List the peer's reads, with their arguments filled in | [`Lookups::offer`] | `reads`, `arguments` |
//! | Make one, and list the places in its result | [`Lookups::read`] | `result`, `places` |
//! | Derive a rule from one place, and try it | [`Proposal::new`] | `derive`, `literal`, `trial` |
//! | Save the rule, and mark the call as having run | [`Proposal::accept`] | `proposal` |

mod arguments;
mod derive;
mod error;
mod literal;
mod lookups;
mod places;
mod proposal;
mod reads;
mod result;
mod trial;

#[cfg(test)]
mod tests;

pub use error::Error;
pub use lookups::{Lookups, Offer};
pub use places::Place;
pub use proposal::{Accepted, Proposal};
pub use reads::Read;
pub use result::LookupResult;
