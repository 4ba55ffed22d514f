//! The model loop, against scripted servers of both APIs.
