//! Between bytes in a time and bytes an hour.

use std::time::Duration;

pub(crate) fn per_hour(bytes: u64, duration: Duration) -> u64 {
    (bytes as f64 * 3600.0 / duration.as_secs_f64().max(0.001)) as u64
}

pub(crate) fn at_rate(bytes_per_hour: u64, duration: Duration) -> u64 {
    (bytes_per_hour as f64 * duration.as_secs_f64() / 3600.0) as u64
}
