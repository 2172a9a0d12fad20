//! Container images from a registry.

pub(crate) mod reference;
