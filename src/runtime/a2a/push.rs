//! Receives a peer's push notifications, and records those that are authenticated.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::convert::Infallible;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use hyper::header::{AUTHORIZATION, HeaderMap};
use hyper::{Method, Request, Response, StatusCode};
use subtle::ConstantTimeEq;
use tokio::task::{JoinHandle, spawn_local};
use url::Url;

use super::verify_card::{self, KeyError};
use crate::config::{Network, Push, Secrets};
use crate::engine::{CallId, Digest, TaskId};
use crate::journal::{Event, Frame, LinkId, Note};
use crate::net::server::{self, BindError, Body, json_response};
use crate::protocol::a2a::{MalformedResponse, ParsedResponse, Webhook};
use crate::runtime::recording::recorder::Recorder;
use crate::util::jose::{Keys, TokenError};

/// A notification only has to say that the task has changed. A larger task is fetched by polling.
const MAX_PUSH_BYTES: usize = 8 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How many refusals one receiver records, so that a stranger cannot fill the disk.
const MAX_REFUSALS: usize = 1_000;
const KEY_LIFETIME: Duration = Duration::from_secs(3_600);
/// How soon the keys are fetched again for a token that they do not verify.
const KEY_REFETCH_DELAY: Duration = Duration::from_secs(30);
const TOKEN_HEADER: &str = "x-a2a-notification-token";

/// The webhook of one attempt.
struct Registration {
    call: CallId,
    attempt: usize,
    secret: String,
    /// The task of the first notification. The secret is valid for no other task.
    task: RefCell<Option<TaskId>>,
}

pub struct PushReceiver {
    recorder: Rc<Recorder>,
    peer: Digest,
    link: LinkId,
    options: Push,
    network: Network,
    base: Url,
    registrations: RefCell<HashMap<String, Rc<Registration>>>,
    keys: RefCell<Option<(Instant, Keys)>>,
    refusals: Cell<usize>,
    listening: JoinHandle<()>,
}

/// Why no push notifications are asked for.
#[derive(Debug, thiserror::Error)]
pub enum PushUnavailable {
    #[error("its card offers none")]
    NotOffered,
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Url(#[from] url::ParseError),
}

/// Why a notification is not recorded.
#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it is for no send of this session")]
    UnknownSend,
    #[error("it does not have its task's secret")]
    WrongSecret,
    #[error("its token cannot be checked: {0}")]
    NoKeys(KeyError),
    #[error("its token {0}")]
    InvalidToken(TokenError),
    #[error("it is over the limit of 8 MiB, or broke off")]
    TooLarge,
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("it {0}")]
    Malformed(MalformedResponse),
    #[error("it is about another task than its secret is for")]
    OtherTask,
    #[error("it could not be recorded")]
    NotRecorded,
}

