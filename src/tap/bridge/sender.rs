//! Sends one HTTP request through the proxy. It is sent again only after a refusal of its token, which comes before
//! dispatch, or after a redirect of a request that changes nothing.

use std::cell::RefCell;
use std::rc::Rc;

use bytes::Bytes;
use hyper::header::{HeaderMap, LOCATION, WWW_AUTHENTICATE};
use hyper::{Method, Response, StatusCode};
use url::Url;

use super::failure::{ErrorResponse, Failure};
use super::login::{BrowserLogin, LoginState};
use super::open_request::{Author, OpenRequest};
use crate::net::http::Request;
use crate::net::server::Body;
use crate::protocol::mcp;
use crate::runtime::Credentials;
use crate::tap::http::{InProcessProxy, TapResponse};

const MAX_REDIRECTS: usize = 3;

/// What a request does if only a login in the browser would let it through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnLogin {
    Fail,
    /// The request fails, and the browser opens for the next one.
    Open,
    Wait,
}

impl OnLogin {
    /// Only the requests with which a client starts wait. A write could run long after its client had given up.
    pub fn of(request: &OpenRequest) -> OnLogin {
        match (request.author, &*request.message.method) {
            _ if !request.message.is_request() => OnLogin::Fail,
            (Author::Client, mcp::INITIALIZE | mcp::DISCOVER | mcp::LIST_TOOLS) => OnLogin::Wait,
            _ => OnLogin::Open,
        }
    }
}

pub struct Outgoing<'a> {
    pub method: Method,
    /// Where an HTTP+SSE stream said to post. Any other request goes to the server's URL.
    pub endpoint: Option<&'a Url>,
    pub headers: HeaderMap,
    /// The message in the body, if there is one.
    pub request: Option<&'a OpenRequest>,
    pub on_login: OnLogin,
}

pub struct Sender {
    proxy: Rc<InProcessProxy>,
    /// The server's URL, or where that has redirected to.
    url: RefCell<Url>,
    /// The headers from the command line and the config.
    headers: HeaderMap,
    /// Absent if the tap cannot record, and so could not keep a login either.
    credentials: Option<Rc<Credentials>>,
    login: BrowserLogin,
}

impl Sender {
    pub fn new(
        proxy: Rc<InProcessProxy>,
        url: Url,
        headers: HeaderMap,
        credentials: Option<Rc<Credentials>>,
        login: BrowserLogin,
    ) -> Sender {
        Sender { proxy, url: RefCell::new(url), headers, credentials, login }
    }

    /// Resolves a URL that the server gave. Credentials go only to the origin that the user named.
    pub fn resolve(&self, reference: &str) -> Option<Url> {
        let url = self.url.borrow();
        url.join(reference).ok().filter(|target| target.origin() == url.origin())
    }

