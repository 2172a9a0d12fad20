//! Hosted agents, the front door, people and labels, as an ordinary HTTPS client meets them.

mod bounds;
mod door;
mod hosting;
mod lab;
mod labels;
mod manifest;
mod people;
mod secrecy;
