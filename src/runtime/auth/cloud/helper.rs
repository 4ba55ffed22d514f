//! Runs a program that prints a credential. Nothing that it prints goes into an error.

use std::process::Stdio;

use tokio::io::AsyncReadExt;

use crate::config::CredentialHelper;
use crate::platform;
use crate::secrets::redact;
use crate::util::text::{decode, duration};

const MAX_OUTPUT_BYTES: usize = 64 << 10;

/// The program, as the subject of a sentence. Its arguments may be credentials.
pub fn title(helper: &CredentialHelper) -> String {
    format!("the command `{}`", redact::word(helper.command[0].split(' ').next().unwrap_or_default()))
}

/// What it prints on stdout. An error follows its [`title`]. Dropping the future kills it.
pub async fn run(helper: &CredentialHelper) -> Result<String, String> {
    let late =
        |_| Err(format!("did not finish within {}; if it is only slow, raise its `timeout`", duration(helper.timeout)));
    tokio::time::timeout(helper.timeout, output(&helper.command)).await.unwrap_or_else(late)
}

async fn output(words: &[String]) -> Result<String, String> {
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    // It cannot open our terminal, so one that wants to ask something fails.
    let (mut child, group) = platform::ProcessGroup::spawn(command)
        .map_err(|error| format!("cannot be started ({error}); install it, or give its path"))?;
    let mut bytes = Vec::new();
    let unread = |error| format!("could not be read: {error}");
    if let Some(stdout) = child.stdout().take() {
        stdout.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await.map_err(unread)?;
    }
    if bytes.len() > MAX_OUTPUT_BYTES {
        return Err("printed more than the limit of 64 KiB; it must print only the credential".into());
    }
    let status = child.inner_mut().wait().await.map_err(unread)?;
    group.release();
    if !status.success() {
        return Err(format!("failed ({status}); run it yourself to see why, as you may have to log in"));
    }
    let text = decode(&bytes).map_err(|_| "printed something that is not UTF-8 text")?;
    Ok(text.trim().to_owned())
}
