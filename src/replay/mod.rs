//! What can be done with a recording once its session is over.

pub mod check;
