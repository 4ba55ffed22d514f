//! What only a probe may do: send a key that has been used.
