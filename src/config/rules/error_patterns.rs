//! Reads the rule `errors`: how a server's errors look, where it does not mark them or hides their cause.

use std::sync::Arc;

use super::cases::take_condition;
use crate::config::Error;
use crate::config::section::Section;
use crate::engine::ErrorPattern;

pub(super) fn take(section: &mut Section<'_>) -> Result<Option<Arc<[ErrorPattern]>>, Error> {
    let is_given = section.has("errors");
    let patterns = section.list("errors")?.into_iter().map(read).collect::<Result<_, Error>>()?;
    Ok(is_given.then_some(patterns))
}

fn read(mut section: Section<'_>) -> Result<ErrorPattern, Error> {
    let pattern = ErrorPattern {
        fields: take_condition(&mut section)?,
        contains: section.take("contains")?.unwrap_or_default(),
        in_doubt: section.take("in_doubt")?.unwrap_or(false),
    };
    section.finish()?;
    if pattern.fields.is_empty() && pattern.contains.is_empty() {
        return Err(section.error("this error pattern fits every result; give it `when`, `with` or `contains`"));
    }
    Ok(pattern)
}
