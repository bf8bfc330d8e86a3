//! Tests on files built here from machine code, and on the libraries that this program runs on.

mod damage;
mod go;
mod names;
mod probes;
mod rules;
mod unwinding;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use super::ElfFile;

/// Where the first function of a built file lies in it, and how far apart functions are.
const TEXT: u64 = 0x1000;
const SPACING: u64 = 0x40;
const BASE: u64 = 0x40_0000;

fn file_with(bytes: &[u8]) -> File {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    std::io::Seek::rewind(&mut file).unwrap();
    file
}

/// The path of a library that this process has loaded.
fn loaded(name: &str) -> PathBuf {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let mut paths = maps.lines().filter_map(|line| line.find('/').map(|at| &line[at..]));
    paths.find(|path| path.contains(name)).unwrap().into()
}

fn open_loaded(name: &str) -> ElfFile {
    ElfFile::open(File::open(loaded(name)).unwrap()).unwrap()
}

fn build(functions: &[(&str, &str)]) -> ElfFile {
    ElfFile::open(file_with(&assemble(functions))).unwrap()
}

/// An executable of functions, each given as its names and its code in hexadecimal.
fn assemble(functions: &[(&str, &str)]) -> Vec<u8> {
    let fields = |fields: &[(u64, usize)]| -> Vec<u8> {
        fields.iter().flat_map(|&(value, size)| value.to_le_bytes()[..size].to_vec()).collect()
    };
    let mut strings = b"\0.text\0.symtab\0.strtab\0".to_vec();
    let (mut text, mut symbols) = (Vec::new(), vec![0; 24]);
    for (names, code) in functions {
        let start = text.len() as u64;
        text.extend(code.split_whitespace().map(|it| u8::from_str_radix(it, 16).unwrap()));
        for name in names.split_whitespace() {
            let (address, size) = (BASE + TEXT + start, text.len() as u64 - start);
            let name_at = strings.len() as u64;
            symbols.extend(fields(&[(name_at, 4), (0x12, 2), (1, 2), (address, 8), (size, 8)]));
            strings.extend(name.bytes().chain([0]));
        }
        text.resize((start + SPACING) as usize, 0xcc);
    }
    let mut file = vec![0; TEXT as usize];
    let mut sections = vec![0; 64];
    for (name, kind, link, bytes) in [(1, 1, 0, &text), (7, 2, 3, &symbols), (15, 3, 0, &strings)] {
        let (offset, size) = (file.len() as u64, bytes.len() as u64);
        sections.extend(fields(&[(name, 4), (kind, 4), (0, 8), (BASE + offset, 8), (offset, 8)]));
        sections.extend(fields(&[(size, 8), (link, 8), (8, 8), (24, 8)]));
        file.extend(bytes);
    }
    let (table, size) = (file.len() as u64, text.len() as u64);
    file.extend(sections);
    let headers = [
        b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
        fields(&[(2, 2), (62, 2), (1, 4), (0, 8), (64, 8), (table, 8), (0, 4)]),
        fields(&[(64, 2), (56, 2), (1, 2), (64, 2), (4, 2), (3, 2)]),
        fields(&[
            (1, 4),
            (5, 4),
            (TEXT, 8),
            (BASE + TEXT, 8),
            (0, 8),
            (size, 8),
            (size, 8),
            (0, 8),
        ]),
    ]
    .concat();
    file[..headers.len()].copy_from_slice(&headers);
    file
}
