//! A real server with numpy, lxml and Pillow, attached late.

use nmt_trace_tests::{Gunicorn, Service, Trace, assert_near, proc_bytes};
use serde_json::Value;

use crate::census::{census_of, find};
use crate::{DETAIL, list, number, python_frames};

#[test]
fn three_lines_of_the_application_hold_the_new_memory() {
    let server = Gunicorn::start();
    server.serve(20);
    let trace = Trace::attach(server.worker, &DETAIL);
    server.serve(20);
    let books = trace.stop().books();
    let bytes_at = |line: u64| -> u64 {
        let is_own = |frame: &&Value| frame["file"].as_str().unwrap().ends_with("/shop.py");
        let is_there =
            |site: &&Value| python_frames(site).find(is_own).is_some_and(|it| it["line"] == line);
        list(&books["sites"]).iter().filter(is_there).map(|it| number(&it["malloc"]["bytes"])).sum()
    };
    let lines = Service { file: "shop.py", case: "gunicorn" }.culprit_lines();
    let [numpy, lxml, pillow] = lines[..] else { panic!("not three lines") };
    assert_near("numpy", bytes_at(numpy), 20 * 30_000 * 8, 0.06);
    assert_near("Pillow", bytes_at(pillow), 20 * 250 * 250 * 4, 0.06);
    let named = bytes_at(numpy) + bytes_at(lxml) + bytes_at(pillow);
    assert_near("the three lines", named, books.total("malloc.bytes"), 0.03);
}

#[test]
fn the_census_names_the_lists_and_the_native_memory_that_they_keep() {
    let server = Gunicorn::start();
    let before = proc_bytes(server.worker, "status", "RssAnon");
    server.serve(99);
    let growth = proc_bytes(server.worker, "status", "RssAnon") - before;
    let census = census_of(server.worker);
    let bytes = |path, item: &str| {
        let holder = find(&census["holders"], "path", path);
        assert_eq!((number(&holder["length"]), &holder["item"]), (100, &item.into()));
        number(&holder["bytes"])
    };
    let arrays = bytes("shop.EMBEDDINGS", "numpy.ndarray");
    let images = bytes("shop.THUMBNAILS", "PIL.Image.Image");
    let documents = bytes("shop.CATALOGUES", "lxml.etree._Element");
    assert_near("the arrays", arrays, 100 * 30_000 * 8, 0.02);
    assert_near("the images", images, 100 * 250 * 250 * 4, 0.03);
    assert_near("all three", arrays + images + documents, growth, 0.1);
}
