//! Real programs that expect more of a machine than files and sockets: clients with their own roots, Java and Chromium.

mod browser;
mod folders;
mod java;
mod lab;
mod roots;
mod servers;
