//! The model that `agent` talks to.
