//! The stream that a GET opens, on which a server of the legacy protocol speaks unasked.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::exchange::Exchanger;
use super::failure::Failure;
use super::response::ResumePoint;
use super::sender::OnLogin;
use super::session::McpSession;
use crate::net::sse;
use crate::protocol::mcp::SessionFate;

/// How long an HTTP+SSE stream may take to say where to post.
const ENDPOINT_TIMEOUT: Duration = Duration::from_secs(10);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);
const MAX_RECONNECT_PAUSE: Duration = Duration::from_secs(60);
/// A stream that lasted this long has worked, even if it had nothing to say.
const MIN_STREAM_LIFE: Duration = Duration::from_secs(2);

/// Opens the one stream of the HTTP+SSE transport, and returns the session that it stands for.
pub async fn open_sse(exchanger: &Exchanger, on_login: OnLogin) -> Result<Rc<McpSession>, Failure> {
    let mut reader = exchanger.get(&McpSession::default(), &ResumePoint::default(), on_login).await?;
    let first_with_data = async {
        loop {
            let event = reader.next_event().await?;
            if !sse::data(&event).is_empty() {
                return exchanger.sender.resolve(sse::endpoint(&event)?);
            }
        }
    };
    let endpoint = timeout(ENDPOINT_TIMEOUT, first_with_data).await.ok().flatten().ok_or(Failure::NoEndpoint)?;
    let session = Rc::new(McpSession { endpoint: Some(endpoint), ..McpSession::default() });
    let (client, streamed) = (exchanger.client.clone(), session.clone());
    spawn_local(async move {
        while let Some(text) = reader.next().await {
            client.deliver(&text, None).await;
        }
        streamed.has_stream_ended.send_replace(true);
    });
    Ok(session)
}

/// Keeps a session's stream open in Streamable HTTP. `opened` is dropped once the first GET has been answered.
///
/// Returns what the last response showed about the session.
pub async fn listen(exchanger: &Exchanger, session: &McpSession, opened: oneshot::Sender<()>) -> SessionFate {
    let mut opened = Some(opened);
    let mut point = ResumePoint::default();
    let mut has_streamed = false;
    let mut failures = 0;
    loop {
        let began = Instant::now();
        let response = exchanger.get(session, &point, OnLogin::Fail).await;
        opened.take();
        match response {
            Ok(mut reader) if reader.is_stream() => {
                has_streamed = true;
                while let Some(text) = reader.next().await {
                    exchanger.client.deliver(&text, None).await;
                    failures = 0;
                }
                point = reader.resume_point;
                if began.elapsed() > MIN_STREAM_LIFE {
                    failures = 0;
                }
            }
            Ok(_) => return SessionFate::Alive,
            // A server with no such stream may answer 404 in a session that is alive.
            Err(Failure::Status(_)) if !has_streamed => return SessionFate::Alive,
            Err(Failure::Status(response)) if response.status.is_client_error() => {
                // It may be only the event that the server has forgotten.
                if point.last_id.take().is_none() {
                    return if session.can_expire() { response.session_fate(None) } else { SessionFate::Alive };
                }
            }
            Err(_) => {}
        }
        let pause = point.retry.unwrap_or(RECONNECT_PAUSE).saturating_mul(2u32.saturating_pow(failures));
        sleep(pause.min(MAX_RECONNECT_PAUSE)).await;
        failures = failures.saturating_add(1);
    }
}
