//! The real image under QEMU, OVMF and swtpm. A boot takes ten seconds or more without KVM, so most boots are left to
//! `scripts/test --full`.

mod azure;
mod builds;
mod doctor;
mod exec;
mod false_tpm;
mod firmware;
mod hardware;
mod host;
mod host_code;
mod layers;
mod lifecycle;
mod marker;
mod measure;
mod owner;
mod tampering;
