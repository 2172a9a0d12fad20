//! The trusted side: people's tokens, a bridge's labels, the proxy, pinning, `inspect` and receipt trees.

mod forgeries;
mod impostor;
mod inspect;
mod lab;
mod labels;
#[allow(dead_code)]
#[path = "../minting/mock.rs"]
mod mock;
mod people;
mod pinning;
#[allow(dead_code)]
#[path = "../minting/provider.rs"]
mod provider;
mod proxy;
mod relay;
#[allow(dead_code)]
#[path = "../production/rig.rs"]
mod rig;
mod trees;
