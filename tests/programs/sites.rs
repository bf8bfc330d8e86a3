//! Allocates from Rust's collections on two threads, and keeps one block of 4001 bytes.

use std::collections::BTreeMap;
use std::hint::black_box;

#[inline(never)]
fn remember() {
    black_box(Vec::<u8>::with_capacity(black_box(4001)).leak());
}

fn index() {
    let mut index: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    (0..50_000).for_each(|it| index.entry(format!("key {}", it % 999)).or_default().push(it));
    black_box(index);
}

fn main() {
    std::thread::scope(|scope| {
        scope.spawn(index);
        index();
    });
    remember();
}
