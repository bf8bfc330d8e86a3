//! The unit of a report, and rounding to it.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    B,
    #[default]
    KB,
    MB,
    GB,
}

impl Scale {
    pub fn bytes(self) -> u64 {
        match self {
            Self::B => 1,
            Self::KB => 1 << 10,
            Self::MB => 1 << 20,
            Self::GB => 1 << 30,
        }
    }

    /// Empty for bytes, as in HotSpot's report.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::B => "",
            Self::KB => "KB",
            Self::MB => "MB",
            Self::GB => "GB",
        }
    }

    /// To the nearest unit, halves up.
    pub fn round(self, bytes: u64) -> u64 {
        let unit = self.bytes();
        bytes / unit + u64::from(bytes % unit >= unit.div_ceil(2))
    }

    /// `12KB`.
    pub fn amount(self, bytes: u64) -> String {
        format!("{}{}", self.round(bytes), self.suffix())
    }

    /// The exact difference, rounded half away from zero, so that swapping the two only flips the sign.
    pub fn delta(self, before: u64, after: u64) -> i128 {
        let size = i128::from(self.round(before.abs_diff(after)));
        if after < before { -size } else { size }
    }
}

impl FromStr for Scale {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "b" | "1" => Self::B,
            "kb" | "k" => Self::KB,
            "mb" | "m" => Self::MB,
            "gb" | "g" => Self::GB,
            _ => anyhow::bail!("unknown scale {text:?}: use B, KB, MB or GB"),
        })
    }
}

/// A size in the unit that suits it, for prose and narrow columns: `512B`, `1.5MB`, `120GB`.
pub fn human(bytes: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KB", "MB", "GB", "TB", "PB", "EB"];
    let power = bytes.max(1).ilog(1024);
    let value = bytes as f64 / 1024u64.pow(power) as f64;
    let decimals = usize::from(power > 0 && value < 99.95);
    format!("{value:.decimals$}{}", UNITS[power as usize])
}

/// `+1.5MB`, `-512B` or `0`.
pub fn human_delta(before: u64, after: u64) -> String {
    match after.cmp(&before) {
        std::cmp::Ordering::Greater => format!("+{}", human(after - before)),
        std::cmp::Ordering::Less => format!("-{}", human(before - after)),
        std::cmp::Ordering::Equal => "0".into(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn scales() -> impl Strategy<Value = Scale> {
        prop::sample::select(vec![Scale::B, Scale::KB, Scale::MB, Scale::GB])
    }

    /// Any size, and many at the ends of the range and around half units.
    fn sizes() -> impl Strategy<Value = u64> {
        let near_half = (0..8u64, 0..4u32, 0..3u64).prop_map(|(halves, power, nudge)| {
            ((halves << (10 * power)) / 2 + nudge).saturating_sub(1)
        });
        prop_oneof![any::<u64>(), near_half, (0..2048u64).prop_map(|n| u64::MAX - n)]
    }

    proptest! {
        #![proptest_config(crate::model::seeded(4000))]

        #[test]
        fn rounding_and_deltas_equal_wide_arithmetic(scale in scales(), a in sizes(), b in sizes()) {
            let unit = i128::from(scale.bytes());
            let rounded = |n: i128| (2 * n + n.signum() * unit) / (2 * unit);
            prop_assert_eq!(i128::from(scale.round(a)), rounded(a.into()));
            prop_assert_eq!(scale.delta(a, b), rounded(i128::from(b) - i128::from(a)));
            prop_assert_eq!(scale.delta(a, b), -scale.delta(b, a));
        }
    }

    #[test]
    fn takes_every_spelling_of_jcmd() {
        for (text, scale) in
            [("1", Scale::B), ("k", Scale::KB), ("mB", Scale::MB), ("G", Scale::GB)]
        {
            assert_eq!(text.parse::<Scale>().unwrap(), scale);
        }
        assert!("TB".parse::<Scale>().unwrap_err().to_string().contains("use B, KB, MB or GB"));
    }

    #[test]
    fn picks_a_unit_for_prose() {
        let sizes = [0, 1023, 1536, 120 << 30, u64::MAX].map(human);
        assert_eq!(sizes, ["0B", "1023B", "1.5KB", "120GB", "16.0EB"]);
    }
}
