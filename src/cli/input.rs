//! Reads an argument that is given inline, as `@file`, or as `-` for stdin.

use std::fs::File;
use std::io::{self, Read};

use anyhow::{Result, anyhow, bail};

use crate::net::MAX_FRAME_BYTES;
use crate::runtime::ArgumentInput;
use crate::util::json::{self, Object};

/// Reads a call's ARGS.
pub fn input(args: &[String]) -> Result<ArgumentInput> {
    let is_whole =
        |text: &str| text == "-" || text.starts_with('@') || text.trim_start().starts_with(['{', '[', '\u{feff}']);
    Ok(match args {
        [whole] if is_whole(whole) => ArgumentInput::Json(read_object(whole)?),
        pairs => ArgumentInput::Pairs(
            pairs.iter().map(|pair| pair.parse()).collect::<Result<_, String>>().map_err(|e| anyhow!(e))?,
        ),
    })
}

pub fn read_object(argument: &str) -> Result<Object> {
    let (place, text) = read_text(argument)?;
    json::parse_object(&text).map_err(|problem| anyhow!("{place}: {problem}"))
}

/// Reads the argument itself, `@file`, or stdin for `-`. Returns where the text came from, and the text.
pub fn read_text(argument: &str) -> Result<(&str, String)> {
    let (place, source): (&str, Box<dyn Read + '_>) = match argument.strip_prefix('@') {
        Some(file) => (file, Box::new(File::open(file).map_err(|error| anyhow!("cannot read {file}: {error}"))?)),
        None if argument == "-" => ("stdin", Box::new(io::stdin())),
        None => ("the arguments", Box::new(argument.as_bytes())),
    };
    let mut bytes = Vec::new();
    source
        .take(MAX_FRAME_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| anyhow!("cannot read {place}: {error}"))?;
    if bytes.len() > MAX_FRAME_BYTES {
        bail!("{place}: over the limit of 64 MiB for a frame, so nothing was sent");
    }
    let text = String::from_utf8(bytes).map_err(|_| anyhow!("{place}: not UTF-8 text; save it as UTF-8"))?;
    Ok((place, text))
}
