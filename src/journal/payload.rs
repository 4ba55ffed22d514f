//! How a frame's bytes are encoded in a line of JSON, without loss.

use std::borrow::Cow;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::value::RawValue;

pub enum Payload<'a> {
    /// One line of valid JSON, embedded as it is. Such a recording reads well in `jq`.
    Json(&'a RawValue),
    Text(&'a str),
    Base64(Cow<'a, str>),
}

impl<'a> Payload<'a> {
    /// Escaping can make text six times as long. Past this size that would strain the line limit.
    const MAX_TEXT_BYTES: usize = 16 << 20;

    pub fn encode(bytes: &'a [u8]) -> Payload<'a> {
        if let Ok(text) = str::from_utf8(bytes) {
            let is_one_line = text.starts_with(['{', '[']) && memchr::memchr2(b'\n', b'\r', bytes).is_none();
            // A raw value drops the white space around it, and then it would not be exact.
            if is_one_line
                && let Ok(json) = serde_json::from_str::<&RawValue>(text)
                && json.get().len() == text.len()
            {
                return Payload::Json(json);
            }
            if text.len() <= Payload::MAX_TEXT_BYTES {
                return Payload::Text(text);
            }
        }
        Payload::Base64(BASE64_STANDARD.encode(bytes).into())
    }

    pub fn bytes(&self) -> Cow<'a, [u8]> {
        match self {
            Payload::Json(json) => json.get().as_bytes().into(),
            Payload::Text(text) => text.as_bytes().into(),
            Payload::Base64(base64) => BASE64_STANDARD.decode(base64.as_bytes()).unwrap_or_default().into(),
        }
    }

    /// The bytes as text, and whether any had to be replaced to get it.
    pub fn lossy(&self) -> (Cow<'a, str>, bool) {
        match self {
            Payload::Json(json) => (json.get().into(), false),
            Payload::Text(text) => ((*text).into(), false),
            Payload::Base64(_) => match String::from_utf8(self.bytes().into_owned()) {
                Ok(text) => (text.into(), false),
                Err(error) => (String::from_utf8_lossy(error.as_bytes()).into_owned().into(), true),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::journal::{Frame, LinkId};

    #[test]
    fn any_bytes_come_back_exactly() {
        let pieces: [&[u8]; 12] =
            [b"{", b"}", b"[1.0]", b"\"a\":", b"1e3", b" ", b"\r", b"\n", b"\xb0", b"\"\\ud800\"", b"\0", b"{}"];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = (0..rng.usize(..6)).flat_map(|_| pieces[rng.usize(..pieces.len())]).copied().collect();
            let line = serde_json::to_string(&Frame::new(LinkId(1), &bytes)).unwrap();
            assert!(!line.contains(['\n', '\r']), "{line}");
            assert_eq!(serde_json::from_str::<Frame>(&line).unwrap().payload().bytes(), bytes);
        }
    }
}
