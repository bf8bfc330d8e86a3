//! Python's strings, and which of them may be shown.

use tracer_common::runtimes::python::{LENGTH_OFFSET, Offsets};

use crate::process::memory::Memory;

/// Stands for what no output may hold.
pub const WITHHELD: &str = "[…]";
const LONGEST_NAME: usize = 1024;

/// The `str` at `address`. None if it is longer than a name or a path would be.
pub fn read_string(memory: &dyn Memory, offsets: &Offsets, address: u64) -> Option<String> {
    let header = address.checked_add(LENGTH_OFFSET)?;
    let length = memory.u64(header).filter(|&length| length <= LONGEST_NAME as u64)?;
    let (start, width) = offsets.characters(memory.u32(header + 16)?.into())?;
    decode(&memory.bytes(address + start, (length * width) as usize)?, width as usize)
}

/// Whether the object at `address` is of the built-in type with this name.
pub fn is_of_type(memory: &dyn Memory, address: u64, name: &str) -> bool {
    let of = memory.pointer(address.saturating_add(8));
    let text = of.and_then(|it| memory.c_string(memory.pointer(it + 24)?, name.len() + 1));
    text.is_some_and(|it| it == name)
}

/// Characters of one, two or four bytes each.
pub fn decode(bytes: &[u8], width: usize) -> Option<String> {
    let character = |bytes: &[u8]| {
        let code = bytes.iter().rev().fold(0, |code, &byte| code << 8 | u32::from(byte));
        char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    let is_readable = [1, 2, 4].contains(&width) && bytes.len() / width <= LONGEST_NAME;
    is_readable.then(|| bytes.chunks_exact(width).map(character).collect())
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_numeric()) && is_made_of(text, "_")
}

/// A code object's name. Template engines put their expressions there.
pub fn shown_function(name: Option<String>) -> String {
    name.filter(|name| !name.is_empty() && is_made_of(name, "_.<> -")).unwrap_or(WITHHELD.into())
}

/// A code object's file: a path, or a label such as `<string>`. Some callers of `compile` pass the
/// source itself.
pub fn shown_file(file: Option<String>) -> String {
    let may_show = |file: &String| match file.strip_prefix('<').and_then(|it| it.strip_suffix('>'))
    {
        Some(label) => is_made_of(label, "_.-:/ "),
        None if file.starts_with('/') => !file.contains(char::is_control),
        None if file.ends_with(".py") => is_made_of(file, "_.-+@~/ "),
        None => file.contains('/') && is_made_of(file, "_.-/"),
    };
    file.filter(may_show).unwrap_or(WITHHELD.into())
}

fn is_made_of(text: &str, punctuation: &str) -> bool {
    text.chars().all(|c| c.is_alphanumeric() || punctuation.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_and_labels_are_shown_and_source_is_not() {
        let shown = |file: &str| shown_file(Some(file.into()));
        for file in ["/srv/my app (2)/run", "app.py", "bin/serve", "<frozen importlib._bootstrap>"]
        {
            assert_eq!(shown(file), file);
        }
        for source in ["key = 'hunter2'", "user.password", "<expr 'a + 1'>", "/a\nb", "f('x') #.py"]
        {
            assert_eq!(shown(source), WITHHELD);
        }
        assert_eq!(shown_function(Some("A.f.<locals>.größe".into())), "A.f.<locals>.größe");
        assert_eq!(shown_function(Some("check('hunter2')".into())), WITHHELD);
    }

    #[test]
    fn every_width_is_decoded() {
        assert_eq!(decode(b"gr\xf6\xdfe", 1).as_deref(), Some("größe"));
        assert_eq!(decode(&[0x22, 0x6f, 0x80, 0xdc], 2).as_deref(), Some("漢\u{fffd}"));
        assert_eq!(decode(&[0, 0, 2, 0], 4).as_deref(), Some("\u{20000}"));
        assert_eq!(decode(b"abc", 0), None);
    }
}
