//! `strongroom console`: its guards over HTTP, and its pages in headless Chromium.

mod browser;
mod guards;
mod lab;
mod pages;
#[allow(dead_code)]
#[path = "../production/rig.rs"]
mod rig;
