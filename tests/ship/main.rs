//! What is shipped beside the command: the chart, the units, the workflows and the manual.

mod chart;
mod files;
mod manual;
mod structure;
