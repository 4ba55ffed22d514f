//! Runs a program that prints a credential. The program's output never goes into an error.

use std::process::Stdio;

use tokio::io::AsyncReadExt;

use crate::config::CredentialHelper;
use crate::platform;
use crate::runtime::auth::error::HelperError;
use crate::secrets::redact;
use crate::util::text::decode;

const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// The program, as the subject of a sentence. Its arguments may be credentials.
pub fn title(helper: &CredentialHelper) -> String {
    format!("the command `{}`", redact::word(helper.command[0].split(' ').next().unwrap_or_default()))
}

/// Runs the program, and returns its stdout. Dropping the future kills the program.
pub async fn run(helper: &CredentialHelper) -> Result<String, HelperError> {
    let late = |_| Err(HelperError::Timeout(helper.timeout));
    tokio::time::timeout(helper.timeout, output(&helper.command)).await.unwrap_or_else(late)
}

async fn output(words: &[String]) -> Result<String, HelperError> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // The program cannot open our terminal, so a program that prompts fails.
    let (mut child, group) = platform::ProcessGroup::spawn(command).map_err(HelperError::Spawn)?;
    let mut bytes = Vec::new();

    if let Some(stdout) = child.stdout().take() {
        stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await.map_err(HelperError::Read)?;
    }
    if bytes.len() > MAX_OUTPUT_BYTES {
        return Err(HelperError::TooLarge);
    }
    let status = child.inner_mut().wait().await.map_err(HelperError::Read)?;
    group.release();
    if !status.success() {
        return Err(HelperError::Failed(status));
    }
    let text = decode(&bytes).map_err(|_| HelperError::NotUtf8)?;
    Ok(text.trim().to_owned())
}
