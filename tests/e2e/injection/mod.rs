//! Injected faults, and probes.
