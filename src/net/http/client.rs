//! Sends a request to one origin. No redirect is followed, and only a [`Reuse::Repeatable`] request can leave twice.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use reqwest::Body;
use reqwest::header::CONTENT_LENGTH;
use url::Url;

use super::origin::{AddressFilter, Origin, Versions};
use super::pool::{Lease, Pool};
use super::{Failure, Request, ResponseReader, Reuse};
use crate::config::Network;
use crate::net::SendGate;
use crate::net::error::{AnyError, Error, causes, root_cause};

const CLOSED_FIRST: &str = "the server closed the connection before it processed the request";
const WITHDRAWN: &str = "the request was withdrawn";

/// Clones share their connections.
#[derive(Clone)]
pub struct Client {
    pool: Arc<Pool>,
    http2: Arc<OnceLock<Arc<Pool>>>,
    reuse: Reuse,
}

impl Client {
    /// A client for the origin of `url`. It treats every request as a write.
    pub fn new(url: &Url, network: &Network) -> Result<Client, Error> {
        Client::build(url, network, None)
    }

    /// Like `new`, but the host's name may resolve only to addresses that `allows` accepts.
    pub fn restricted(
        url: &Url,
        network: &Network,
        allows: impl Fn(IpAddr) -> bool + Send + Sync + 'static,
    ) -> Result<Client, Error> {
        Client::build(url, network, Some(Arc::new(allows)))
    }

    fn build(url: &Url, network: &Network, filter: Option<AddressFilter>) -> Result<Client, Error> {
        let origin = Origin::new(url, network, filter, Versions::Negotiated)?;
        Ok(Client { pool: Pool::new(origin)?, http2: Arc::default(), reuse: Reuse::Exclusive })
    }

    /// The same client for gRPC, which begins in HTTP/2 even where there is no TLS to agree on that.
    pub fn over_http2(self, url: &Url) -> Result<Client, Error> {
        let pool = match self.http2.get() {
            Some(pool) => pool.clone(),
            None => {
                let pool = Pool::new(self.pool.origin.with(url, Versions::Http2Only)?)?;
                self.http2.get_or_init(|| pool).clone()
            }
        };
        Ok(Client { pool, ..self })
    }

    pub fn with_reuse(self, reuse: Reuse) -> Client {
        Client { reuse, ..self }
    }

    pub fn network(&self) -> &Network {
        &self.pool.origin.network
    }

    /// Sends a request, and waits for the head of its response.
    pub async fn send(&self, request: Request, gate: &SendGate) -> Result<ResponseReader, Failure> {
        self.try_send(request, gate).await.map_err(|error| {
            let reason = root_cause(&*error);
            let refusal = causes(&*error).filter_map(|cause| cause.downcast_ref()).find(|error| is_refusal(error));
            if gate.seal() {
                Failure::Unsent(reason)
            } else if let Some(refusal) = refusal {
                Failure::Refused(if refusal.is_go_away() { CLOSED_FIRST.into() } else { reason })
            } else {
                Failure::Broken(reason)
            }
        })
    }

    async fn try_send(&self, request: Request, gate: &SendGate) -> Result<ResponseReader, AnyError> {
        let origin = &self.pool.origin;
        let pool = if origin.has(&request.url) {
            self.pool.clone()
        } else {
            Pool::new(origin.with(&request.url, origin.versions)?)?
        };
        let mut lease = pool.checkout(self.reuse).await?;
        // With no body to hold back, the head is the whole request.
        if request.body.is_empty() && !gate.release() {
            return Err(WITHDRAWN.into());
        }
        let error = match send_once(&request, &mut lease, gate).await {
            Ok(response) => return Ok(ResponseReader::new(response, lease)),
            Err(error) if error.is_connect() && request.body.is_empty() => {
                gate.revoke();
                return Err(error.into());
            }
            Err(error) => error,
        };
        let has_left = gate.is_released();
        if has_left {
            lease.report_broken();
        }
        // If the connection was opened for this request, another would fare no better.
        if error.is_connect() || !lease.may_have_been_idle() || (has_left && self.reuse != Reuse::Repeatable) {
            return Err(error.into());
        }
        lease = pool.checkout_new()?;
        let response = send_once(&request, &mut lease, gate).await?;
        Ok(ResponseReader::new(response, lease))
    }
}

async fn send_once(request: &Request, lease: &mut Lease, gate: &SendGate) -> reqwest::Result<reqwest::Response> {
    let Request { method, url, headers, body } = request.clone();
    let mut builder = lease.client.request(method, url).headers(headers);
    if !body.is_empty() {
        // A stream is polled only when the connection is ready for it, and cannot be replayed.
        let (len, gate) = (body.len(), gate.clone());
        let gated = async move { gate.release().then_some(body).ok_or(WITHDRAWN) };
        builder = builder.header(CONTENT_LENGTH, len).body(Body::wrap_stream(futures_util::stream::once(gated)));
    }
    lease.wait_for(builder.send()).await.map_err(reqwest::Error::without_url)
}

fn is_refusal(error: &h2::Error) -> bool {
    // h2 fails a stream with the peer's GOAWAY only if the stream is above the last one processed.
    let is_past_goaway = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
    error.is_remote() && (is_past_goaway || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}