impl Refusal {
    fn status(&self) -> StatusCode {
        match self {
            Refusal::UnknownSend => StatusCode::NOT_FOUND,
            Refusal::WrongSecret | Refusal::NoKeys(_) | Refusal::InvalidToken(_) => StatusCode::UNAUTHORIZED,
            Refusal::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Refusal::NotUtf8 | Refusal::Malformed(_) => StatusCode::BAD_REQUEST,
            Refusal::OtherTask => StatusCode::FORBIDDEN,
            Refusal::NotRecorded => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl Drop for PushReceiver {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl PushReceiver {
    pub(super) fn open(
        recorder: &Rc<Recorder>,
        (peer, link): (Digest, LinkId),
        options: &Push,
        network: &Network,
    ) -> Result<Rc<PushReceiver>, PushUnavailable> {
        let bind = || {
            let listener = std::net::TcpListener::bind(options.listen)?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, tokio::net::TcpListener::from_std(listener)?))
        };
        let (bound, listener) = bind().map_err(|cause| BindError { address: options.listen, cause })?;
        let base = options.url.clone().map_or_else(|| Url::parse(&format!("http://{bound}")), Ok)?;
        Ok(Rc::new_cyclic(|receiver: &Weak<PushReceiver>| {
            let receiver = receiver.clone();
            let respond = move |request| PushReceiver::respond(receiver.clone(), request);
            let listening = spawn_local(server::accept(listener, std::future::pending(), respond));
            let recorder = recorder.clone();
            let options = options.clone();
            let network = network.clone();
            PushReceiver {
                recorder,
                peer,
                link,
                options,
                network,
                base,
                registrations: RefCell::default(),
                keys: RefCell::default(),
                refusals: Cell::new(0),
                listening,
            }
        }))
    }

    pub(super) fn register(&self, call: CallId, attempt: usize) -> Webhook {
        let secret = [uuid::Uuid::new_v4(), uuid::Uuid::new_v4()].map(|id| id.simple().to_string()).concat();
        let mut secrets = Secrets::default();
        secrets.add("push_token", &secret);
        self.recorder.add_secrets(&secrets);
        let name = format!("{call}-{attempt}");
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().push(&name);
        }
        self.registrations
            .borrow_mut()
            .insert(name, Rc::new(Registration { call, attempt, secret: secret.clone(), task: RefCell::default() }));
        Webhook { url, secret, is_bearer: self.options.jwt.is_none() }
    }

    async fn respond(receiver: Weak<PushReceiver>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let Some(receiver) = receiver.upgrade() else { return Ok(json_response(StatusCode::GONE, String::new())) };
        let name = request.uri().path().rsplit('/').next().unwrap_or_default();
        let registration = receiver.registrations.borrow().get(name).cloned();
        let taken = match &registration {
            None => Err(Refusal::UnknownSend),
            // Some peers try a URL out before they accept it.
            Some(_) if matches!(*request.method(), Method::GET | Method::HEAD) => Ok(()),
            Some(registration) => receiver.accept(registration, request).await,
        };
        let status = taken
            .map_or_else(|refusal| receiver.refuse(registration.map(|known| known.call), refusal), |()| StatusCode::OK);
        Ok(json_response(status, String::new()))
    }

    /// Nothing of a body is read before its sender is known.
    async fn accept(&self, registration: &Registration, request: Request<Incoming>) -> Result<(), Refusal> {
        self.authenticate(registration, request.headers()).await?;
        if request.body().size_hint().lower() > MAX_PUSH_BYTES as u64 {
            return Err(Refusal::TooLarge);
        }
        let body =
            tokio::time::timeout(BODY_TIMEOUT, Limited::new(request.into_body(), MAX_PUSH_BYTES).collect()).await;
        let body = body.ok().and_then(Result::ok).ok_or(Refusal::TooLarge)?.to_bytes();

        let text = str::from_utf8(body.trim_ascii()).map_err(|_| Refusal::NotUtf8)?;
        let response = ParsedResponse::parse(text).map_err(Refusal::Malformed)?;
        let task = response.task.ok_or(Refusal::Malformed(MalformedResponse::NoTask))?;
        let named = self.recorder.session().call(registration.call).and_then(|call| {
            call.tasks().iter().find(|task| task.attempt == Some(registration.attempt)).map(|task| task.id.clone())
        });
        if *registration.task.borrow_mut().get_or_insert(named.unwrap_or_else(|| task.clone())) != task {
            return Err(Refusal::OtherTask);
        }
        let recorded = self.recorder.record_frame(self.link, body.trim_ascii(), |frame| {
            Event::Push(Frame { call: Some(registration.call), ..frame })
        });
        recorded.map(drop).map_err(|_| Refusal::NotRecorded)
    }

    async fn authenticate(&self, registration: &Registration, headers: &HeaderMap) -> Result<(), Refusal> {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        let bearer = header(AUTHORIZATION.as_str()).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let is_secret = |given: &str| bool::from(given.as_bytes().ct_eq(registration.secret.as_bytes()));
        if ![header(TOKEN_HEADER), bearer].into_iter().flatten().any(is_secret) {
            return Err(Refusal::WrongSecret);
        }
        let Some(jwt) = &self.options.jwt else { return Ok(()) };
        let check = |keys: &Keys| keys.check_token(bearer.unwrap_or_default(), &jwt.issuer, &jwt.audience);
        let known = self.keys.borrow().as_ref().map(|(at, keys)| (at.elapsed(), check(keys)));
        let checked = match known {
            Some((age, checked)) if age < if checked.is_ok() { KEY_LIFETIME } else { KEY_REFETCH_DELAY } => checked,
            _ => {
                let (keys, problem) = verify_card::load_keys(&jwt.keys, &self.network).await;
                if let Some(problem) = problem
                    && keys.is_empty()
                {
                    return Err(Refusal::NoKeys(problem));
                }
                let checked = check(&keys);
                self.keys.replace(Some((Instant::now(), keys)));
                checked
            }
        };
        checked.map_err(Refusal::InvalidToken)
    }

    fn refuse(&self, call: Option<CallId>, refusal: Refusal) -> StatusCode {
        let status = refusal.status();
        if self.refusals.replace(self.refusals.get() + 1) < MAX_REFUSALS {
            let text = format!("a push notification was refused with HTTP {}: {refusal}", status.as_u16());
            _ = self.recorder.record(Event::Note(Note { peer: self.peer, call, text }));
        }
        status
    }
}
