//! The gRPC binding's messages, to and from their ProtoJSON, in which they are recorded and read.

use std::io;

use a2a_pb::protojson as pb;
use bytes::Buf;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Number, Value, json};

use super::Op;
use crate::net::MAX_FRAME_BYTES;
use crate::net::grpc::{self, Status};
use crate::util::text::excerpt;

pub(super) const SERVICE: &str = "lf.a2a.v1.A2AService";
/// Up to here, a double holds every whole number.
const MAX_EXACT: u64 = (1 << f64::MANTISSA_DIGITS) - 1;
/// A field of two bytes may take up hundreds once it is decoded. Each takes two or three steps to read.
const MAX_STEPS: usize = 2_000_000;
/// The limit allows a whole frame in base64, but not a frame of control characters, which JSON escapes in six bytes
/// each.
const MAX_JSON_BYTES: usize = MAX_FRAME_BYTES / 2 * 3;

/// Why a message has no JSON.
#[derive(Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// The bytes are not a message of the expected type.
    Malformed,
    /// The message would take up too much memory.
    TooLarge,
}

/// Why protobuf cannot carry a request.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EncodeError {
    #[error("{0}")]
    WrongShape(String),
    #[error("{0} is more than a double holds exactly, and has to be a string")]
    InexactNumber(String),
    #[error("it is nested too deeply for protobuf")]
    TooDeep,
    #[error("it has too many values")]
    TooLarge,
}

/// The operation at a URL of the service.
pub fn op_at(url: &str) -> Option<Op> {
    let (service, method) = url.split(['?', '#']).next()?.rsplit_once('/')?;
    Op::ALL.into_iter().find(|op| op.name() == method && *op != Op::Card && service.ends_with(SERVICE))
}

/// The body of a request with these parameters, or why protobuf cannot carry them.
pub(super) fn encode(op: Op, mut params: Value) -> Result<Vec<u8>, EncodeError> {
    fn write<T: Message + DeserializeOwned>(params: Value) -> Result<Vec<u8>, EncodeError> {
        let request: T =
            serde_json::from_value(params).map_err(|error| EncodeError::WrongShape(excerpt(&error.to_string())))?;
        Ok(grpc::frame(&request.encode_to_vec()))
    }
    to_doubles(&mut params)?;
    match op {
        Op::Send | Op::Stream => write::<pb::SendMessageRequest>(params),
        Op::Get => write::<pb::GetTaskRequest>(params),
        Op::List => write::<pb::ListTasksRequest>(params),
        Op::Cancel => write::<pb::CancelTaskRequest>(params),
        Op::Subscribe => write::<pb::SubscribeToTaskRequest>(params),
        Op::ExtendedCard | Op::Card => write::<pb::GetExtendedAgentCardRequest>(params),
    }
}

/// Says why a message cannot be sent as it is, if it cannot.
pub fn check(message: &Value) -> Result<(), EncodeError> {
    let body = encode(Op::Send, json!({"message": message}));
    let explain = |error| match error {
        DecodeError::Malformed => EncodeError::TooDeep,
        DecodeError::TooLarge => EncodeError::TooLarge,
    };
    request(Op::Send, &body?).map(drop).map_err(explain)
}

/// A request's body as JSON.
pub fn request(op: Op, framed: &[u8]) -> Result<String, DecodeError> {
    match op {
        Op::Send | Op::Stream => read::<pb::SendMessageRequest>(framed),
        Op::Get => read::<pb::GetTaskRequest>(framed),
        Op::List => read::<pb::ListTasksRequest>(framed),
        Op::Cancel => read::<pb::CancelTaskRequest>(framed),
        Op::Subscribe => read::<pb::SubscribeToTaskRequest>(framed),
        Op::ExtendedCard | Op::Card => read::<pb::GetExtendedAgentCardRequest>(framed),
    }
}

/// One message of a response as JSON.
pub fn response(op: Op, framed: &[u8]) -> Result<String, DecodeError> {
    match op {
        Op::Send => read::<pb::SendMessageResponse>(framed),
        Op::Stream | Op::Subscribe => read::<pb::StreamResponse>(framed),
        Op::Get | Op::Cancel => read::<pb::Task>(framed),
        Op::List => read::<pb::ListTasksResponse>(framed),
        Op::ExtendedCard | Op::Card => read::<pb::AgentCard>(framed),
    }
}

/// A status other than OK, as the error of a JSON body.
pub fn error(status: &Status) -> String {
    let details =
        Value::from_iter(status.reasons.iter().map(|info| json!({"reason": info.reason, "domain": info.domain})));
    let name = grpc::name(status.code);
    json!({"error": {"code": status.code, "status": name, "message": status.message, "details": details}}).to_string()
}

