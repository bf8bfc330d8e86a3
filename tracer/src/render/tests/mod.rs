mod any_input;
pub mod census;
mod diffs;
pub mod several;
mod views;

use super::*;
use crate::model::scale::Scale;
use crate::model::snapshot::{MallocState, Process};

/// A made-up snapshot in which every part of the format occurs.
pub fn sample() -> Snapshot {
    let json = include_bytes!("../../../tests/fixtures/every-field.json");
    crate::model::saved::parse(json).unwrap().remove(0)
}

fn edited(edit: impl FnOnce(&mut Process)) -> Snapshot {
    let mut snapshot = sample();
    edit(&mut snapshot.processes[0]);
    snapshot
}

fn options(format: Format, scale: Scale) -> Options {
    Options { format, scale, ..Options::default() }
}

fn report(of: &Snapshot, options: Options) -> String {
    String::from_utf8(snapshot(of, &options).unwrap()).unwrap()
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn the_whole_text_report() {
    insta::assert_snapshot!(report(&sample(), Options::default()));
}

#[test]
fn a_category_stays_for_its_peak_at_any_scale_that_shows_it() {
    let text = report(&sample(), options(Format::Text, Scale::MB));
    assert_holds(
        &text,
        &["libspike.so (reserved=0MB, committed=0MB)", "committed=0MB, peak=100MB)"],
    );
    assert!(!report(&sample(), options(Format::Text, Scale::GB)).contains("libspike.so"));
}

#[test]
fn sites_beyond_the_top_are_summed() {
    let text = report(&sample(), Options { top: 2, ..Options::default() });
    assert_holds(
        &text,
        &["(2 more sites: malloc=96KB #30, mmap: reserved=32768KB, committed=32768KB)"],
    );
    assert!(!text.contains("[site table full]"));
}

#[test]
fn every_estimated_figure_is_marked() {
    let sampled =
        edited(|p| (p.malloc_state, p.sample_bytes) = (MallocState::Estimated, Some(512 << 10)));
    let text = report(&sampled, Options { top: 2, ..Options::default() });
    let rests_on_malloc = ["malloc=", "malloc: ", "allocated=", "libz.so.1 (res", "Allocator (res"];
    let lines = Vec::from_iter(
        text.lines().filter(|line| rests_on_malloc.iter().any(|part| line.contains(part))),
    );
    assert!(lines.len() > 8 && lines.iter().all(|line| line.contains("(estimated)")), "{lines:#?}");
    assert_holds(
        &report(&sampled, options(Format::Flamegraph, Scale::KB)),
        &["malloc figures are estimated"],
    );
    assert_holds(&report(&sampled, options(Format::Html, Scale::KB)), &["Malloc (estimated)"]);
}

#[test]
fn folded_stacks_count_each_byte_once() {
    assert_eq!(
        report(&sample(), options(Format::Folded, Scale::KB)),
        "malloc;Class;[stack cut off];Table<[u8: 4]>::grow 1048576\n\
         malloc;Thread;[site table full] 98304\n\
         malloc;libz.so.1;libc.so.6+0x27249;main;respond;open_stream;deflateInit2_ 20971520\n"
    );
}

#[test]
fn without_sites_each_category_is_a_stack() {
    let folded =
        report(&edited(|process| process.sites = None), options(Format::Folded, Scale::KB));
    assert_holds(&folded, &["malloc;libz.so.1 20971520\n", "mmap;Java Heap 67108864\n"]);
    assert!(!folded.contains("Allocator"));
}

#[test]
fn a_name_that_ends_in_a_number_is_not_read_as_a_size() {
    let named = edited(|p| {
        std::sync::Arc::make_mut(&mut p.sites.as_mut().unwrap()[1].stack[0]).function =
            Some("stub 12".into())
    });
    assert_holds(&report(&named, options(Format::Folded, Scale::KB)), &[";stub_12 20971520\n"]);
}

#[test]
fn extensions_name_formats() {
    let names = ["a.JSON", "a.pb.gz", "a.svg", "a.folded", "a.html", "a.json.gz", "a"];
    let formats = [Format::Json, Format::Pprof, Format::Flamegraph, Format::Folded, Format::Html];
    let expected = Vec::from_iter(formats.map(Some).into_iter().chain([None, None]));
    assert_eq!(names.map(|name| Format::from_extension(name.as_ref()))[..], expected);
}

#[test]
fn suspects_that_grow_at_the_allocators_expense_come_with_a_doubt() {
    let level = edited(|process| {
        let series = &mut process.timeline.as_mut().unwrap().series[1];
        (series.category, series.committed) =
            ("Allocator".into(), vec![30 << 20, 20 << 20, 10 << 20]);
    });
    assert_holds(&report(&level, Options::default()), &["may only be replacing blocks"]);
    assert!(!report(&sample(), Options::default()).contains("replacing"));
}
