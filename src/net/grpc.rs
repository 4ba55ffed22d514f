//! gRPC's framing and status, over an HTTP/2 exchange of our own. A gRPC library is not used, because it may retry.

use std::mem::take;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use prost::Message;
use reqwest::header::HeaderMap;

use super::error::Error;
use super::http::ResponseBody;
use super::{CUT_BYTES, MAX_FRAME_BYTES, Segment};

pub const CONTENT_TYPE: &str = "application/grpc";
pub const TIMEOUT_HEADER: &str = "grpc-timeout";
pub const STATUS_HEADER: &str = "grpc-status";
/// These two are encoded, so a credential that they repeat could not be masked in them.
pub const ENCODED_HEADERS: [&str; 2] = ["grpc-message", "grpc-status-details-bin"];
/// A flag for compression, and a length.
const PREFIX_BYTES: usize = 5;
const UNKNOWN: u32 = 2;
const NAMES: [&str; 17] = [
    "OK",
    "CANCELLED",
    "UNKNOWN",
    "INVALID_ARGUMENT",
    "DEADLINE_EXCEEDED",
    "NOT_FOUND",
    "ALREADY_EXISTS",
    "PERMISSION_DENIED",
    "RESOURCE_EXHAUSTED",
    "FAILED_PRECONDITION",
    "ABORTED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "INTERNAL",
    "UNAVAILABLE",
    "DATA_LOSS",
    "UNAUTHENTICATED",
];

pub fn name(code: u32) -> &'static str {
    NAMES.get(code as usize).unwrap_or(&NAMES[UNKNOWN as usize])
}

pub fn frame(message: &[u8]) -> Vec<u8> {
    [&[0], &u32::try_from(message.len()).unwrap_or(u32::MAX).to_be_bytes()[..], message].concat()
}

/// The message in a frame, or `None` if the frame is compressed. We offer no compression.
pub fn unframe(framed: &[u8]) -> Option<&[u8]> {
    let (&[is_compressed, ..], message) = framed.split_first_chunk::<PREFIX_BYTES>()?;
    if is_compressed == 0 { Some(message) } else { None }
}

/// A `grpc-timeout`, which has at most eight digits. The time is rounded up, so that our own budget ends first.
pub fn timeout(left: Duration) -> String {
    const MAX: u128 = 99_999_999;
    let spans = [(1_000, 'm'), (1_000_000, 'S'), (3_600_000_000, 'H')];
    let mut spans = spans.into_iter().map(|(micros, unit)| (left.as_micros().div_ceil(micros), unit));
    let (count, unit) = spans.find(|(count, _)| *count <= MAX).unwrap_or((MAX, 'H'));
    format!("{count}{unit}")
}

/// How a call ended, according to its server.
pub struct Status {
    pub code: u32,
    pub message: String,
    pub reasons: Vec<ErrorInfo>,
}

/// `google.rpc.ErrorInfo`.
#[derive(Message)]
pub struct ErrorInfo {
    #[prost(string, tag = "1")]
    pub reason: String,
    #[prost(string, tag = "2")]
    pub domain: String,
}

/// The part of `google.rpc.Status` that is needed.
#[derive(Message)]
struct Details {
    #[prost(message, repeated, tag = "3")]
    all: Vec<Detail>,
}

/// `google.protobuf.Any`.
#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

impl Status {
    fn of(headers: &HeaderMap) -> Option<Status> {
        let code = headers.get(STATUS_HEADER)?.to_str().ok().and_then(|code| code.parse().ok()).unwrap_or(UNKNOWN);
        let [message, details] =
            ENCODED_HEADERS.map(|name| headers.get(name).map_or(&[][..], |value| value.as_bytes()));
        let details = BASE64_STANDARD_NO_PAD.decode(details.split(|byte| *byte == b'=').next().unwrap_or_default());
        let details = Details::decode(&details.unwrap_or_default()[..]).unwrap_or_default().all;
        let infos = details.iter().filter(|detail| detail.type_url.ends_with("/google.rpc.ErrorInfo"));
        Some(Status {
            code,
            message: percent_encoding::percent_decode(message).decode_utf8_lossy().into_owned(),
            reasons: infos.filter_map(|info| ErrorInfo::decode(&info.value[..]).ok()).collect(),
        })
    }
}

pub enum Item {
    /// One message, with its prefix.
    Message(Segment),
    End(Status),
}

/// The messages of a response.
pub struct Messages {
    body: ResponseBody,
    /// The bytes that have arrived. The first `taken` of them have been passed on.
    pending: Vec<u8>,
    taken: usize,
    status: Option<Status>,
}

impl Messages {
    /// A call that fails at once has its status in its `headers`.
    pub(super) fn new(headers: &HeaderMap, body: ResponseBody) -> Messages {
        Messages { body, pending: Vec::new(), taken: 0, status: Status::of(headers) }
    }

    /// The next item, or why the response broke off. This method is cancel safe.
    pub async fn next(&mut self) -> Result<Item, Error> {
        loop {
            let rest = &self.pending[self.taken..];
            if let Some(&[_, length @ ..]) = rest.first_chunk::<PREFIX_BYTES>() {
                let length = u32::from_be_bytes(length) as usize;
                if length > MAX_FRAME_BYTES {
                    return Ok(Item::Message(Segment::truncated(self.take_partial())));
                } else if let Some(framed) = rest.get(..PREFIX_BYTES + length) {
                    self.taken += framed.len();
                    return Ok(Item::Message(Segment::Whole(framed.to_vec())));
                }
            }
            self.pending.drain(..take(&mut self.taken));
            match self.body.frame().await.map(|frame| frame.map(hyper::body::Frame::into_data)) {
                Some(Ok(Ok(data))) => self.pending.extend_from_slice(&data),
                Some(Ok(Err(last))) => self.status = last.trailers_ref().and_then(Status::of),
                Some(Err(error)) if self.status.is_none() => return Err(error),
                // A message shows that the call was dispatched, whatever status comes after its start.
                Some(Err(_)) | None if !self.pending.is_empty() => {
                    return Err(Error::PartialMessage);
                }
                Some(Err(_)) | None => {
                    return self.status.take().map(Item::End).ok_or(Error::NoGrpcStatus);
                }
            }
        }
    }

    /// Takes the start of the bytes that have arrived and were not passed on.
    pub fn take_partial(&mut self) -> Vec<u8> {
        let pending = take(&mut self.pending);
        let taken = take(&mut self.taken);
        pending[taken..pending.len().min(taken + CUT_BYTES)].to_vec()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_has_at_most_eight_digits() {
        let spans = [Duration::from_micros(1_500), Duration::from_secs(200_000), Duration::MAX];
        assert_eq!(spans.map(timeout), ["2m", "200000S", "99999999H"]);
    }
}
