//! Real evidence, and evidence from OpenSSL and swtpm with one thing changed.

mod admission;
mod azure;
mod chain;
mod corpus;
mod event_log;
mod exercise;
mod fake_amd;
mod inputs;
mod manual;
mod policy;
mod properties;
mod quote;
mod real_snp;
mod report;
mod support;
mod swtpm;
