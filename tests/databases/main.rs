//! MySQL, MariaDB and Redis upstreams, as real clients and servers meet them.

#[path = "../kinds/answers.rs"]
mod answers;
mod lab;
mod manifest;
mod mysql;
mod redis;
mod servers;
