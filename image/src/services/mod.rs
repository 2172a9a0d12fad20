//! The services that Strongroom knows: their hosts, the form of their credentials, and the requests that only read.

mod address;
mod catalog;
mod choices;
mod rules;
mod shape;
mod tables;
pub(crate) mod writing;

pub(crate) use catalog::shape_for;
pub use catalog::{Service, all, find};
pub use choices::{Choices, Setting};
pub use shape::Shape;
pub use tables::{DeclaredSecret, DeclaredUpstream};
