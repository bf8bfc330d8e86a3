//! Turning names and times into text that is safe to show.

use std::time::Duration;

use jiff::Timestamp;

/// `text` with whatever could steer a terminal, break a line or reorder one written as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let steers_layout = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || steers_layout || matches!(c, '\u{fffe}' | '\u{ffff}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// `250ms`, `1.5s`, `1h 5m 3s`.
pub fn span(duration: Duration) -> String {
    match duration.as_millis() {
        0 => "0s".into(),
        millis @ ..1000 => format!("{millis}ms"),
        millis @ ..10_000 => format!("{}s", (millis / 100) as f64 / 10.0),
        _ => humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string(),
    }
}

/// `4,200,000`.
pub(crate) fn with_commas(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", with_commas(count / 1000), count % 1000),
    }
}

/// Zero if the clock went backwards.
pub fn elapsed(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_controls_and_keeps_other_scripts() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é漢"), r"a\u{1b}[2J\n\u{9b}\u{202e}é漢");
    }
}
