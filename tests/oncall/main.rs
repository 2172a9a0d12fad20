//! What reaches the people on call: webhooks, the line from `up`, metrics and alerts.

mod alerts;
#[allow(dead_code, reason = "it is shared with the tests of `production`")]
#[path = "../production/rig.rs"]
mod rig;
mod up;
mod webhooks;

use strongroom_test_support::wait_until;

/// Waits until the broker serves this line, after `strongroom_broker_`.
fn shows(site: &rig::Site, sample: &str) {
    wait_until(sample, || {
        site.get("/metrics").1.lines().any(|line| line.strip_prefix("strongroom_broker_") == Some(sample))
    });
}
