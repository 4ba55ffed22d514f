//! Sends a request to one origin. No redirect is followed, and only a [`Reuse::Repeatable`] request can leave twice.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use url::Url;

use super::connector::{AddressFilter, Connector, Versions};
use super::pool::Pool;
use super::{Failure, Request, ResponseReader, Reuse};
use crate::config::Network;
use crate::net::SendGate;
use crate::net::error::{AnyError, Error, causes, root_cause};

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
        let connector = Connector::new(url, network, filter, Versions::Negotiated)?;
        Ok(Client { pool: Pool::new(connector), http2: Arc::default(), reuse: Reuse::Exclusive })
    }

    /// The same client for gRPC, which begins in HTTP/2 even where there is no TLS to agree on that.
    pub fn over_http2(self, url: &Url) -> Result<Client, Error> {
        let pool = match self.http2.get() {
            Some(pool) => pool.clone(),
            None => {
                let connector = self.pool.connector().with(url, Versions::Http2Only)?;
                self.http2.get_or_init(|| Pool::new(connector)).clone()
            }
        };
        Ok(Client { pool, ..self })
    }

    pub fn with_reuse(self, reuse: Reuse) -> Client {
        Client { reuse, ..self }
    }

    pub fn network(&self) -> &Network {
        self.pool.connector().network()
    }

    /// Sends a request, and waits for the head of its response.
    pub async fn send(&self, request: Request, gate: &SendGate) -> Result<ResponseReader, Failure> {
        self.try_send(request, gate).await.map_err(|error| {
            let reason = root_cause(&*error);
            if gate.seal() {
                Failure::Unsent(reason)
            } else if causes(&*error).filter_map(|cause| cause.downcast_ref()).any(is_refusal) {
                Failure::Refused(reason)
            } else {
                Failure::Broken(reason)
            }
        })
    }

    async fn try_send(&self, request: Request, gate: &SendGate) -> Result<ResponseReader, AnyError> {
        let connector = self.pool.connector();
        let pool = if connector.serves(&request.url) {
            self.pool.clone()
        } else {
            Pool::new(connector.with(&request.url, connector.versions())?)
        };
        let mut lease = pool.checkout(self.reuse).await?;
        loop {
            let message = pool.connector().message(&request, lease.version(), gate)?;
            let failed = match lease.send(message).await {
                Ok(response) => return Ok(ResponseReader::new(response, lease)),
                Err(failed) => failed,
            };
            // The connection was opened for this request, so another would fare no better.
            if !lease.was_idle() {
                return Err(failed.into_error().into());
            }
            let has_left = failed.message().is_none();
            if has_left {
                lease.report_broken();
            }
            if has_left && self.reuse != Reuse::Repeatable {
                return Err(failed.into_error().into());
            }
            lease = pool.connect(self.reuse).await?;
        }
    }
}

fn is_refusal(error: &h2::Error) -> bool {
    // h2 fails a stream with the peer's GOAWAY only if the stream is above the last one processed.
    let is_past_goaway = error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR);
    error.is_remote() && (is_past_goaway || error.reason() == Some(h2::Reason::REFUSED_STREAM))
}