    /// Any status but a success is a failure.
    pub async fn send(&self, outgoing: Outgoing<'_>) -> Result<Response<Body>, Failure> {
        let response = self.final_response(outgoing).await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(Failure::Status(ErrorResponse::read(response, &self.proxy).await))
        }
    }

    async fn final_response(&self, outgoing: Outgoing<'_>) -> Result<Response<Body>, Failure> {
        let mut renewals = 0..Credentials::MAX_RENEWALS;
        let mut redirects = 0..MAX_REDIRECTS;
        let mark_not_run = || {
            if let Some(request) = outgoing.request {
                request.is_submitted.set(false);
            }
        };
        loop {
            let response = self.send_once(&outgoing).await?;
            let status = response.status();
            match response.extensions().get::<TapResponse>() {
                Some(TapResponse::Injected) => return Ok(response),
                Some(TapResponse::Unreachable(reason)) => {
                    mark_not_run();
                    return Err(Failure::Unreachable(reason.clone()));
                }
                Some(TapResponse::InDoubt) => _ = outgoing.request.inspect(|request| request.is_in_doubt.set(true)),
                Some(TapResponse::NotRun) | None => {}
            }
            if is_token_refused(&response) {
                mark_not_run();
                drop(response);
                let renewed = match renewals.next() {
                    Some(_) => self.renew(outgoing.on_login).await,
                    None => Err("it refused a new token too".into()),
                };
                renewed.map_err(|advice| Failure::Unauthorized { status, advice })?;
            } else if let Some(target) = self.redirect(&outgoing, &response) {
                self.url.replace(target);
                // A redirect does not prove that its request did not run, so only later writes go to its target.
                let may_follow = outgoing.request.is_none_or(|request| request.message.is_repeatable());
                if !may_follow || redirects.next().is_none() {
                    return Ok(response);
                }
            } else {
                if status.is_success() {
                    self.login.note_accepted();
                }
                return Ok(response);
            }
        }
    }

    /// Sends a last request with the token as it is. A refresh that the tap's exit cut short would lose the login.
    pub async fn send_last(&self, method: Method, headers: HeaderMap) {
        _ = self.submit(method, None, headers, Bytes::new()).await;
    }

    async fn send_once(&self, outgoing: &Outgoing<'_>) -> Result<Response<Body>, Failure> {
        if let Some(credentials) = &self.credentials {
            credentials.prepare().await.map_err(|cause| Failure::NoCredentials(cause.text.into()))?;
            // A guard may hold a write and keep its 401 from the bridge, which would then never ask for a login.
            if outgoing.on_login == OnLogin::Open && credentials.has_lapsed() {
                self.renew(outgoing.on_login).await.map_err(Failure::NoCredentials)?;
            }
        }
        let mut body = Bytes::new();
        if let Some(request) = outgoing.request {
            if request.is_abandoned.get() {
                return Err(Failure::Abandoned);
            }
            request.is_submitted.set(true);
            request.is_recorded.set(true);
            body = request.message.body.clone();
        }
        self.submit(outgoing.method.clone(), outgoing.endpoint, outgoing.headers.clone(), body).await
    }

    async fn submit(
        &self,
        method: Method,
        endpoint: Option<&Url>,
        own_headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Body>, Failure> {
        let url = endpoint.cloned().unwrap_or_else(|| self.url.borrow().clone());
        let mut headers = self.headers.clone();
        headers.extend(own_headers);
        self.proxy.send(Request { method, url, headers, body }).await.map_err(|_| Failure::NoAnswer)
    }

    /// Where a response says that the server's URL has moved to, within its origin.
    fn redirect(&self, outgoing: &Outgoing<'_>, response: &Response<Body>) -> Option<Url> {
        let has_moved = matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT)
            && outgoing.endpoint.is_none();
        self.resolve(response.headers().get(LOCATION).filter(|_| has_moved)?.to_str().ok()?)
    }

    /// Gets other credentials than the refused ones, or says what the user can do.
    async fn renew(&self, on_login: OnLogin) -> Result<(), String> {
        let Some(credentials) = self.credentials.as_ref().filter(|credentials| !credentials.is_fixed()) else {
            return Err("the tap has only the credentials in its URL and headers; check those".into());
        };
        let Err(cause) = credentials.renew().await else { return Ok(()) };
        let advice = &cause.text;
        let needed = credentials.needed_login().filter(|_| on_login != OnLogin::Fail);
        if !needed.is_some_and(|needed| self.login.start(needed)) {
            return Err(advice.to_string());
        }
        match if on_login == OnLogin::Wait { self.login.ended().await } else { self.login.opened().await } {
            LoginState::Done => Ok(()),
            LoginState::Failed(why) => Err(format!("{advice}. A login in the browser failed: {why}")),
            LoginState::PageOpen => Err(format!("{advice}, or finish the login that is open in the browser")),
            LoginState::Idle | LoginState::Starting => Err(advice.to_string()),
        }
    }
}

fn is_token_refused(response: &Response<Body>) -> bool {
    let mut challenges = response.headers().get_all(WWW_AUTHENTICATE).iter().flat_map(|value| value.to_str());
    match response.status() {
        StatusCode::UNAUTHORIZED => true,
        StatusCode::FORBIDDEN => challenges.any(|challenge| challenge.contains("insufficient_scope")),
        _ => false,
    }
}
