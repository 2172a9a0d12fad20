//! Times as people write them. One without an offset is in UTC, as the log's are.

use jiff::civil::{Date, DateTime, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};

pub(super) const DAY_MS: u64 = 86_400_000;
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// In milliseconds since 1970. A day stands for its start.
pub(super) fn moment(text: &str) -> Result<u64, &'static str> {
    moment_at(text, Timestamp::now()).ok_or(
        "write a time such as 2027-01-05, '2027-01-05 14:30' (UTC), 2027-01-05T14:30+01:00, yesterday, tuesday, \
         or 36h for that long ago",
    )
}

/// The start of the day.
pub(super) fn day(text: &str) -> Result<u64, &'static str> {
    let start = day_at(text.trim(), Timestamp::now()).and_then(|day| in_utc(day.into()));
    start.ok_or("write a day such as 2027-01-05, today, yesterday or tuesday")
}

fn moment_at(text: &str, now: Timestamp) -> Option<u64> {
    let text = text.trim();
    if let Some(day) = day_at(text, now) {
        return in_utc(day.into());
    }
    if let Ok(exact) = text.parse::<Timestamp>() {
        return Some(millis(exact));
    }
    // A zone's name in brackets would be ignored.
    if let Some(civil) = text.parse().ok().filter(|_| !text.contains('[')) {
        return in_utc(civil);
    }
    let ago = if text == "now" { "0s" } else { text.strip_suffix("ago").unwrap_or(text) };
    let ago = humantime::parse_duration(ago.trim()).ok()?;
    Some(millis(now).saturating_sub(ago.as_millis().try_into().unwrap_or(u64::MAX)))
}

/// A weekday is the latest such day, which may be today.
fn day_at(text: &str, now: Timestamp) -> Option<Date> {
    let text = &text.to_ascii_lowercase()[..];
    let today = TimeZone::UTC.to_datetime(now).date();
    let weekday = WEEKDAYS.iter().position(|name| *name == text || name[..3] == *text);
    let days_ago = match (text, weekday) {
        ("today", _) => 0,
        ("yesterday", _) => 1,
        (_, Some(weekday)) => today.weekday().since(Weekday::from_monday_zero_offset(weekday as i8).ok()?),
        _ => return Date::strptime("%Y-%m-%d", text).ok(),
    };
    today.checked_sub(days_ago.days()).ok()
}

fn in_utc(time: DateTime) -> Option<u64> {
    TimeZone::UTC.to_timestamp(time).ok().map(millis)
}

fn millis(time: Timestamp) -> u64 {
    time.as_millisecond().try_into().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use strongroom_broker::rfc3339;

    use super::*;

    #[test]
    fn reads_each_way_to_write_a_time() {
        // A Saturday.
        let now = "2027-01-02T10:00:00Z".parse().unwrap();
        for (text, expected) in [
            ("2026-12-24", "2026-12-24T00:00:00.000Z"),
            ("2026-12-24 14:30", "2026-12-24T14:30:00.000Z"),
            ("2026-12-24T14:30:05.250Z", "2026-12-24T14:30:05.250Z"),
            ("2026-12-24T14:30+01:00", "2026-12-24T13:30:00.000Z"),
            ("1960-01-01", "1970-01-01T00:00:00.000Z"),
            ("now", "2027-01-02T10:00:00.000Z"),
            ("today", "2027-01-02T00:00:00.000Z"),
            ("yesterday", "2027-01-01T00:00:00.000Z"),
            (" Tuesday", "2026-12-29T00:00:00.000Z"),
            ("sat", "2027-01-02T00:00:00.000Z"),
            ("sunday", "2026-12-27T00:00:00.000Z"),
            ("1h 30m", "2027-01-02T08:30:00.000Z"),
            ("1M", "2026-12-02T23:26:24.000Z"),
            ("2 days ago", "2026-12-31T10:00:00.000Z"),
        ] {
            assert_eq!(moment_at(text, now).map(rfc3339).as_deref(), Some(expected), "{text}");
        }
        for text in ["", "7", "soon", "2026-02-30", "12/24/2026", "2026-12-24T14:30[Europe/Paris]"] {
            assert_eq!(moment_at(text, now), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_time_from_the_log_reads_back_and_no_text_panics(ms in 0..1u64 << 46, text in "[-+:. 0-9TZdhmyé]{0,30}") {
            prop_assert_eq!(moment(&rfc3339(ms)), Ok(ms));
            let _ = (moment(&text), day(&text));
        }
    }
}
