//! Tells the user, on standard error, of steps that take a while.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A bar that lasts until it is dropped, or one line where there is no terminal. Zero `steps` are not counted.
pub(crate) fn begin(what: impl Into<String>, steps: usize) -> ProgressBar {
    let what = strongroom_local::printable(&what.into());
    if !std::io::stderr().is_terminal() {
        let _ = writeln!(std::io::stderr(), "{what}");
        return ProgressBar::hidden();
    }
    let template = if steps == 0 { "{spinner} {msg} {elapsed}" } else { "{spinner} {msg} {bar:24} {pos}/{len}" };
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::new(steps as u64).with_style(style).with_message(what).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

pub(crate) fn warn(what: &str) {
    let _ = writeln!(std::io::stderr(), "warning: {}", strongroom_local::printable(what));
}
