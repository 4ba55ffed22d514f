//! One HTTP request, and its response as it arrives.
//!
//! | Type | Job |
//! | --- | --- |
//! | [`Client`] | Sends a request, and says what a failure proves. |
//! | [`pool::Pool`] | Chooses the reqwest client whose idle connections are safe for a request. |
//! | [`spares::Spares`] | Opens connections in advance, which those clients take in place of new ones. |
//! | [`origin::Origin`] | Sets up each client: its proxy, its TLS, and the addresses that it may reach. |
//! | [`ResponseReader`] | Cuts a response into the parts that are recorded. |

mod body;
mod client;
mod idle;
mod origin;
mod pool;
mod response;
mod spares;
mod tls;

use bytes::Bytes;
use hyper::{HeaderMap, Method};
use url::Url;

pub(super) use body::ResponseBody;
pub use client::Client;
pub use response::{ResponsePart, ResponseReader};

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// What is at stake if a request's connection breaks, which decides the connections that it may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// A handshake or a listing. It may follow another request, and is sent once more if that connection breaks.
    Repeatable,
    /// A read. It may follow another request on a connection, and is never sent again.
    Shared,
    /// A call that may be a write. It may follow another request only at once, before any idle timer can end.
    Burst,
    /// A write. In HTTP/1.1 it is the first request on its connection, because a server may close a connection after
    /// any response. In HTTP/2 a server that closes one says which requests it did not process.
    Exclusive,
}

/// Why a request got no response.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// No byte of the request's body left.
    #[error("{0}")]
    Unsent(String),
    /// HTTP/2 guarantees that the request was not processed.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Broken(String),
}
