//! A broker in this process, with enclaves that are played by the test and signed for by the emulator.

mod admission;
mod approvals;
mod distrust;
mod firmware;
mod guest;
mod least_policy;
mod limits;
mod model;
mod owners;
mod people;
mod personal;
mod pushes;
mod receipts;
mod rig;
mod roles;
mod rollback;
mod setting;
mod storage;
mod volumes;
