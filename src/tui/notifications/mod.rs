//! Tells the operator about changes in the recordings.

pub mod alerts;
pub mod demo;
pub mod outcomes;
