//! Posts one message, and gives the client whatever comes back until the message has its answers.

use std::rc::Rc;
use std::time::Duration;

use hyper::Method;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::client::StdioClient;
use super::failure::Failure;
use super::open_request::OpenRequest;
use super::response::{MessageReader, ResumePoint};
use super::sender::{OnLogin, Outgoing, Sender};
use super::session::McpSession;
use crate::protocol::jsonrpc::Message;
use crate::protocol::mcp::{self, SESSION_HEADER};
use crate::tap::reply;

/// How often in a row a stream is resumed without yielding a new event.
const MAX_RESUMES: u32 = 3;
const RESUME_PAUSE: Duration = Duration::from_millis(200);
/// How long a stream that has had its answers may be silent before it is closed. Some servers never end one.
const TRAILING_SILENCE: Duration = Duration::from_secs(1);

pub struct Exchanger {
    pub sender: Sender,
    pub client: Rc<StdioClient>,
}

impl Exchanger {
    /// Succeeds once the message has been accepted and answered. Only the legacy protocol has a `session`.
    pub async fn post(
        &self,
        request: &Rc<OpenRequest>,
        session: Option<&McpSession>,
        mut headers: HeaderMap,
    ) -> Result<(), Failure> {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.extend(session.map(McpSession::headers).unwrap_or_default());
        let endpoint = session.and_then(|session| session.endpoint.as_ref());
        let on_login = OnLogin::of(request);
        let outgoing = Outgoing { method: Method::POST, endpoint, headers, request: Some(request), on_login };
        let response = self.sender.send(outgoing).await?;
        if let Some(session) = session.filter(|_| request.message.method == mcp::INITIALIZE) {
            session.id.replace(response.headers().get(SESSION_HEADER).cloned());
        }
        let resume_point = self.read(MessageReader::new(response, ResumePoint::default()), request).await?;
        match session {
            _ if request.is_answered() => {}
            Some(session) if session.endpoint.is_some() => {
                let mut has_ended = session.has_stream_ended.subscribe();
                tokio::select! {
                    () = request.answered() => {}
                    _ = has_ended.wait_for(|has_ended| *has_ended) => {}
                }
            }
            Some(session) => self.resume(request, session, resume_point).await?,
            None => {}
        }
        if request.is_answered() { Ok(()) } else { Err(Failure::NoAnswer) }
    }

    /// Opens a stream with a GET, which cannot run anything.
    pub async fn get(
        &self,
        session: &McpSession,
        from: &ResumePoint,
        on_login: OnLogin,
    ) -> Result<MessageReader, Failure> {
        let mut headers = session.headers();
        headers.insert(ACCEPT, HeaderValue::from_static("text/event-stream"));
        if let Some(last_id) = &from.last_id {
            headers.insert("last-event-id", last_id.clone());
        }
        let outgoing = Outgoing { method: Method::GET, endpoint: None, headers, request: None, on_login };
        let response = self.sender.send(outgoing).await?;
        Ok(MessageReader::new(response, from.clone()))
    }

    /// Reads a response until it ends or the request has its answers. Returns how far it got.
    async fn read(&self, mut reader: MessageReader, request: &Rc<OpenRequest>) -> Result<ResumePoint, Failure> {
        while !request.is_answered() {
            let text = tokio::select! {
                biased;
                text = reader.next() => text,
                () = request.answered() => None,
            };
            let Some(text) = text else { break };
            self.client.deliver(&with_own_id(&text, request).unwrap_or(text), Some(request)).await;
        }
        if reader.is_over_limit {
            return Err(Failure::AnswerTooLarge);
        }
        reader.release();
        let resume_point = reader.resume_point.clone();
        let client = self.client.clone();
        spawn_local(async move {
            while let Ok(Some(text)) = timeout(TRAILING_SILENCE, reader.next()).await {
                client.deliver(&text, None).await;
            }
        });
        Ok(resume_point)
    }

    /// Asks for the rest of a stream that ended before its answer, if its events had ids.
    async fn resume(
        &self,
        request: &Rc<OpenRequest>,
        session: &McpSession,
        mut point: ResumePoint,
    ) -> Result<(), Failure> {
        let mut resumes = 0;
        while point.last_id.is_some() && resumes < MAX_RESUMES && !request.is_answered() {
            sleep(point.retry.unwrap_or(RESUME_PAUSE) * (1 << resumes)).await;
            if request.is_abandoned.get() {
                break;
            }
            let reached = match self.get(session, &point, OnLogin::Fail).await {
                Ok(reader) => self.read(reader, request).await?,
                Err(Failure::Unreachable(_) | Failure::NoAnswer) => point.clone(),
                // A refusal of this GET says nothing about the request.
                Err(_) => break,
            };
            resumes = if reached.last_id == point.last_id { resumes + 1 } else { 0 };
            point = reached;
        }
        Ok(())
    }
}

/// An error with a null id, under the id of the only request that it can be for. On stdio nothing else ties the two.
fn with_own_id(text: &str, request: &OpenRequest) -> Option<String> {
    let [id] = &request.message.ids[..] else { return None };
    let [message] = &Message::parse(text)[..] else { return None };
    let error = message.error.filter(|_| message.id.is_some_and(|given| given.get() == "null"))?;
    Some(reply::envelope(id, "error", error.get()))
}
