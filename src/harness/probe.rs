//! Tests a tool's claimed contract.
