//! `strongroom-enclave-azure`: the init of a guest on platform `azure`.

mod devices;
mod dhcp;
mod disk;
mod machine;
mod names;
mod platform;
mod renewal;

use std::process::ExitCode;

use strongroom_guest::{Allocator, WIPING_ALLOCATOR};

#[global_allocator]
static ALLOCATOR: Allocator = WIPING_ALLOCATOR;

fn main() -> ExitCode {
    strongroom_guest::main(strongroom_protocol::azure::RUNTIME_MARK, machine::run)
}
