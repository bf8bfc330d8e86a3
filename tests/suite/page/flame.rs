//! The flame graph.

use nmt_trace_tests::{KIB, MIB, render_to, sample_snapshot, snapshot_with_sites};
use serde_json::{Value, json};

use crate::snapshots::{edited, frame, site};
use crate::{Page, assert_holds};

fn with_sites(sites: impl IntoIterator<Item = Value>) -> Value {
    edited(|process| process["sites"] = sites.into_iter().collect())
}

/// JavaScript for the drawn frame of this name.
fn drawn(name: &str) -> String {
    format!("[...document.querySelectorAll('.frames button')].find(b => b.textContent == {name:?})")
}

/// The share of the graph's width that the frame takes.
#[track_caller]
fn width(page: &mut Page, name: &str) -> f64 {
    let share =
        format!("{}.offsetWidth / document.querySelector('.frames').offsetWidth", drawn(name));
    (page.evaluate(&share).as_f64().unwrap() * 100.0).round() / 100.0
}

#[test]
fn search_counts_and_finds_narrow_frames_and_pasted_lines() {
    let long = format!("Table<{}>::grow", "Key, ".repeat(100));
    let mut page = Page::of(&[&with_sites([
        site(90 * MIB, &["fill"]),
        site(10 * MIB, &["parse(int)", "parse(int)"]),
        site(KIB, &["needle", "haystack"]),
        site(2 * KIB, &[&long]),
    ])]);
    assert_eq!(page.count(".frames [title$=needle]"), 0);
    for (text, tally) in [
        // A recursive call's bytes count once.
        ("PARSE", "2 frames, 10.0MB (10.0%)"),
        ("  needle\t", "1 frame, 1.0KB (0.0%)"),
        ("needle+0x1f in shop at main.c:3", "1 frame, 1.0KB (0.0%)"),
        ("[0x0000000000001234]needle+0x1f in shop", "1 frame, 1.0KB (0.0%)"),
        ("parse:12 < main", "2 frames, 10.0MB (10.0%)"),
        (&long, "1 frame, 2.0KB (0.0%)"),
        ("needles", "No match"),
    ] {
        page.paste("input", text);
        assert_eq!(page.text(".tally"), tally, "{text}");
    }

    page.paste("input", "needle");
    let marked = page.evaluate("document.querySelector('.found').offsetWidth");
    assert!(marked.as_u64().unwrap() >= 4);
    page.press("Enter");
    assert_eq!(width(&mut page, "needle"), 1.0);
    assert_holds(&page.text(".tally"), &["1 of 1 frame"]);
    page.press("Escape");
    assert_eq!((width(&mut page, "fill"), page.count(".found")), (0.9, 1));
    page.press("Escape");
    assert_eq!((page.text(".tally").as_str(), page.count(".found")), ("", 0));
}

#[test]
fn the_graph_is_one_tab_stop_and_the_keyboard_zooms_it() {
    let sites = (1..=45).map(|rank| site((100 - rank) * MIB, &[&format!("f{rank}")]));
    let mut page = Page::of(&[&with_sites(sites)]);
    let focused = |page: &mut Page| page.evaluate("document.activeElement.textContent");
    page.evaluate("document.querySelector('input').focus()");
    page.press("Tab");
    assert_eq!(focused(&mut page), "all");
    // Past malloc, the category, libc and main.
    for key in ["ArrowDown"; 5].into_iter().chain(["ArrowRight", "Enter"]) {
        page.press(key);
    }
    assert_eq!((width(&mut page, "f2"), focused(&mut page)), (1.0, json!("f2")));
    page.press("Escape");
    assert_eq!((width(&mut page, "f2"), focused(&mut page)), (0.03, json!("all")));
    page.press("Tab");
    assert_eq!(page.evaluate("document.activeElement.closest('.flame')"), Value::Null);
}

#[test]
fn frames_of_a_language_stand_out() {
    let mut python = site(MIB, &[]);
    let mut handler = frame("handle", "app.py");
    (handler["language"], handler["file"]) = (json!("python"), json!("/srv/app.py"));
    python["stack"] = json!([frame("PyList_New", "python3.11"), handler, frame("main", "shop")]);
    let mut page = Page::of(&[&with_sites([python])]);
    let mut look = |name: &str| {
        let style = format!("getComputedStyle({})", drawn(name));
        ["backgroundColor", "fontWeight"].map(|part| page.evaluate(&format!("{style}.{part}")))
    };
    let [colour, weight] = look("handle");
    for native in ["PyList_New", "main"].map(look) {
        assert!(native[0] != colour && native[1] != weight, "{native:?}");
    }
    assert_holds(&page.text(".key"), &["Python"]);
}

#[test]
fn a_click_zooms_and_names_stay_text() {
    let hostile = "<script>document.title='run'</script><img src=x onerror=alert(1)>";
    let [before, after] = [2 * MIB, MIB].map(|bytes| {
        let mut snapshot = sample_snapshot();
        let process = &mut snapshot["processes"][0];
        process["comm"] = hostile.into();
        process["timeline"]["series"][0]["category"] = hostile.into();
        process["sites"][2]["stack"][0]["function"] = hostile.into();
        process["sites"][2]["malloc"]["bytes"] = bytes.into();
        snapshot
    });
    let mut page = Page::blank();
    for (snapshots, size) in
        [(&[&after][..], "1.0MB (4.7%)"), (&[&before, &after], "1.0MB (-1.0MB)")]
    {
        page.show(snapshots, &[]);
        assert!(page.evaluate("document.title").as_str().unwrap().ends_with(hostile));
        assert_eq!(page.count("script:not([type]), img"), 1);
        assert!(width(&mut page, hostile) < 0.1);
        page.evaluate(&format!("{}.click()", drawn(hostile)));
        assert_eq!(width(&mut page, hostile), 1.0);
        assert!(page.evaluate(&format!("{}?.title", drawn("main"))).is_null());
        assert_eq!(page.text("output"), format!("{size} {hostile}"));
        page.evaluate("document.querySelector('.reset').click()");
        assert!(width(&mut page, hostile) < 0.1);
    }
}

#[test]
fn a_page_of_50_000_sites_is_under_5_mb_and_loses_no_bytes() {
    let mut page = Page::blank();
    let file = render_to(page.directory.path(), "large.html", &[snapshot_with_sites(50_000)]);
    assert!(file.metadata().unwrap().len() < 5_000_000);
    page.open(&file);
    let total: u64 = (1..=50_000).map(|rank| 64 + (1 << 24) / rank).sum();
    let expected = format!("{}MB (100.0%) all", (total as f64 / MIB as f64).round());
    assert_eq!(page.text("output"), expected);
}
