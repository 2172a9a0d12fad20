//! The gateway with nothing around it: the tool, the runtime and the upstream are all in memory.

mod https;
mod postgres;
mod rig;
