//! Reads an argument that is given inline, as `@file`, or as `-` for stdin.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Result, anyhow};

use crate::net::MAX_FRAME_BYTES;
use crate::runtime::ArgumentInput;
use crate::util::json::{self, Object};
use crate::util::text::{BYTE_ORDER_MARK, ReadError, read_bounded};

/// Reads a call's ARGS.
pub fn read_arguments(args: &[String]) -> Result<ArgumentInput> {
    if let [only] = args
        && is_json_source(only)
    {
        return Ok(ArgumentInput::Json(read_object(only)?));
    }
    Ok(ArgumentInput::Pairs(args.iter().map(|pair| pair.parse()).collect::<Result<_, _>>()?))
}

/// Whether an argument is JSON, a file or stdin, and not a `name=value` pair.
fn is_json_source(text: &str) -> bool {
    text == "-" || text.starts_with('@') || text.trim_start().starts_with(['{', '[', BYTE_ORDER_MARK])
}

pub fn read_object(argument: &str) -> Result<Object> {
    let (origin, text) = read_text(argument)?;
    json::parse_object(&text).map_err(|problem| anyhow!("{origin}: {problem}"))
}

/// Reads the argument itself, `@file`, or stdin for `-`. Returns where the text came from, and the text.
pub fn read_text(argument: &str) -> Result<(&str, String)> {
    let (origin, source): (&str, Box<dyn Read + '_>) = match argument.strip_prefix('@') {
        Some(file) => (file, Box::new(File::open(file).map_err(|error| anyhow!("cannot read {file}: {error}"))?)),
        None if argument == "-" => ("stdin", Box::new(io::stdin())),
        None => ("the arguments", Box::new(argument.as_bytes())),
    };
    let text = read_bounded(source, MAX_FRAME_BYTES as u64).map_err(|error| match error {
        ReadError::Io(error) => anyhow!("cannot read {origin}: {error}"),
        ReadError::TooLarge { .. } => anyhow!("{origin}: over the limit of 64 MiB for a frame, so nothing was sent"),
        ReadError::NotUtf8(_) => anyhow!("{origin}: not UTF-8 text; save it as UTF-8"),
    })?;
    Ok((origin, text))
}
