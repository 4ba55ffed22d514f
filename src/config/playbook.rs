//! Reads a playbook.
