//! A login in the user's browser. It ends when the browser is redirected to us, or the user pastes its last URL.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use tokio::net::TcpListener;
use tokio::sync::watch;
use url::{Host, Url};

use super::Error;
use crate::net::server;
use crate::util::text::{duration, excerpt};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);

/// Why an address that the browser or the user gave does not end a login.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum InvalidCallback {
    #[error("That is not the whole address. Copy it from the browser's address bar.")]
    Incomplete,
    #[error("That address does not belong to the login that indoubt is waiting for.")]
    OtherLogin,
    #[error("That address has no `code`. It should be where the browser ends up.")]
    NoCode,
}

/// The loopback listener that the browser is redirected to.
pub(super) struct CallbackListener {
    listener: TcpListener,
    pub url: Url,
}

#[derive(Clone)]
pub(super) struct Callback {
    pub code: String,
    pub state: String,
    pub issuer: Option<String>,
}

pub struct PendingLogin {
    pub peer: String,
    /// An http(s) URL.
    pub page: Url,
    result: watch::Sender<Option<Result<Callback, Error>>>,
}

/// Ends a login that nobody waits for any more.
struct CancelOnDrop(Rc<PendingLogin>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl CallbackListener {
    /// Listens at the configured loopback URL, or else on any free port.
    pub async fn open(configured: Option<&Url>) -> Result<CallbackListener, Error> {
        let host = match configured.and_then(Url::host) {
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => address.into(),
            _ => Ipv4Addr::LOCALHOST.into(),
        };
        let port = configured.and_then(Url::port_or_known_default).unwrap_or(0);
        let bound = server::bind(SocketAddr::new(host, port)).await;
        let (listener, bound) = bound.map_err(|why| Error(format!("{why}; see the peer's `oauth.redirect_uri`")))?;
        let url = configured.cloned().map_or_else(|| Url::parse(&format!("http://{bound}/callback")), Ok);
        let mut url = url.map_err(|error| Error(error.to_string()))?;
        _ = url.set_port(Some(bound.port()));
        Ok(CallbackListener { listener, url })
    }

    /// Has the page shown to the user, and waits for the redirect.
    pub async fn wait(self, peer: &str, page: Url, show: impl FnOnce(Rc<PendingLogin>)) -> Result<Callback, Error> {
        let guard = CancelOnDrop(Rc::new(PendingLogin { peer: peer.into(), page, result: watch::Sender::default() }));
        show(guard.0.clone());
        let login = guard.0.clone();
        let serving = server::accept(self.listener, guard.0.finished(), move |request| {
            let (status, text) = match login.handle_callback(request.uri().query().unwrap_or_default()) {
                Ok(()) => (StatusCode::OK, "You can close this tab, and go back to indoubt.".to_owned()),
                Err(problem) => (StatusCode::BAD_REQUEST, problem.to_string()),
            };
            let mut response = server::json_response(status, text);
            response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
            std::future::ready(Ok::<_, Infallible>(response))
        });
        _ = tokio::time::timeout(LOGIN_TIMEOUT, serving).await;
        let result = guard.0.result.borrow().clone();
        result.unwrap_or_else(|| Err(Error(format!("nobody logged in within {}", duration(LOGIN_TIMEOUT)))))
    }
}

impl PendingLogin {
    /// Takes the URL that the browser ended at. After an error, the login goes on.
    pub fn paste(&self, text: &str) -> Result<(), InvalidCallback> {
        let query = text.trim().trim_matches(['"', '\'']).split_once('?').map(|(_, query)| query);
        let query = query.ok_or(InvalidCallback::Incomplete)?;
        self.handle_callback(query.split('#').next().unwrap_or_default())
    }

    pub fn cancel(&self) {
        self.end(Err(Error("the login was cancelled".into())));
    }

    /// Waits until the login has ended, whatever the reason.
    pub async fn finished(&self) {
        _ = self.result.subscribe().wait_for(Option::is_some).await;
    }

    /// Any page or program can call the listener, so only this login's `state` is accepted.
    fn handle_callback(&self, query: &str) -> Result<(), InvalidCallback> {
        let state = parameter(query, "state").filter(|state| Some(state) == self.state().as_ref());
        let state = state.ok_or(InvalidCallback::OtherLogin)?;
        self.end(match (parameter(query, "error"), parameter(query, "code")) {
            (Some(error), _) => {
                let detail = parameter(query, "error_description").map(|text| format!(" ({})", excerpt(&text)));
                Err(Error(format!("the login was turned down: {}{}", excerpt(&error), detail.unwrap_or_default())))
            }
            (None, Some(code)) => Ok(Callback { code, state, issuer: parameter(query, "iss") }),
            (None, None) => return Err(InvalidCallback::NoCode),
        });
        Ok(())
    }

    fn state(&self) -> Option<String> {
        parameter(self.page.query()?, "state")
    }

    fn end(&self, result: Result<Callback, Error>) {
        self.result.send_modify(|known| _ = known.get_or_insert(result));
    }
}

fn parameter(query: &str, name: &str) -> Option<String> {
    let pairs = url::form_urlencoded::parse(query.as_bytes());
    pairs.filter(|(key, _)| key == name).last().map(|(_, value)| value.into_owned())
}
