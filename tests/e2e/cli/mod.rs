//! The command line and its manual.

pub mod doctor;
pub mod manual;
pub mod usage;
