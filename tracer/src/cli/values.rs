//! Parsers for the values of options.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::model::scale::Scale;

/// Options that do not go together; it ends the program with status 2.
pub fn misuse(message: &str) -> anyhow::Error {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).into()
}

/// `4096`, `512K`, `1.5MB`, `2GiB`: always powers of 1024, as in the report.
pub fn size(text: &str) -> Result<u64> {
    let parse = || {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.to_lowercase().replace("ib", "b");
        let scale = if unit.is_empty() { Scale::B } else { unit.parse().ok()? };
        let bytes = number.trim().parse::<f64>().ok()? * scale.bytes() as f64;
        (0.0..u64::MAX as f64).contains(&bytes).then(|| bytes.round() as u64)
    };
    parse().context("give a size such as 4096, 512K or 1.5GB")
}

/// `30s`, `5m`, `1h 30m`: from a millisecond to ten years.
pub fn duration(text: &str) -> Result<Duration> {
    let duration =
        humantime::parse_duration(text).ok().context("give a time such as 500ms, 30s or 2h")?;
    let sensible = Duration::from_millis(1)..=Duration::from_secs(3650 * 86_400);
    ensure!(sensible.contains(&duration), "it must be between 1ms and 3650d");
    if let Some(minutes) = with_minutes_for_months(text) {
        warn_once(format!("in {text}, M means months; for minutes, write {minutes}"));
    }
    Ok(duration)
}

/// `5m` for `5M`; none if no unit is a lone `M`.
fn with_minutes_for_months(text: &str) -> Option<String> {
    let mut units = text.split(|letter: char| !letter.is_alphabetic());
    units.any(|unit| unit == "M").then(|| text.replace('M', "m"))
}

/// The daemon's options are parsed again when they are merged with its file.
fn warn_once(warning: String) {
    static GIVEN: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if GIVEN.lock().unwrap().insert(warning.clone()) {
        log::warn!("{warning}");
    }
}

/// A share of one core, or no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overhead(pub Option<f64>);

/// `5%` or `off`. A bare number could be a percentage or a fraction, so it is refused.
pub fn overhead(text: &str) -> Result<Overhead> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(Overhead(None));
    }
    let percent = text.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
    let percent = percent.filter(|percent| percent.is_finite() && *percent > 0.0);
    Ok(Overhead(Some(percent.context("give a percentage above zero, such as 5%, or off")? / 100.0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_binary_however_they_are_spelled() {
        for (text, bytes) in
            [("0", 0), ("12b", 12), ("512K", 512 << 10), ("1.5 mb", 3 << 19), ("2GiB", 2 << 30)]
        {
            assert_eq!(size(text).unwrap(), bytes, "{text}");
        }
        for text in ["", "K", "-1", "nan", "1e3", "5X", "99999999999G"] {
            assert!(size(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_overhead_needs_its_percent_sign() {
        assert_eq!(overhead("5%").unwrap(), Overhead(Some(0.05)));
        assert_eq!(overhead("off").unwrap(), Overhead(None));
        assert!(["5", "0%", "NaN%", "inf%"].into_iter().all(|text| overhead(text).is_err()));
    }
}
