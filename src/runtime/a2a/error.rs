//! Why a card cannot be used, a message cannot be sent, or a search is no evidence.

use crate::engine::{CallId, Cause};
use crate::protocol::a2a::proto::EncodeError;
use crate::protocol::a2a::search::InconclusiveList;
use crate::protocol::a2a::{CardError, MalformedResponse, NoUsableInterface};
use crate::protocol::acp::manifest::AgentChoiceError;
use crate::session;
use crate::util::json::ParseError;

/// Why a peer's card cannot be used. URLs are given without their credentials.
#[derive(Debug, thiserror::Error)]
pub enum CardRefusal {
    #[error("{}", .0.text)]
    NotFetched(Box<Cause>),
    #[error(transparent)]
    Malformed(#[from] CardError),
    #[error("in the signed part of its card, {0}")]
    MalformedSignedPart(CardError),
    #[error("the peer requires a signed card, and this one is {status}")]
    NotSigned { status: String },
    #[error(transparent)]
    NoInterface(#[from] NoUsableInterface),
    #[error(
        "its card sends requests to {interface}, and your credentials are not for that origin; \
         if you trust it, set `url` to it and `card` to {card}"
    )]
    UntrustedOrigin { interface: String, card: String },
    #[error("gRPC has no query for the parameters of `url`, or for the `api_key`; use `headers`")]
    QueryOverGrpc,
    #[error("its card wants the key in `{0}`, which cannot name a header")]
    InvalidKeyHeader(String),
    #[error("the config has an `api_key`, and its card asks for none; for a token, use `headers`")]
    KeyNotWanted,
}

/// Why a message cannot be sent to a peer.
#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("only an ACP server has agents to choose from; if this is one, set `protocol = \"acp\"`")]
    NotAcp,
    #[error("in ACP, a context is the id of a session, which has to be a UUID")]
    ContextNotUuid,
    #[error(transparent)]
    Agent(#[from] AgentChoiceError),
    #[error("gRPC cannot carry this message: {0}; change it, or set the peer's `binding` to another")]
    Grpc(EncodeError),
}

/// Why a search among a peer's tasks gives no count.
#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("its message has no messageId")]
    NoKey,
    #[error("the agent speaks 0.3, which has no way to list tasks")]
    NoListMethod,
    #[error("listing its tasks failed: {}", .0.text)]
    ListFailed(Box<Cause>),
    #[error("{}", .0.text)]
    HistoryFailed(Box<Cause>),
    #[error("the agent's answer {0}")]
    MalformedHistory(MalformedResponse),
    #[error("a page of its tasks cannot be read: {0}")]
    PageTooLarge(ParseError),
    #[error("its list of tasks did not end within {0} pages")]
    TooManyPages(usize),
    #[error("{0}")]
    Inconclusive(InconclusiveList),
    #[error("it was sent under several messageIds, and not all are known here")]
    UnknownKeys,
    #[error("the agent no longer lists the tasks that it started")]
    TasksForgotten,
    #[error("the agent answered call {0} with a bare message, so it can act and list no task")]
    BareReply(CallId),
    #[error("other sessions could not be searched for bare messages: {0}")]
    OtherSessions(session::Error),
}
