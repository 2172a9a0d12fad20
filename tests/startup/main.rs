//! What a server may do while it starts and between calls, how `lock` runs it, and the lines that would grant a denial.

mod grants;
mod lab;
mod lock;
mod pools;
mod rules;
#[path = "../databases/servers.rs"]
#[expect(dead_code, reason = "one server of each kind is enough here")]
mod servers;
