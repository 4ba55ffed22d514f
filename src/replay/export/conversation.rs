//! The section of a Markdown report that holds a coding agent's conversation.

use std::io::Write;

use super::markup::{block, code, fenced, write_omitted};
use super::mask::Masking;
use super::{Error, Mask, masked};
use crate::engine::Flag;
use crate::import::agents::ToolAction;
use crate::journal::MessagePart;
use crate::session::present::edit_diff::diff_lines;
use crate::session::present::tokens::{describe_tokens, short_count};
use crate::session::query::own_tool::{OwnTool, path_of};
use crate::session::query::transcript::{AgentTranscript, message_text};
use crate::session::state::outline::{EntryIndex, EntryKind};
use crate::session::{CallRef, Timeline};

/// How many entries are written, and how much of each prompt, reply, command or diff.
const MAX_ENTRIES: usize = 1_000;
const MAX_TEXT_BYTES: usize = 4_000;
/// How many of one call's edits are shown.
const MAX_EDITS: usize = 20;
/// Subagents are block quotes, which are nested no deeper than this.
const MAX_QUOTE_DEPTH: usize = 6;

/// Writes the conversation of the timeline's first session, if it has one. Of a long one, the part to show is the
/// one around the `worst` finding.
pub(super) fn write(
    timeline: &Timeline,
    worst: Option<CallRef>,
    mask: &Mask,
    to: &mut impl Write,
) -> Result<(), Error> {
    let transcript = AgentTranscript::of(&timeline.sessions[0]);
    if !transcript.outline.has_messages() {
        return Ok(());
    }
    let count = transcript.walk().count();
    let worst = worst
        .map(|call_ref| timeline.in_transcript(call_ref).unwrap_or(call_ref))
        .filter(|call_ref| call_ref.session == 0);
    let worst = worst.and_then(|call_ref| transcript.entry_of(call_ref.call));
    let centre = worst.and_then(|worst| transcript.walk().position(|entry| entry == worst)).unwrap_or(0);
    let from = centre.saturating_sub(MAX_ENTRIES / 2).min(count.saturating_sub(MAX_ENTRIES));

    writeln!(to, "\n## Conversation")?;
    write_omitted(from, 0, "earlier item", to)?;
    let writer = EntryWriter { timeline, transcript, mask };
    for entry in transcript.walk().skip(from).take(MAX_ENTRIES) {
        let is_subagent = |above: &EntryIndex| matches!(transcript.get(*above).kind, EntryKind::Subagent(_));
        let lineage = std::iter::once(entry).chain(transcript.outline.ancestors(entry));
        let quote = "> ".repeat(lineage.filter(is_subagent).take(MAX_QUOTE_DEPTH).count());
        let gap = if is_subagent(&entry) { quote.get(2..).unwrap_or_default() } else { &quote };
        writeln!(to, "{}", gap.trim_end())?;
        for line in writer.markdown(entry)?.lines() {
            writeln!(to, "{}", format!("{quote}{line}").trim_end())?;
        }
    }
    Ok(write_omitted(count - from, MAX_ENTRIES, "later item", to)?)
}

struct EntryWriter<'a> {
    timeline: &'a Timeline,
    transcript: AgentTranscript<'a>,
    mask: &'a Mask,
}

impl EntryWriter<'_> {
    fn markdown(&self, entry: EntryIndex) -> Result<String, Error> {
        let outline = self.transcript.outline;
        let label = match self.transcript.get(entry).kind {
            EntryKind::Call { call, attempt } => {
                return self.call(entry, CallRef { session: 0, call }, attempt as usize);
            }
            EntryKind::Subagent(thread) => {
                let name = &outline.thread(thread).name;
                let name = if name.is_empty() { String::new() } else { code(&self.mask.text(name)) };
                return Ok(format!("**Subagent** {name}"));
            }
            EntryKind::Turn(index) => {
                let turn = outline.turn(index);
                let model = turn.new_model.as_ref().map(|model| format!(" · {}", code(&self.mask.text(model))));
                let tokens = self.transcript.tokens(index).map(|tokens| format!(" · {}", describe_tokens(tokens)));
                return Ok(format!(
                    "**Turn {}**{}{}",
                    turn.number,
                    model.unwrap_or_default(),
                    tokens.unwrap_or_default()
                ));
            }
            EntryKind::Prompt => "**Prompt**",
            EntryKind::Text => "Reply:",
            EntryKind::Thinking => "Thinking:",
            EntryKind::Compaction => "**Compaction**",
            EntryKind::Notice => "**Notice**",
        };
        let part = self.transcript.message(entry)?;
        let label = match &part {
            Some(MessagePart::Compaction { tokens_before: Some(tokens), .. }) => {
                format!("{label} of {} tokens", short_count(*tokens))
            }
            _ => label.to_owned(),
        };
        let text = self.mask.message(&part.map(message_text).unwrap_or_default());
        Ok(if text.is_empty() { label } else { format!("{label}\n\n{}", fenced("text", &text, MAX_TEXT_BYTES)) })
    }

    fn call(&self, entry: EntryIndex, call_ref: CallRef, attempt: usize) -> Result<String, Error> {
        let (session, call) = self.timeline.get(call_ref);
        let judged = self.timeline.get(self.timeline.counterpart(call_ref)).1;
        let masking = self.mask.of(call);
        let mut facts = vec![judged.state().label().to_owned()];
        facts.extend((call.attempts.len() > 1).then(|| format!("attempt {} of {}", attempt + 1, call.attempts.len())));
        facts.extend(judged.flags().map(Flag::name).map(|flag| format!("flagged {}", code(flag))));
        let [name, peer] = [call.target.title(), &call.target.peer].map(|text| code(&masking.text(text)));
        let mut parts = vec![format!("Call {} of {name} on {peer}: {}", code(judged.id.as_str()), facts.join(", "))];

        let arguments = self.transcript.arguments(entry)?;
        let arguments = masking.json(&arguments);
        match OwnTool::of(session, call, &arguments) {
            Some(tool) => parts.extend(own_tool_blocks(&tool, &arguments)),
            None => parts.push(block(&arguments)),
        }
        parts.extend(self.result(entry, &masking)?);
        Ok(parts.join("\n\n"))
    }

    fn result(&self, entry: EntryIndex, masking: &Masking<'_>) -> Result<Option<String>, Error> {
        let text = self.transcript.answer(entry)?.map(|answer| masked(&answer, masking).readable());
        Ok(text.filter(|text| !text.trim().is_empty()).map(|text| format!("Result:\n\n{}", block(&text))))
    }
}

fn own_tool_blocks(tool: &OwnTool<'_>, arguments: &str) -> Vec<String> {
    match &tool.action {
        ToolAction::Command { line, .. } => vec![fenced("console", &format!("$ {line}"), MAX_TEXT_BYTES)],
        ToolAction::Edit(edits) => {
            let diffs = edits.iter().take(MAX_EDITS).map(|edit| {
                let lines = diff_lines(edit).into_iter().map(|line| format!("\n{}{}", line.kind.prefix(), line.text));
                let diff = format!("--- {}{}", tool.relative(path_of(edit)), lines.collect::<String>());
                fenced("diff", &diff, MAX_TEXT_BYTES)
            });
            diffs.collect()
        }
        _ => vec![tool.subject().map_or_else(|| block(arguments), |(_, text)| fenced("text", &text, MAX_TEXT_BYTES))],
    }
}
