//! A lenient view of JSON from other programs.
//!
//! Their fields change type from release to release, so a field of the wrong type reads as absent and
//! hides no other. Nothing is rewritten, so numbers stay exact and nesting may be of any depth.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::warning::Damage;
use crate::engine::Time;

/// One value, which may be absent. `null` is absent too.
#[derive(Clone, Copy, Default)]
pub struct Node<'a>(Option<&'a RawValue>);

/// An object's fields, one level deep.
#[derive(Default)]
pub struct Fields<'a>(Vec<(Cow<'a, str>, Node<'a>)>);

impl<'a> Node<'a> {
    pub fn parse(text: &'a str) -> Node<'a> {
        Node(serde_json::from_str(text).ok().flatten())
    }

    pub fn raw(self) -> Option<&'a RawValue> {
        self.0
    }

    pub fn json(self) -> &'a str {
        self.0.map_or("null", RawValue::get)
    }

    pub fn is_some(self) -> bool {
        self.0.is_some()
    }

    pub fn is_object(self) -> bool {
        self.json().starts_with('{')
    }

    pub fn is_true(self) -> bool {
        matches!(self.json(), "true" | r#""true""#)
    }

    pub fn or(self, other: Node<'a>) -> Node<'a> {
        Node(self.0.or(other.0))
    }

    pub fn string(self) -> Option<Cow<'a, str>> {
        if !self.json().starts_with('"') {
            return None;
        }
        serde_json::from_str::<LossyString<'a>>(self.json()).ok().map(|text| text.0)
    }

    /// A string's text or a number's digits. Any other value gives an empty string.
    pub fn text(self) -> Cow<'a, str> {
        let is_number = self.json().starts_with(|first: char| first == '-' || first.is_ascii_digit());
        if is_number {
            self.json().strip_suffix(".0").unwrap_or(self.json()).into()
        } else {
            self.string().unwrap_or_default()
        }
    }

    pub fn number(self) -> Option<f64> {
        self.text().parse().ok().filter(|number: &f64| number.is_finite())
    }

    /// A number of things. Anything else gives zero.
    pub fn count(self) -> u64 {
        self.number().unwrap_or_default() as u64
    }

    /// A date and time, in UTC unless it says otherwise, or a count since 1970 in any usual unit.
    pub fn time(self) -> Option<Time> {
        let text = self.text();
        let micros = match (text.parse::<u64>(), self.number()) {
            (Ok(nanos @ 100_000_000_000_000_000..), _) => (nanos / 1_000) as i64,
            (_, Some(count @ ..1e11)) => (count * 1e6) as i64,
            (_, Some(count @ ..1e14)) => (count * 1e3) as i64,
            (_, Some(count @ ..1e17)) => count as i64,
            (_, Some(count)) => (count / 1e3) as i64,
            _ => text.parse::<Timestamp>().or_else(|_| format!("{text}Z").parse()).ok()?.as_microsecond(),
        };
        (micros > 0 && Timestamp::from_microsecond(micros).is_ok()).then_some(Time(micros))
    }

    pub fn items(self) -> Vec<Node<'a>> {
        if !self.json().starts_with('[') {
            return Vec::new();
        }
        let items: Vec<Option<&RawValue>> = serde_json::from_str(self.json()).unwrap_or_default();
        items.into_iter().map(Node).collect()
    }

    pub fn fields(self) -> Fields<'a> {
        if self.is_object() { Fields::parse_partial(self.json()).0 } else { Fields::default() }
    }

    pub fn get(self, name: &str) -> Node<'a> {
        self.fields().get(name)
    }
}

impl<'a> Fields<'a> {
    pub fn parse(text: &'a str) -> Result<Fields<'a>, Damage> {
        match Fields::parse_partial(text) {
            (fields, None) => Ok(fields),
            (_, Some(error)) => Err(Damage::Syntax(Arc::new(error))),
        }
    }

    /// The fields up to the first syntax error. A field whose value is truncated is listed, with an absent value.
    pub fn parse_partial(text: &'a str) -> (Fields<'a>, Option<serde_json::Error>) {
        struct Collect<'a, 'b>(&'b mut Fields<'a>);

        impl<'a> Visitor<'a> for Collect<'a, '_> {
            type Value = ();

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
                while let Some(LossyString(name)) = map.next_key()? {
                    let value = map.next_value();
                    self.0.0.push((name, Node(value.as_ref().ok().copied().flatten())));
                    value?;
                }
                Ok(())
            }
        }

        let mut fields = Fields::default();
        let error = serde_json::Deserializer::from_str(text).deserialize_map(Collect(&mut fields)).err();
        (fields, error)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    pub fn get(&self, name: &str) -> Node<'a> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| *value).unwrap_or_default()
    }

    /// The value of the first of these fields that is present.
    pub fn any(&self, names: &[&str]) -> Node<'a> {
        names.iter().map(|name| self.get(name)).find(|value| value.is_some()).unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> Cow<'a, str> {
        self.get(name).text()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Cow<'a, str>, Node<'a>)> {
        self.0.iter()
    }
}

impl<'a> FromIterator<(Cow<'a, str>, Node<'a>)> for Fields<'a> {
    fn from_iter<I: IntoIterator<Item = (Cow<'a, str>, Node<'a>)>>(fields: I) -> Fields<'a> {
        Fields(fields.into_iter().collect())
    }
}

/// A string that may hold half a surrogate pair, as JavaScript leaves when it shortens a text.
struct LossyString<'a>(Cow<'a, str>);

impl<'a> Deserialize<'a> for LossyString<'a> {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<LossyString<'a>, D::Error> {
        struct Bytes;

        impl<'a> Visitor<'a> for Bytes {
            type Value = LossyString<'a>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'a [u8]) -> Result<LossyString<'a>, E> {
                Ok(LossyString(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)))
            }

            fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<LossyString<'a>, E> {
                Ok(LossyString(String::from_utf8_lossy(bytes).into_owned().into()))
            }
        }

        from.deserialize_bytes(Bytes)
    }
}

/// A text as a JSON string.
pub fn quote(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}
