//! Takes a TOML table apart key by key, so that every error can name its file and line.

use std::convert::Infallible;
use std::fmt::Display;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::error::{Error, InvalidValue, Place};
use crate::util::text::{ReadError, nearest, parse_duration, read_bounded};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads a file that a person wrote.
pub fn read_text(path: &Path) -> Result<String, Error> {
    let text = File::open(path).map_err(ReadError::Io).and_then(|file| read_bounded(file, MAX_FILE_BYTES));
    text.map_err(|error| match error {
        ReadError::Io(error) => Error::new(format!("cannot read {}: {error}", path.display())),
        ReadError::TooLarge { .. } | ReadError::NotUtf8(_) => Error::in_file(path, error),
    })
}

#[derive(Clone)]
struct Document<'a> {
    path: &'a Path,
    /// The offset of each line break. A playbook asks for the place of every step.
    line_ends: Rc<[usize]>,
}

impl Document<'_> {
    /// The line itself is not quoted, because it may hold a credential.
    fn error(&self, offset: usize, problem: impl Display) -> Error {
        Error::at(self.place(offset), problem)
    }

    fn place(&self, offset: usize) -> Place {
        Place { file: self.path.to_owned(), line: Some(1 + self.line_ends.partition_point(|end| *end < offset)) }
    }
}

pub struct Section<'a> {
    document: Document<'a>,
    offset: usize,
    table: DeTable<'a>,
    /// The keys that were asked for, which are the valid ones.
    known: Vec<&'static str>,
}

impl<'a> Section<'a> {
    pub fn parse(path: &'a Path, text: &'a str) -> Result<Section<'a>, Error> {
        let document = Document { path, line_ends: memchr::memchr_iter(b'\n', text.as_bytes()).collect() };
        match DeTable::parse(text) {
            Ok(table) => Ok(Section { document, offset: 0, table: table.into_inner(), known: Vec::new() }),
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                Err(document.error(offset, format_args!("not valid TOML: {}", error.message())))
            }
        }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        self.document.error(self.offset, problem)
    }

    /// The file and the line where the table begins.
    pub fn location(&self) -> String {
        self.document.place(self.offset).to_string()
    }

    /// The directory of its file.
    pub fn directory(&self) -> std::path::PathBuf {
        self.document.path.parent().unwrap_or(Path::new("")).to_owned()
    }

    pub fn take<T: DeserializeOwned>(&mut self, key: &'static str) -> Result<Option<T>, Error> {
        self.take_with(key, Ok::<T, Infallible>)
    }

    /// Takes the value of `key`, and converts it with `check`, whose error is shown after the key.
    pub fn take_with<T: DeserializeOwned, U, E: Display>(
        &mut self,
        key: &'static str,
        check: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<Option<U>, Error> {
        let Some(value) = self.remove(key) else { return Ok(None) };
        let offset = value.span().start;
        let found = value.get_ref().type_str();
        let invalid = |problem: &dyn Display| self.document.error(offset, format_args!("`{key}`: {problem}"));
        let value = T::deserialize(ValueDeserializer::from(value))
            .map_err(|error| invalid(&without_value(error.message(), found)))?;
        check(value).map(Some).map_err(|problem| invalid(&problem))
    }

    pub fn duration(&mut self, key: &'static str) -> Result<Option<Duration>, Error> {
        self.take_with(key, |value: toml::Value| {
            parse_duration(value.as_str().ok_or(InvalidValue::DurationWithoutUnit)?).map_err(InvalidValue::Duration)
        })
    }

    /// Any value, as JSON.
    pub fn json(&mut self, key: &'static str) -> Result<Option<Value>, Error> {
        self.take_with(key, to_json)
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    pub fn has_table(&self, key: &str) -> bool {
        self.table.get(key).is_some_and(|value| value.get_ref().is_table())
    }

    pub fn section(&mut self, key: &'static str) -> Result<Option<Section<'a>>, Error> {
        self.remove(key).map(|value| self.nest(key, value)).transpose()
    }

    /// The tables under `key`, each with its name.
    pub fn sections(&mut self, key: &'static str) -> Result<Vec<(String, Section<'a>)>, Error> {
        let table = self.section(key)?.map(|section| section.table).unwrap_or_default();
        table
            .into_iter()
            .map(|(name, value)| Ok((name.get_ref().to_string(), self.nest(name.get_ref(), value)?)))
            .collect()
    }

    /// The tables of the array `key`.
    pub fn list(&mut self, key: &'static str) -> Result<Vec<Section<'a>>, Error> {
        let Some(value) = self.remove(key) else { return Ok(Vec::new()) };
        let offset = value.span().start;
        match value.into_inner() {
            DeValue::Array(items) => items.into_iter().map(|item| self.nest(key, item)).collect(),
            _ => Err(self.document.error(offset, format!("`{key}` must be a list; begin each with [[{key}]]"))),
        }
    }

    /// Refuses any key that was not asked for.
    pub fn finish(&self) -> Result<(), Error> {
        let Some(key) = self.table.keys().min_by_key(|key| key.span().start) else { return Ok(()) };
        let near = nearest(key.get_ref(), self.known.iter().copied()).unwrap_or_default();
        let problem = format!("unknown key `{}`; the nearest valid key here is `{near}`", key.get_ref());
        Err(self.document.error(key.span().start, problem))
    }

    fn remove(&mut self, key: &'static str) -> Option<Spanned<DeValue<'a>>> {
        self.known.push(key);
        self.table.remove(key)
    }

    fn nest(&self, key: &str, value: Spanned<DeValue<'a>>) -> Result<Section<'a>, Error> {
        let offset = value.span().start;
        match value.into_inner() {
            DeValue::Table(table) => Ok(Section { document: self.document.clone(), offset, table, known: Vec::new() }),
            other => Err(self.document.error(offset, format!("`{key}` must be a table, not a {}", other.type_str()))),
        }
    }
}

/// Rewords one of serde's messages, which quote a value of the wrong type. That value may be a credential.
fn without_value(message: &str, found: &str) -> String {
    match message.strip_prefix("invalid type").and_then(|rest| rest.rsplit_once(", expected ")) {
        Some((_, wanted)) => format!("expected {wanted} (this {found} is not or does not hold that)"),
        None => message.replace("unknown variant", "unknown value"),
    }
}

fn to_json(value: toml::Value) -> Result<Value, InvalidValue> {
    match value {
        toml::Value::String(text) => Ok(text.into()),
        toml::Value::Integer(number) => Ok(number.into()),
        toml::Value::Float(number) if !number.is_finite() => Err(InvalidValue::NotFinite(number)),
        toml::Value::Float(number) => Ok(number.into()),
        toml::Value::Boolean(flag) => Ok(flag.into()),
        toml::Value::Datetime(moment) => Ok(moment.to_string().into()),
        toml::Value::Array(items) => items.into_iter().map(to_json).collect(),
        toml::Value::Table(fields) => fields.into_iter().map(|(name, value)| Ok((name, to_json(value)?))).collect(),
    }
}
