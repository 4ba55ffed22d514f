//! The private socket on which a session's owner takes actions from other processes.
//!
//! One connection carries one line of JSON each way. The reply says only that the action is on
//! record; whoever asked follows the recording to see what came of it.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::error::Error;
use crate::config::Home;
use crate::net::MAX_FRAME_BYTES;
use crate::platform;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The shortest limit on a socket's path among the platforms, less its terminator.
const MAX_PATH_BYTES: usize = 103;

/// What to tell the operator, or why the owner refused.
pub type ControlReply = Result<String, Refusal>;

/// An error of the session's owner. Only its text crosses the socket.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct Refusal {
    text: String,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Refusal {
        Refusal { text: error.to_string() }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Error {
        Error::Refused(refusal.text)
    }
}

pub struct ControlListener {
    path: PathBuf,
    task: JoinHandle<()>,
}

impl ControlListener {
    /// Listens for a session whose lock this process holds. If `handle` gives no reply, the connection is closed.
    pub fn bind<M: DeserializeOwned + 'static>(
        home: &Home,
        session: &Path,
        handle: impl Fn(M) -> Option<ControlReply> + Clone + 'static,
    ) -> io::Result<ControlListener> {
        let path = socket_path(home, session)?;
        // We hold the session's lock, so a socket of this name is a dead owner's.
        _ = std::fs::remove_file(&path);
        let listener = platform::LocalListener::bind(&path)?;
        platform::make_private(&path)?;

        let task = spawn_local(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => _ = spawn_local(timeout(REQUEST_TIMEOUT, serve(stream, handle.clone()))),
                    Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                }
            }
        });
        Ok(ControlListener { path, task })
    }
}

impl Drop for ControlListener {
    fn drop(&mut self) {
        self.task.abort();
        _ = std::fs::remove_file(&self.path);
    }
}

async fn serve<M: DeserializeOwned>(
    mut stream: platform::LocalStream,
    handle: impl Fn(M) -> Option<ControlReply>,
) -> io::Result<()> {
    match handle(read(&mut stream).await?) {
        Some(reply) => write(&mut stream, &reply).await,
        None => Ok(()),
    }
}

/// Asks the owner of a session. An error means that no owner answered.
pub async fn send(home: &Home, session: &Path, message: &impl Serialize) -> io::Result<ControlReply> {
    let mut stream = platform::LocalStream::connect(socket_path(home, session)?).await?;
    timeout(REQUEST_TIMEOUT, async {
        write(&mut stream, message).await?;
        read(&mut stream).await
    })
    .await?
}

async fn read<T: DeserializeOwned>(stream: &mut platform::LocalStream) -> io::Result<T> {
    let mut line = Vec::new();
    BufReader::new(stream.take(MAX_FRAME_BYTES as u64)).read_until(b'\n', &mut line).await?;
    Ok(serde_json::from_slice(&line)?)
}

async fn write(stream: &mut platform::LocalStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    stream.write_all(&line).await
}

/// The path of a session's socket. The path depends on no environment variable, since a client starts its taps with an
/// environment of its own.
fn socket_path(home: &Home, session: &Path) -> io::Result<PathBuf> {
    let name = format!(
        "{:.16}.sock",
        String::from(crate::util::json::digest(&session.canonicalize()?.to_string_lossy().into()))
    );
    let mut directory = home.data().canonicalize()?.join("run");
    if directory.join(&name).as_os_str().len() > MAX_PATH_BYTES {
        directory = format!("/tmp/indoubt-{}", platform::user_id()).into();
    }
    platform::create_private_directory(&directory)?;
    if !platform::is_private(&directory) {
        return Err(io::Error::other(format!("{} is not private to you", directory.display())));
    }
    Ok(directory.join(name))
}
