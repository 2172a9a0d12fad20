//! A program's `limits`.

use std::time::Duration;

use strongroom_protocol::call::MAX_OUTPUT_BYTES;
use strongroom_protocol::deployment::Limits;

use crate::manifest::node::{Node, Read};

pub(super) fn read(node: &Node, defaults: Limits) -> Read<Limits> {
    let table = node.table(&["time", "cpu", "memory", "processes", "open_files", "scratch", "output"])?;
    let time = table.optional("time", |time| time.duration(Duration::from_millis(1)..=Duration::from_hours(24)))?;
    let cpu_millis = table.optional("cpu", |cpu| match cpu.deserialize::<f64>()? {
        cores @ 0.01..=1024.0 => Ok((cores * 1000.0).round() as u32),
        _ => Err(cpu.error("must be from 0.01 to 1024 cores")),
    })?;
    let size = |key, range| table.optional(key, |node| node.size(range));
    let count = |key, range| table.optional(key, |node| node.integer(range));
    Ok(Limits {
        time_ms: time.map_or(defaults.time_ms, |time| time.as_millis() as u64),
        cpu_millis: cpu_millis.unwrap_or(defaults.cpu_millis),
        memory: size("memory", 1 << 20..=1 << 40)?.unwrap_or(defaults.memory),
        processes: count("processes", 1..=32_768)?.unwrap_or(defaults.processes),
        open_files: count("open_files", 8..=65_536)?.unwrap_or(defaults.open_files),
        scratch: size("scratch", 4 << 10..=1 << 40)?.unwrap_or(defaults.scratch),
        output: size("output", 1..=MAX_OUTPUT_BYTES as u64)?.unwrap_or(defaults.output),
    })
}
