//! Keeps a placeholder or a mask from being sent in place of content that was not recorded.

use serde_json::Value;

use super::CallDriver;
use crate::engine::decide::Command;
use crate::engine::{QuestionChannel, StopReason};
use crate::journal::{Error, placeholder};
use crate::secrets::mask::{self, Reveal};

/// Records a refusal if the command would send a placeholder or a mask. Returns whether it did.
pub(super) fn refuse(driver: &CallDriver, command: Command) -> Result<bool, Error> {
    match command {
        Command::Send { .. } if lacks_arguments(driver)? => {
            driver.record_unsent("its arguments were not kept, so they have to be given again")?;
            Ok(true)
        }
        Command::Reply { question, .. } if lacks_answer(driver, question)? => {
            driver.record_note("its answer could not be sent, because what has to go with it was not kept".into())?;
            driver.record_stop(StopReason::Doubt)?;
            Ok(true)
        }
        _ => Ok(false),
    }
}

fn lacks_arguments(driver: &CallDriver) -> Result<bool, Error> {
    if driver.has_given_arguments() {
        return Ok(false);
    }
    let session = driver.recorder.session();
    let call = driver.call();
    let is_hashed = driver.recorder.is_hashed(&call.target);
    Ok((is_hashed && session.withheld().lacks_arguments(&call)?)
        || session.withheld().lost_secret_in_arguments(&call)?.is_some())
}

/// Whether part of an answer is gone, or part of the request that has to be sent again with it.
fn lacks_answer(driver: &CallDriver, question: usize) -> Result<bool, Error> {
    let lacks_arguments = lacks_arguments(driver)?;
    let session = driver.recorder.session();
    let call = driver.call();
    let is_hashed = driver.recorder.is_hashed(&call.target);
    let question = &call.questions()[question];
    let (requests, responses) = session.with_reveal(Reveal::Everything, || {
        (session.questions().input_requests(&call, question), session.questions().operator_responses(question))
    });
    let responses = Value::from(responses?).to_string();
    let lacks_state = |state: String| mask::holds_ours(&state) || (is_hashed && placeholder::is_placeholder(&state));
    let lacks_round =
        question.via == QuestionChannel::Round && (lacks_arguments || requests?.state.is_some_and(lacks_state));
    Ok(lacks_round || mask::holds_ours(&responses) || (is_hashed && placeholder::is_withheld(&responses)))
}
