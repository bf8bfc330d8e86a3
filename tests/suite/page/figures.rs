//! Tiles, tables and the list of sites.

use std::process::Command;

use nmt_trace_tests::{KIB, MIB, Trace, sample_snapshot};
use serde_json::json;

use crate::snapshots::{edited, shop, site};
use crate::{Page, assert_holds};

#[test]
fn a_diff_counts_no_bytes_twice() {
    let mut page = Page::of(&[&shop(10), &shop(20)]);
    let sites = page.texts(".site > summary");
    assert_eq!(sites.len(), 1, "{sites:?}");
    assert_holds(&sites[0], &["10.0MB +10.0MB by malloc", "orders::remember"]);
    assert_eq!(page.text("output"), "30.0MB (+10.0MB) all");
}

#[test]
fn the_allocators_figures_agree_and_are_explained() {
    let mut page = Page::of(&[&shop(20)]);
    assert_eq!(page.row(".mappings", "Allocator"), ["39.0MB", "52.0MB", "52.0MB", "52.0MB"]);
    let rest = "Allocator, less live blocks";
    assert_eq!(page.row(".holders", rest)[0], "22.0MB");
    assert_eq!(page.row(".legend", rest), ["40.0MB", "22.0MB", "-18.0MB", "40.0MB"]);
    let sum = ["Of its 52.0MB committed, 30.0MB is live blocks", "The other 22.0MB is"];
    assert_holds(&page.text(".mappings p"), &sum);
    assert_holds(&page.text(".mappings thead"), &["Resident\nin RAM", "Reserved\naddress space"]);
    assert_holds(&page.text(".tiles"), &["Committed\n52.0MB\nmapped for use, in RAM or not"]);
}

#[test]
fn too_few_samples_give_no_figure() {
    let mut java = sample_snapshot();
    let class = |name: &str, samples: u64, objects: u64| {
        json!({"class": name, "samples": samples, "estimated_bytes": 64 * MIB,
               "estimated_objects": objects, "min_size": 24, "max_size": 24})
    };
    java["processes"][0]["jvm"]["java_heap"] =
        json!([class("Common", 90, 9000), class("Rare", 1, 17_778), class("Huge", 2, 2)]);
    let mut page = Page::of(&[&java]);
    assert_eq!(page.row(".java-heap", "Common"), ["64.0MB", "9000", "90"]);
    assert_eq!(page.row(".java-heap", "Rare"), ["too few samples", "1"]);
    assert_eq!(page.row(".java-heap", "Huge"), ["64.0MB", "2", "2"]);

    // One sample of a 1 KB block stands for 512 KB in 512 blocks.
    let sampled = edited(|process| {
        let rare = site(512 * KIB, &["rare"]);
        (process["malloc_state"], process["sample_bytes"]) = (json!("estimated"), json!(512 * KIB));
        let mut category = rare.clone();
        category["name"] = json!("librare.so");
        process["categories"].as_array_mut().unwrap().push(category);
        process["sites"].as_array_mut().unwrap().push(rare);
    });
    page.show(&[&sampled], &[]);
    assert_eq!(page.row(".holders", "librare.so"), ["too few samples"; 4]);
    assert_eq!(page.row(".holders", "shop"), ["30.0MB", "30.0MB", "30720", "30.0MB"]);
    assert!(!page.text(".timeline").contains("librare.so"));
    assert_holds(&page.texts(".site > summary")[2], &["too few samples by malloc", "rare"]);
    page.paste("input", "rare");
    assert_eq!(page.text(".tally"), "1 frame, (too few samples)");
}

#[test]
fn after_an_exit_the_peaks_come_first() {
    let spike = "held = bytearray(64 << 20); del held";
    let report =
        Trace::launch(&["--level", "detail"], Command::new("python3").args(["-Sc", spike]));
    let peak = report.books().total("malloc.peak_bytes");
    assert!(peak > 64 * MIB && report.books().total("malloc.bytes") < 8 * MIB);
    let peak = format!("{:.1}MB", peak as f64 / MIB as f64);

    let mut page = Page::of(&[&report.json]);
    assert_eq!(page.texts(".tiles dt")[..2], ["Peak committed", "Peak malloc"]);
    assert_eq!(page.texts(".tiles .number")[1], peak);
    assert_eq!(page.row(".holders", "Total")[0], peak);
    assert_eq!(page.texts(".flame h3"), ["Peak memory by stack", "Memory left at exit by stack"]);
    assert_holds(&page.text(".site > summary"), &["64.0MB by malloc"]);
}
