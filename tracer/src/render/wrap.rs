//! Prose in lines of at most 100 columns.

use ratatui::text::Span;

use crate::model::printable;

const COLUMNS: usize = 100;

/// `text` made printable, after `label`, with later lines indented to match. What does not fit in
/// `most_lines` is cut off.
pub fn wrap(label: &str, text: &str, most_lines: usize) -> Vec<String> {
    wrap_to(COLUMNS, label, text, most_lines)
}

/// The same for another width.
pub fn wrap_to(columns: usize, label: &str, text: &str, most_lines: usize) -> Vec<String> {
    let room = columns.saturating_sub(width(label)).max(20);
    let text = printable(text);
    let (mut rest, mut lines) = (text.as_str(), Vec::new());
    while !rest.is_empty() && lines.len() < most_lines {
        let start = if lines.is_empty() { label.to_owned() } else { " ".repeat(width(label)) };
        if fitting(rest, room).len() < rest.len() && lines.len() + 1 == most_lines {
            lines.push(format!("{start}{}…", fitting(rest, room - 1)));
            break;
        }
        let fits = fitting(rest, room);
        let ends_a_word = rest[fits.len()..].chars().next().is_none_or(|next| next == ' ');
        let end = fits.rfind(' ').filter(|_| !ends_a_word).unwrap_or(fits.len());
        lines.push(start + rest[..end].trim_end());
        rest = rest[end..].trim_start();
    }
    lines
}

/// `text` made printable, and cut or padded to exactly `columns`.
pub fn cell(text: &str, columns: usize) -> String {
    let text = printable(text);
    let cut = match fitting(&text, columns).len() < text.len() {
        true => format!("{}…", fitting(&text, columns - 1)),
        false => text,
    };
    format!("{cut}{}", " ".repeat(columns.saturating_sub(width(&cut))))
}

fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// The longest start of `text` that takes at most `columns`, a mark of no width counting as one.
fn fitting(text: &str, columns: usize) -> &str {
    let mut used = 0;
    let too_wide = text.char_indices().find(|&(at, c)| {
        used += width(&text[at..at + c.len_utf8()]).max(1);
        used > columns
    });
    too_wide.map_or(text, |(at, _)| &text[..at])
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::model::seeded(200))]

        #[test]
        fn lines_fit_and_lose_nothing_but_spaces(text in "([a-z漢]{1,130} ){0,6}") {
            let lines = wrap("1. ", &text, usize::MAX);
            prop_assert!(lines.iter().all(|line| width(line) <= COLUMNS));
            let joined = String::from_iter(lines.iter().map(|line| &line[3..]));
            prop_assert_eq!(joined.replace(' ', ""), text.replace(' ', ""));
            let cut = wrap("1. ", &text, 1);
            prop_assert!(cut.iter().all(|line| width(line) <= COLUMNS));
            prop_assert_eq!(cut.iter().any(|line| line.ends_with('…')), lines.len() > 1);
        }
    }
}
