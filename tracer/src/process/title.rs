//! The title that a server writes over its command line. Arguments may be secret, and are never taken.

use std::fs::File;
use std::io::Read;

use procfs::process::Stat;

use super::target::View;
use crate::model::address_space::PAGE;

const LONGEST: usize = 80;

pub(super) fn read(view: View, stat: &Stat) -> Option<String> {
    let mut line = Vec::new();
    File::open(view.path("cmdline")).ok()?.take(PAGE).read_to_end(&mut line).ok()?;
    let room = stat.arg_end?.saturating_sub(stat.arg_start?);
    of_command_line(&line, room, &stat.comm)
}

/// `room` is the length of the command line as it was at exec.
fn of_command_line(line: &[u8], room: u64, comm: &str) -> Option<String> {
    let mut words = line.split(|&byte| byte == 0);
    let first = words.next()?;
    // A title is padded to fill the room, or runs on into the environment.
    let replaced = words.all(|word| word.trim_ascii().is_empty()) && first.len() as u64 + 1 != room;
    let file_name = first.rsplit(|&byte| byte == b'/').next()?;
    let is_program = String::from_utf8_lossy(&file_name[..file_name.len().min(15)]) == comm;
    let is_path = first.starts_with(b"/") || first.starts_with(b"./");
    let is_sentence = first.contains(&b' ') && !(is_path && is_program);
    let title = String::from_utf8_lossy(first.trim_ascii());
    let title = &title[..title.floor_char_boundary(LONGEST)];
    ((replaced || is_sentence) && !title.is_empty()).then(|| title.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn title(line: &str, comm: &str) -> Option<String> {
        of_command_line(line.as_bytes(), line.len() as u64, comm)
    }

    #[test]
    fn a_command_line_as_it_was_given_is_no_title() {
        assert_eq!(title("server\0--password\0a b\0", "server"), None);
        assert_eq!(title("-bash\0", "bash"), None);
        assert_eq!(title("/opt/my app/server\0-v\0", "server"), None);
        assert_eq!(title("", "zombie"), None);
    }

    #[test]
    fn a_rewritten_one_is_cut_to_80_bytes_and_shows_no_argument() {
        assert_eq!(title("postgres: walwriter \0\0\0", "postgres").unwrap(), "postgres: walwriter");
        assert_eq!(title("api\0\0\0\0\0", "node").unwrap(), "api");
        assert_eq!(title("worker 3\0\0--token\0secret\0", "server").unwrap(), "worker 3");
        assert_eq!(of_command_line(b"longer-than-before\0", 4, "sh").unwrap().len(), 18);
        assert_eq!(title(&format!("a {}\0", "漢".repeat(40)), "a").unwrap().len(), 80);
    }
}
