//! The code objects that the kernel side has sent, put together from their pieces.

use std::collections::HashMap;

use tracer_common::runtimes::python::{FILE, LINE_TABLE, NAME, PIECE_BYTES, Piece, TEXTS};

use super::code::Code;
use super::text::{decode, shown_file, shown_function};

/// Past this a new generation begins. Code that still runs is then sent again.
const GENERATION_BYTES: usize = 1 << 20;
/// Past this, code is dropped until one has begun.
const MOST_BYTES: usize = 16 << 20;
/// A thread sends one code object at a time, and leaves it unfinished only if the buffer is full.
const MOST_UNFINISHED: usize = 256;

/// Bounded however much code a process makes: it keeps two generations.
#[derive(Default)]
pub struct Received {
    current: HashMap<u64, Code>,
    previous: HashMap<u64, Code>,
    current_bytes: usize,
    unfinished: HashMap<u64, Unfinished>,
}

#[derive(Default)]
struct Unfinished {
    /// The text that is being received.
    text: usize,
    bytes: [Vec<u8>; TEXTS],
    widths: [usize; TEXTS],
}

impl Received {
    pub fn get(&self, id: u64) -> Option<&Code> {
        self.current.get(&id).or_else(|| self.previous.get(&id))
    }

    pub fn add(&mut self, piece: &Piece) {
        let (text, start) = (piece.text as usize, piece.start as usize);
        if (text, start) == (NAME, 0) {
            if self.unfinished.len() == MOST_UNFINISHED {
                self.unfinished.clear();
            }
            self.unfinished.entry(piece.id).or_default();
        }
        // Two threads may send the same code at once; each piece is taken from whichever is ahead.
        let is_next = |it: &&mut Unfinished| it.text == text && it.bytes[text].len() == start;
        let Some(code) = self.unfinished.get_mut(&piece.id).filter(is_next) else { return };
        let left = (piece.length as usize).saturating_sub(start);
        code.bytes[text].extend(piece.words.iter().flat_map(|word| word.to_le_bytes()).take(left));
        code.widths[text] = piece.width as usize;
        code.text += usize::from(left <= PIECE_BYTES);
        if code.text == TEXTS {
            self.finish(piece);
        }
    }

    fn finish(&mut self, last: &Piece) {
        let Some(Unfinished { bytes, widths, .. }) = self.unfinished.remove(&last.id) else {
            return;
        };
        let code = Code {
            function: shown_function(decode(&bytes[NAME], widths[NAME])),
            file: shown_file(decode(&bytes[FILE], widths[FILE])),
            line_table: bytes[LINE_TABLE].clone(),
            first_line: last.first_line,
            first_traceable: last.first_traceable,
        };
        self.keep(last.id, code);
    }

    pub fn keep(&mut self, id: u64, code: Code) {
        if self.current_bytes < MOST_BYTES && !self.current.contains_key(&id) {
            self.current_bytes += code.heap_bytes();
            self.current.insert(id, code);
        }
    }

    /// Returns whether it has begun one. The kernel side must then forget what it has sent.
    pub fn begin_generation_if_full(&mut self) -> bool {
        let is_full = self.current_bytes >= GENERATION_BYTES;
        if is_full {
            (self.previous, self.current_bytes) = (std::mem::take(&mut self.current), 0);
        }
        is_full
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pieces(id: u64, texts: [&[u8]; TEXTS]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for (text, bytes) in (0..).zip(texts) {
            for start in (0..bytes.len().max(1)).step_by(PIECE_BYTES) {
                let mut words = [0; PIECE_BYTES / 8];
                for (index, &byte) in bytes[start..].iter().take(PIECE_BYTES).enumerate() {
                    words[index / 8] |= u64::from(byte) << (index % 8 * 8);
                }
                let (start, length) = (start as u32, bytes.len() as u32);
                let (first_line, first_traceable, width) = (7, 0, 1);
                pieces.push(Piece {
                    id,
                    first_line,
                    first_traceable,
                    text,
                    width,
                    start,
                    length,
                    words,
                });
            }
        }
        pieces
    }

    #[test]
    fn code_is_whole_or_absent_whichever_piece_is_lost_or_repeated() {
        let table = Vec::from_iter((0..300).map(|n| n as u8));
        let pieces = pieces(1, [b"grow", b"/srv/app.py", &table]);
        for lost in 0..pieces.len() {
            let mut received = Received::default();
            (0..pieces.len()).filter(|&n| n != lost).for_each(|n| received.add(&pieces[n]));
            assert_eq!(received.get(1), None);
            pieces.iter().flat_map(|piece| [piece; 2]).for_each(|piece| received.add(piece));
            let code = received.get(1).unwrap();
            assert_eq!((&*code.function, &*code.file), ("grow", "/srv/app.py"));
            assert_eq!(code.line_table, table);
        }
    }

    #[test]
    fn code_outlives_one_generation_and_no_more() {
        let mut received = Received::default();
        let mut generations = 0;
        for id in 1.. {
            pieces(id, [b"f", b"<string>", &[0; 4000]])
                .iter()
                .for_each(|piece| received.add(piece));
            generations += u32::from(received.begin_generation_if_full());
            assert!(received.get(id).is_some());
            assert_eq!(received.get(1).is_some(), generations < 2);
            if generations == 2 {
                break;
            }
        }
    }
}
