//! The private socket on which a session's owner takes actions from other processes.
//!
//! One connection carries one line of JSON each way. The reply says only that the action is on
//! record; whoever asked follows the recording to see what came of it.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::timeout;

use super::SessionCommand;
use super::live_session::LiveSession;
use super::operator::actions::ActionRequest;
use crate::config::Home;
use crate::net::MAX_FRAME_BYTES;
use crate::platform;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The shortest limit on a socket's path among the platforms, less its terminator.
const MAX_PATH_BYTES: usize = 103;

pub type ControlReply = Result<String, String>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ControlMessage {
    Act(ActionRequest),
    Steer(SessionCommand),
}

pub struct ControlListener {
    path: PathBuf,
    task: JoinHandle<()>,
}

impl ControlListener {
    pub fn bind(live_session: &Rc<LiveSession>) -> io::Result<ControlListener> {
        let path = socket_path(&live_session.recorder.store.home, live_session.recorder.session().path())?;
        // We hold the session's lock, so a socket of this name is a dead owner's.
        _ = std::fs::remove_file(&path);
        let listener = platform::LocalListener::bind(&path)?;
        platform::make_private(&path)?;
        let live_session = Rc::downgrade(live_session);
        let task = spawn_local(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => _ = spawn_local(timeout(REQUEST_TIMEOUT, serve(stream, live_session.clone()))),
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

async fn serve(mut stream: platform::LocalStream, live_session: Weak<LiveSession>) -> io::Result<()> {
    let message: ControlMessage = read(&mut stream).await?;
    // An owner that is closing says nothing, and the other process takes the session over.
    let Some(live_session) = live_session.upgrade().filter(|live_session| live_session.is_open()) else {
        return Ok(());
    };
    let reply = match message {
        ControlMessage::Act(request) => live_session.act(request, None),
        ControlMessage::Steer(command) => live_session.handle_command(command),
    };
    let reply: ControlReply = reply.map_err(|error| error.to_string());
    write(&mut stream, &reply).await
}

/// Asks the owner of a session. An error means that no owner answered.
pub async fn send(home: &Home, session: &Path, message: &ControlMessage) -> io::Result<ControlReply> {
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

/// Where a session's socket is. It depends on no variable, since a client starts its taps with
/// an environment of its own.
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