fn read<T: Message + Default + Serialize>(framed: &[u8]) -> Result<String, DecodeError> {
    let bytes = grpc::unframe(framed).ok_or(DecodeError::Malformed)?;
    let mut metered = Metered { bytes, steps: 0 };
    let decoded = T::decode(&mut metered);
    if metered.steps > MAX_STEPS {
        return Err(DecodeError::TooLarge);
    }
    // Unknown fields are skipped, so a message of some other type could pass for an empty list of tasks.
    let message = decoded.ok().filter(|message| bytes.is_empty() || message.encoded_len() > 0);
    let mut json = message.and_then(|message| serde_json::to_value(message).ok()).ok_or(DecodeError::Malformed)?;
    normalize(&mut json);
    let mut text = BoundedWriter(Vec::new());
    serde_json::to_writer(&mut text, &json).map_err(|_| DecodeError::TooLarge)?;
    text.0.shrink_to_fit();
    String::from_utf8(text.0).map_err(|_| DecodeError::Malformed)
}

/// Bytes that come to an end once they have taken too many steps to decode.
struct Metered<'a> {
    bytes: &'a [u8],
    steps: usize,
}

impl Buf for Metered<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes
    }

    fn advance(&mut self, count: usize) {
        // A varint this near the end is read a byte at a time, with no second look at what remains.
        const VARINT_BYTES: usize = 10;
        self.bytes.advance(count);
        self.steps += 1;
        if self.steps > MAX_STEPS && self.bytes.len() > VARINT_BYTES {
            self.bytes = &[];
        }
    }
}

struct BoundedWriter(Vec<u8>);

impl io::Write for BoundedWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_JSON_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Our numbers are exact text, and one that no double represents would be taken for an object.
fn to_doubles(value: &mut Value) -> Result<(), EncodeError> {
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(to_doubles),
        Value::Object(fields) => fields.values_mut().try_for_each(to_doubles),
        Value::Number(number) if number.as_i64().is_some_and(|whole| whole.unsigned_abs() <= MAX_EXACT) => Ok(()),
        Value::Number(number) => {
            let is_whole = !number.as_str().contains(['.', 'e', 'E']) && number.as_f64() != Some(0.0);
            let double = if is_whole { None } else { number.as_f64().and_then(Number::from_f64) };
            *number = double.ok_or_else(|| EncodeError::InexactNumber(excerpt(number.as_str())))?;
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Writes whole numbers without a fraction, and sorts the fields of protobuf's maps, which have no order.
fn normalize(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                normalize(item);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                normalize(field);
                if ["data", "metadata", "params", "header", "securitySchemes", "schemes"].contains(&name.as_str()) {
                    field.sort_all_objects();
                }
            }
        }
        Value::Number(number) => {
            if let Some(whole) =
                number.as_f64().filter(|double| double.fract() == 0.0 && double.abs() <= MAX_EXACT as f64)
            {
                *number = (whole as i64).into();
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_data(data: &str) -> Value {
        json!({"parts": [{"data": serde_json::from_str::<Value>(data).unwrap()}]})
    }

    #[test]
    fn numbers_stay_numbers() {
        let message = with_data(r#"{"b": [1, -2, 1.50, 1e3, 0.1, 2.5e-7, 1e300, -0], "a": null}"#);
        let sent = request(Op::Send, &encode(Op::Send, json!({"message": message})).unwrap()).unwrap();
        assert!(sent.contains(r#"{"a":null,"b":[1,-2,1.5,1000,0.1,2.5e-7,1e+300,0]}"#), "{sent}");
    }

    fn field(number: u32, content: &[u8]) -> Vec<u8> {
        let mut field = Vec::new();
        prost::encoding::bytes::encode(number, &content.to_vec(), &mut field);
        field
    }

    /// The length in JSON of an answer that is a message with these fields.
    fn answer(fields: &[u8]) -> Result<usize, DecodeError> {
        response(Op::Send, &grpc::frame(&field(2, fields))).map(|json| json.len())
    }

    #[test]
    fn a_message_of_too_many_fields_is_not_decoded() {
        let part = field(5, &field(1, b"x"));
        assert!(answer(&part.repeat(1_000)).is_ok());
        // Each field in front moves the step at which the bytes end.
        for before in 0..5 {
            let fields = [field(1, b"m").repeat(before), part.repeat(MAX_STEPS / 4)].concat();
            assert_eq!(answer(&fields), Err(DecodeError::TooLarge));
        }
    }

    #[test]
    fn a_message_whose_json_would_be_many_frames_long_is_not_decoded() {
        assert_eq!(answer(&field(5, &field(1, &vec![1; MAX_JSON_BYTES / 6]))), Err(DecodeError::TooLarge));
    }

    #[test]
    fn what_would_arrive_changed_is_refused() {
        for data in ["9007199254740993", "-9007199254740993", "1e400", &("[".repeat(60) + &"]".repeat(60))] {
            assert!(check(&with_data(data)).is_err(), "{data}");
        }
        assert_eq!(check(&with_data("9007199254740991")), Ok(()));
    }
}
