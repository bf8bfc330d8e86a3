//! The chart of committed memory.

use nmt_trace_tests::MIB;
use serde_json::json;

use crate::snapshots::{edited, shop};
use crate::{Page, assert_holds};

const REST: &str = "Allocator, less live blocks";

#[test]
fn one_stacked_chart_has_a_total_ticks_and_values_under_the_pointer() {
    let mut page = Page::of(&[&shop(20)]);
    assert_eq!(page.count(".timeline svg"), 1);
    assert_eq!(page.row(".legend", "Total"), ["40.0MB", "52.0MB", "+12.0MB", "52.0MB"]);
    let sizes = ["0B", "10MB", "20MB", "30MB", "40MB", "50MB", "60MB"];
    assert_eq!(page.texts(".size-tick"), sizes);
    assert_eq!(page.texts(".time-tick"), ["12:00:05", "12:00:10", "12:00:15", "12:00:20"]);

    // The total's line ends at its figure on that axis, and 20 KB take no room.
    let top = page.evaluate("document.querySelector('.total').getBBox().y").as_f64().unwrap();
    assert!((top - (100.0 - 100.0 * 52.0 / 60.0)).abs() < 0.2, "{top}");
    assert_eq!(page.row(".legend", "Thread")[1], "20.0KB");
    let small = page.evaluate("document.querySelector('polygon.band0').getBBox().height");
    assert!(small.as_f64().unwrap() < 0.2, "{small}");

    page.hover(".plot", 0.75);
    assert_eq!(page.text(".readout caption"), "12:00:15 UTC");
    assert_eq!(page.row(".readout", "Total"), ["46.0MB"]);
    assert_eq!(page.row(".readout", "shop"), ["25.0MB"]);
    assert_eq!(page.row(".readout", REST), ["21.0MB"]);
    page.evaluate("document.querySelector('.plot').focus()");
    page.press("ArrowLeft");
    assert_eq!(page.text(".readout caption"), "12:00:14 UTC");

    let mut spiked = edited(|process| {
        process["timeline"]["series"][0]["highest"][15] = json!(200 * MIB);
    });
    page.show(&[&spiked], &[]);
    page.hover(".plot", 0.75);
    assert_eq!(page.row(".readout", "shop"), ["25.0MB (reached 200MB)"]);
    assert_eq!(page.count(".spikes"), 1);
    spiked["processes"][0]["total"]["mmap"]["peak_committed"] = json!(300 * MIB);
    page.show(&[&spiked], &[]);
    assert_holds(&page.text(".timeline"), &["the total reached 300MB"]);
}

#[test]
fn a_diff_counts_everything_from_one_marked_baseline() {
    let mut page = Page::of(&[&shop(10), &shop(20)]);
    assert_eq!(page.text(".baseline"), "baseline, 12:00:10");
    for (name, size, change) in [(REST, "22.0MB", "+2.0MB"), ("shop", "30.0MB", "+10.0MB")] {
        assert_eq!(page.row(".legend", name)[..3], ["20.0MB", size, change]);
        assert_eq!(page.row(".holders", name)[0], format!("{size} {change}"));
    }
    page.hover(".plot", 0.01);
    assert_eq!(page.text(".readout caption"), "12:00:10 UTC");
    assert_eq!(page.row(".sizes", "<=1KB")[..2], ["30.0MB +10.0MB", "30720 +10240"]);
    assert!(!page.text("article").to_lowercase().contains("peak"));

    let mut another_run = shop(10);
    another_run["processes"][0]["pid"] = json!(8);
    page.show(&[&another_run, &shop(20)], &[]);
    assert_eq!((page.count(".baseline"), page.row(".legend", "shop")[2].as_str()), (0, ""));
    assert_holds(&page.text(".timeline"), &["The baseline is not a moment of this trace"]);
}
