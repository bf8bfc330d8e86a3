//! The page on a phone, without scripts and on paper.

use std::process::Command;

use nmt_trace_tests::{sample_snapshot, stdout_of};
use serde_json::json;

use crate::snapshots::shop;
use crate::{Page, assert_holds};

/// The sizes that are split over two lines.
const BROKEN_SIZES: &str = r"{
  const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    for (const size of texts.currentNode.data.matchAll(/\d[\d.]*[KMGT]?B\b/g)) {
      const range = new Range();
      range.setStart(texts.currentNode, size.index);
      range.setEnd(texts.currentNode, size.index + size[0].length);
      if (new Set([...range.getClientRects()].map(part => part.top)).size > 1) broken.push(size[0]);
    }
  }
  broken
}";

/// The row names that are out of view once every table is scrolled to its last column.
const LOST_NAMES: &str = "{
  document.querySelectorAll('.wide').forEach(table => table.scrollLeft = 9999);
  [...document.querySelectorAll('.figures tbody th, .bars th')].filter(name => {
    const { left, right, width } = name.getBoundingClientRect();
    return left < 0 || right > 390 || width < 30 || name.scrollWidth > name.clientWidth;
  }).map(name => name.textContent)
}";

#[test]
fn a_phone_keeps_row_names_and_whole_sizes() {
    let mut page = Page::blank();
    page.be_phone(390);
    for snapshots in [&[&sample_snapshot()][..], &[&shop(10), &shop(20)]] {
        page.show(snapshots, &[]);
        assert_eq!(page.evaluate("document.documentElement.scrollWidth"), 390);
        assert_eq!(page.evaluate(BROKEN_SIZES), json!([]));
        assert_eq!(page.evaluate(LOST_NAMES), json!([]));
    }
}

#[test]
fn without_scripts_the_graph_is_the_same_picture() {
    let places = "[...document.querySelector('.frames').children].map(frame =>
        [frame.offsetLeft, frame.offsetTop, frame.offsetWidth, frame.className].join()).sort()";
    let mut page = Page::of(&[&shop(20)]);
    let scripted = page.evaluate(places);
    page.disable_scripts();
    page.show(&[&shop(20)], &[]);
    assert_eq!(page.count(".frames button"), 0);
    assert_eq!(page.evaluate(places), scripted);
    assert_holds(&page.text(".frames"), &["all (30.0MB)", "cache::fill(int) (20.0MB)"]);
    assert_eq!(page.evaluate("document.querySelector('input').checkVisibility()"), false);
}

#[test]
fn in_print_the_graph_has_its_names_and_colours() {
    let mut page = Page::of(&[&shop(20)]);
    let colour =
        page.evaluate("getComputedStyle(document.querySelector('.frames .own')).backgroundColor");
    let colour = colour.as_str().unwrap().split(|c: char| !c.is_ascii_digit());
    let colour: Vec<u8> = colour.filter_map(|part| part.parse().ok()).collect();
    let pdf = page.file("page.pdf");
    page.print_to(&pdf);
    // Only the graph has names with their parameters.
    let text = stdout_of(Command::new("pdftotext").arg(&pdf).arg("-"));
    assert_holds(&text, &["cache::fill(int)", "Allocator, less live blocks"]);
    let pixels = Command::new("pdftoppm").args(["-r", "40"]).arg(&pdf).output().unwrap().stdout;
    let coloured = pixels.windows(3).filter(|pixel| *pixel == colour).count();
    assert!(coloured > 1000, "{coloured} pixels");
}
