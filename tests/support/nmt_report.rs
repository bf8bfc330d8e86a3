//! Reads a summary or a diff in HotSpot's layout, whether jcmd printed it or `nmt-trace` did.

use std::collections::BTreeMap;

/// A value and, in a diff, its change. Sizes are bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figure {
    pub value: i64,
    pub change: i64,
}

/// Figures by category and name. The names are `reserved`, `malloc`, `malloc #`, `arena`,
/// `mmap committed`, `stack reserved`, `instance classes #`, `threads #`, `Metadata used` and the like.
#[derive(Debug)]
pub struct NmtReport {
    pub text: String,
    /// In the report's order, with `Total` first.
    pub categories: Vec<(String, BTreeMap<String, Figure>)>,
}

impl NmtReport {
    #[track_caller]
    pub fn parse(text: &str) -> Self {
        let mut categories: Vec<(String, BTreeMap<_, _>)> = Vec::new();
        let mut space = String::new();
        for line in text.lines() {
            let header = line.strip_prefix("- ").and_then(|line| line.split_once(" (reserved="));
            let header = header.or_else(|| Some(("Total", line.strip_prefix("Total: reserved=")?)));
            if let Some((name, rest)) = header {
                let figures = figures("", &format!("reserved={rest}")).collect();
                categories.push((name.trim().to_owned(), figures));
                continue;
            }
            let Some(item) = line.trim_start_matches([' ', ':']).strip_prefix('(') else {
                continue;
            };
            let Some((_, all)) = categories.last_mut() else { continue };
            let item = item.split(')').next().unwrap_or_default();
            if item.starts_with("    ") {
                all.extend(figures(&space, item));
            } else if !item.contains(['=', '#']) {
                space = format!("{} ", item.trim_matches([' ', ':']));
            } else if let Some((kind, rest)) = item.split_once(": ") {
                all.extend(figures(&format!("{kind} "), rest));
            } else {
                all.extend(figures("", &item.replace("thread #", "threads #")));
            }
        }
        assert!(categories.len() > 1, "not an NMT report:\n{text}");
        Self { text: text.to_owned(), categories }
    }

    pub fn figure(&self, category: &str, name: &str) -> Option<Figure> {
        self.categories.iter().find(|(each, _)| each == category)?.1.get(name).copied()
    }

    /// A figure that must be in the report.
    #[track_caller]
    pub fn of(&self, category: &str, name: &str) -> Figure {
        let Some(figure) = self.figure(category, name) else {
            panic!("no {name} of {category} in:\n{}", self.text)
        };
        figure
    }

    /// The value of a figure that is left out when it is zero.
    pub fn or_zero(&self, category: &str, name: &str) -> i64 {
        self.figure(category, name).unwrap_or_default().value
    }

    /// The categories, without the total.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.categories.iter().skip(1).map(|(name, _)| name.as_str())
    }
}

/// The figures of `a=1KB +2KB #3, b c #4 -5`, which are named `a`, `a #` and `b c #`.
fn figures(prefix: &str, text: &str) -> impl Iterator<Item = (String, Figure)> {
    let mut found: Vec<(String, Figure)> = Vec::new();
    for part in text.trim_end_matches(')').split(", ") {
        let mut name = String::new();
        for word in part.split_whitespace() {
            let figure = |number| amount(number).map(|value| Figure { value, change: 0 });
            if let Some(count) = word.strip_prefix('#').and_then(figure) {
                found.push((format!("{prefix}{name} #"), count));
            } else if let Some((key, size)) = word.split_once('=') {
                // JDK 25 repeats the category here, as `tag=`; the share of waste has no key.
                if let Some(size) = figure(size) {
                    name = format!("{name} {key}").trim().to_owned();
                    found.push((format!("{prefix}{name}"), size));
                }
            } else if word.starts_with(['+', '-'])
                && let (Some(change), Some((_, last))) = (amount(word), found.last_mut())
            {
                last.change = change;
            } else if !part.contains("tag=") {
                name = format!("{name} {word}").trim().to_owned();
            }
        }
    }
    found.into_iter()
}

fn amount(text: &str) -> Option<i64> {
    let units = [("KB", 10), ("MB", 20), ("GB", 30), ("B", 0), ("", 0)];
    let (number, shift) =
        units.iter().find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, shift)))?;
    Some(number.parse::<i64>().ok()? << shift)
}
