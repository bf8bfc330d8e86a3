//! Function names without their clutter.

use crate::model::frame::Frame;

/// The function without parameters or generic arguments, else module plus offset.
pub(crate) fn short_name(frame: &Frame) -> String {
    match (&frame.function, frame.language) {
        (Some(function), None) => bare(function),
        _ => frame.name().into_owned(),
    }
}

/// `grow (table.c:42)`, or `grow (libtable.so)` where the source is not known.
pub(crate) fn place(frame: &Frame) -> String {
    let name = short_name(frame);
    match (frame.file.as_deref().map(short_path), frame.line) {
        (Some(file), Some(line)) => format!("{name} ({file}:{line})"),
        (Some(file), None) => format!("{name} ({file})"),
        (None, _) if frame.function.is_some() => format!("{name} ({})", frame.module),
        (None, _) => name,
    }
}

/// The base name, with its folder where every package has a file of that name.
pub(super) fn short_path(path: &str) -> &str {
    const COMMON: [&str; 7] =
        ["mod.rs", "lib.rs", "__init__.py", "index.js", "views.py", "models.py", "utils.py"];
    let parts = if COMMON.iter().any(|name| path.rsplit('/').next() == Some(name)) { 1 } else { 0 };
    path.rmatch_indices('/').nth(parts).map_or(path, |(slash, _)| &path[slash + 1..])
}

/// A C++ or Rust name as a plain path: `<a::B<T> as c::D>::e(int)` gives `a::B::e`.
pub(super) fn bare(function: &str) -> String {
    let function = function.replace("(anonymous namespace)::", "");
    let mut name = String::new();
    let mut rest = function.as_str();
    if let Some((inside, after)) = rest.strip_prefix('<').and_then(split_at_closing) {
        let (own_type, own_trait) = inside.rsplit_once(" as ").unwrap_or((inside, inside));
        let own_type = own_type.trim_start_matches(['&', '*']).trim_start_matches("mut ");
        // `T` and `[u8]` belong to nobody, so the trait says whose code it is.
        let has_path = own_type.split(['<', '[', '(']).next().is_some_and(|it| it.contains("::"));
        let owner = if has_path { own_type } else { own_trait };
        name += owner.split('<').next().unwrap_or(owner);
        rest = after;
    }
    while let Some(at) = rest.find(['<', '(']) {
        name += &rest[..at];
        if name.ends_with("operator") {
            let symbol = rest[at..].strip_prefix("()").map_or("", |_| "()");
            let brackets = rest[at..].chars().take_while(|c| "<=>".contains(*c));
            return name + symbol + &String::from_iter(brackets);
        }
        let after = rest[at..].strip_prefix('<').and_then(split_at_closing).map(|it| it.1);
        match after {
            Some(after) => rest = after,
            None if name.is_empty() => return function,
            None => return name,
        }
        name.truncate(name.trim_end_matches("::").len());
    }
    name + rest
}

/// The text before the `>` that closes an open `<`, and the text after it.
fn split_at_closing(text: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    for (at, c) in text.char_indices() {
        match c {
            '<' => depth += 1,
            '>' if text[..at].ends_with('-') => {}
            '>' if depth == 0 => return Some((&text[..at], &text[at + 1..])),
            '>' => depth -= 1,
            _ => {}
        }
    }
    None
}
