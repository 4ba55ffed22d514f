//! Small helpers that know nothing of calls or protocols.

pub mod commands;
pub mod condition;
pub mod digest;
pub mod jose;
pub mod json;
pub mod parallel;
pub mod poll;
pub mod progress;
pub mod schema;
pub mod text;
