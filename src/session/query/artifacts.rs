//! Writes what an A2A peer produced, or what a server gave, to files.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::engine::Call;
use crate::journal;
use crate::protocol::a2a::{Content, Part, task};
use crate::protocol::mcp::ToolResult;
use crate::secrets::mask::{self, Reveal};
use crate::session::Session;
use crate::util::json::{TooManyTokens, check_token_limit};
use crate::util::progress;
use crate::util::text::is_terminal_control;

const MAX_NAME_BYTES: usize = 120;

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error(transparent)]
    Journal(#[from] journal::Error),
    #[error("the result was not saved, because it held a secret that was not kept ({mask}); `show` has the rest")]
    LostSecret { mask: String },
    #[error("the result was not saved, because {0}; `show --json` gives it whole")]
    TooLarge(#[from] TooManyTokens),
    #[error("the file {name} is not valid base64: {cause}")]
    NotBase64 { name: String, cause: base64::DecodeError },
    #[error("cannot write to {}: {cause}", directory.display())]
    Write { directory: PathBuf, cause: io::Error },
}

/// The result of saving one part of an artifact.
pub enum SavedArtifact {
    File(PathBuf),
    /// The peer gave only a URL, which is never fetched.
    Link(String),
}

impl SavedArtifact {
    pub fn files(all: &[SavedArtifact]) -> impl Iterator<Item = &Path> {
        all.iter().filter_map(|saved| if let SavedArtifact::File(path) = saved { Some(path.as_path()) } else { None })
    }
}

/// Saves each part of a call's artifacts, or each file in its result, in a directory. No file is overwritten.
pub fn save_artifacts(session: &Session, call: &Call, directory: &Path) -> Result<Vec<SavedArtifact>, SaveError> {
    let answer = session.with_reveal(Reveal::Everything, || session.payloads().answer(call))?;
    if let Some(lost) = answer.as_ref().and_then(|answer| mask::first_ours(answer.json())) {
        return Err(SaveError::LostSecret { mask: lost });
    }
    if let Some(answer) = &answer {
        check_token_limit(answer.json())?;
    }
    let dialect = session.state.call_index(call.id).and_then(|index| session.state.dialect(index));
    let unwrap = |part: Part| match dialect {
        Some(dialect) => part.unwrapped(dialect),
        None => part,
    };
    let artifacts: Vec<(String, Vec<Part>)> = match answer.as_ref().and_then(|answer| answer.a2a_result()) {
        Some(result) => task::artifacts(&result)
            .into_iter()
            .map(|artifact| (artifact.name, artifact.parts.into_iter().map(unwrap).collect()))
            .collect(),
        None => {
            let result = answer.and_then(|answer| ToolResult::parse(answer.json())).unwrap_or_default();
            let files = result.blocks().filter_map(|(_, block)| ToolResult::file(block));
            files.map(|file| (call.target.title().to_owned(), vec![part_of(file)])).collect()
        }
    };
    let mut saved = Vec::new();
    let mut files = NewFiles { directory, last_numbers: HashMap::new() };
    for (artifact, parts) in progress::track("Saving artifacts", artifacts) {
        for chunks in parts.chunk_by(is_continued) {
            let Some(bytes) = chunks.iter().map(Part::bytes).collect::<Option<Result<Vec<Vec<u8>>, _>>>() else {
                saved.push(SavedArtifact::Link(chunks[0].describe()));
                continue;
            };
            let name = file_name(&artifact, &chunks[0]);
            let bytes = bytes.map_err(|cause| SaveError::NotBase64 { name: name.clone(), cause })?;
            let written = fs::create_dir_all(directory).and_then(|()| files.write(&name, &bytes.concat()));
            saved.push(SavedArtifact::File(
                written.map_err(|cause| SaveError::Write { directory: directory.to_owned(), cause })?,
            ));
        }
    }
    Ok(saved)
}

/// A file in an MCP result. A resource is named by the end of its URI.
fn part_of(file: &Value) -> Part {
    let text = |name: &str| file[name].as_str().map(str::to_owned);
    let path = file["uri"]
        .as_str()
        .and_then(|uri| uri.split(['?', '#']).next()?.rsplit(['/', ':']).find(|segment| !segment.is_empty()));
    let filename = path.map(|name| percent_encoding::percent_decode_str(name).decode_utf8_lossy().into_owned());
    let content =
        text("text").map_or_else(|| Content::Raw(text("blob").or(text("data")).unwrap_or_default()), Content::Text);
    Part { content, filename, media_type: text("mimeType") }
}

/// A file that was streamed stays in as many parts as it had chunks, which repeat its name or have none.
fn is_continued(part: &Part, next: &Part) -> bool {
    let is_same_kind = matches!(
        (&part.content, &next.content),
        (Content::Raw(_), Content::Raw(_)) | (Content::Text(_), Content::Text(_))
    );
    is_same_kind && if next.filename.is_some() { next.filename == part.filename } else { next.media_type.is_none() }
}

/// The peer chooses the name, so it must not lead out of the directory, or be hidden in it.
fn file_name(artifact: &str, part: &Part) -> String {
    let given = part.filename.as_deref().unwrap_or(artifact).rsplit(['/', '\\']).next().unwrap_or_default();
    let name = given.trim().trim_start_matches(['.', '-']).replace(is_terminal_control, "_");
    let name =
        Some(&name[..name.floor_char_boundary(MAX_NAME_BYTES)]).filter(|name| !name.is_empty()).unwrap_or("artifact");
    if name.contains('.') { name.to_owned() } else { format!("{name}.{}", part.extension()) }
}

/// Writes files under names that are free, by numbering those that are not.
struct NewFiles<'a> {
    directory: &'a Path,
    /// The number that each name got last. Trying them all again for each file would take quadratic time.
    last_numbers: HashMap<String, u64>,
}

impl NewFiles<'_> {
    fn write(&mut self, name: &str, bytes: &[u8]) -> io::Result<PathBuf> {
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        let number = self.last_numbers.entry(name.to_owned()).or_default();
        loop {
            *number += 1;
            let path = self.directory.join(if *number == 1 {
                name.to_owned()
            } else {
                format!("{stem}-{number}.{extension}")
            });
            match File::create_new(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                file => {
                    file?.write_all(bytes)?;
                    return Ok(path);
                }
            }
        }
    }
}
