//! What a hook tells the LLM. Each text says what to do next, and names no command of the operator's.

use serde_json::Value;

use super::Error;
use crate::engine::Call;
use crate::engine::retry::{Likeness, Match, PriorCall, Response, Status};
use crate::session::Session;
use crate::util::commands;

pub const OPERATOR_COMMAND: &str = "indoubt: This command was not run, because only the user may use it. It approves \
    or settles calls, or changes what guards them. Do not look for another way. Tell the user what you wanted to do, and why.";

pub const YES_RUNS_IT: &str = "If the user is asked and says yes, the call runs once more.";

pub fn not_recorded(error: &Error) -> String {
    format!(
        "indoubt: This call was not sent, because indoubt could not record it: {}. Local work can go on. Do not get \
         round this with other tools, and tell the user.",
        commands::for_model(&error.to_string()).trim_end_matches('.')
    )
}

pub fn not_run(call: &Call) -> String {
    format!("indoubt: This call did not run. {}", commands::for_model(&call.explain_idle()))
}

pub fn send_edited(arguments: &Value) -> String {
    format!(
        "indoubt: This call was not sent, because the operator approved it only with other arguments. \
         Send it again with exactly these: {arguments}"
    )
}

pub fn ran_edited(arguments: &Value) -> String {
    format!("indoubt: The operator changed this call before approving it. It ran with these arguments: {arguments}")
}

/// The challenge or the block of a request that matches a call in the session `holder`.
pub fn refusal(found: &Match, prior: &PriorCall, holder: &Session) -> String {
    let id = prior.id;
    let call = holder.call(id);
    let subject = match call.filter(|_| found.likeness != Likeness::Equal) {
        Some(call) => {
            format!("a similar call ({id}, {} {})", prior.tool, holder.payloads().argument_summary_for_model(call))
        }
        None => format!("an equal call ({id})"),
    };
    let why = call.map(|call| commands::for_model(&call.explain_idle())).unwrap_or_default();
    let (outcome, advice) = match (found.response, prior.status) {
        (Response::Block, _) => (
            "may have run",
            format!(
                "and do not get round this with other arguments or tools. Tell the user that call {id} is in doubt, \
                 since only the user can settle it."
            ),
        ),
        (_, Status::Succeeded) => {
            ("was sent before", "and if you mean this call as well, send it again unchanged.".into())
        }
        _ => (
            "may have run",
            "and if it did not, or if you mean this call as well, send this call again unchanged.".into(),
        ),
    };
    format!(
        "indoubt: This call was not sent, because {subject} {outcome}. {why} Check with a read whether it took effect, {advice}"
    )
}
