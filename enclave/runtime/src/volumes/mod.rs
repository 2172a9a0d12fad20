//! Callers' volumes.
