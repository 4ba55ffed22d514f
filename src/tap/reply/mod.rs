//! What a guard gives its client: the server's own answer where it can, and otherwise a result for an LLM to read.

mod compose;
mod rpc;
mod text;
mod tool_result;

pub use compose::{Reply, RequestInfo, compose};
pub use rpc::{cancelled, envelope, error, refusal};
pub use text::{failed, is_withheld, not_run, outcome, unknown, why, withheld};
pub use tool_result::{Action, GUARD_META, rejection, rejection_meta};
