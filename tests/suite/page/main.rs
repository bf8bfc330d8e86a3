//! The HTML page, in Chromium.

mod figures;
mod findings;
mod flame;
mod media;
mod snapshots;
mod timeline;

use std::ops::{Deref, DerefMut};
use std::path::PathBuf;
use std::process::Command;

use nmt_trace_tests::{Browser, nmt_trace, stdout_of, workspace_root};
use serde_json::Value;

/// A browser that fails the test if a page logged an error or asked for anything.
struct Page {
    browser: Browser,
    directory: tempfile::TempDir,
    shown: usize,
}

impl Page {
    fn blank() -> Self {
        Self { browser: Browser::start(), directory: tempfile::tempdir().unwrap(), shown: 0 }
    }

    fn of(snapshots: &[&Value]) -> Self {
        let mut page = Self::blank();
        page.show(snapshots, &[]);
        page
    }

    /// Opens the page of one snapshot, or of the diff of two.
    fn show(&mut self, snapshots: &[&Value], options: &[&str]) {
        self.shown += 1;
        let page = self.file(&format!("{}.html", self.shown));
        stdout_of(self.render(snapshots).args(options).arg("-o").arg(&page));
        self.browser.open(&page);
    }

    fn render(&self, snapshots: &[&Value]) -> Command {
        let mut command = nmt_trace();
        command.arg(if snapshots.len() == 1 { "report" } else { "diff" });
        for (index, snapshot) in snapshots.iter().enumerate() {
            let path = self.file(&format!("{index}.json"));
            std::fs::write(&path, snapshot.to_string()).unwrap();
            command.arg(path);
        }
        command
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn count(&mut self, selector: &str) -> u64 {
        self.evaluate(&format!("document.querySelectorAll({selector:?}).length")).as_u64().unwrap()
    }

    /// The cells of the table row that has this name.
    #[track_caller]
    fn row(&mut self, table: &str, name: &str) -> Vec<String> {
        let rows = self.texts(&format!("{table} tr"));
        let found = rows.iter().find_map(|row| row.strip_prefix(&format!("{name}\t")));
        let row = found.unwrap_or_else(|| panic!("no {name} in {rows:#?}"));
        row.split('\t').map(String::from).collect()
    }
}

impl Deref for Page {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        &self.browser
    }
}

impl DerefMut for Page {
    fn deref_mut(&mut self) -> &mut Browser {
        &mut self.browser
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || self.complaints.is_empty(), "{:?}", self.complaints);
    }
}

#[track_caller]
fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
}

#[test]
fn the_scripts_pass_a_strict_type_check() {
    let files = std::fs::read_dir(workspace_root().join("tracer/templates")).unwrap();
    let files = files.map(|file| file.unwrap().path());
    let scripts = Vec::from_iter(files.filter(|file| file.extension() == Some("js".as_ref())));
    assert!(!scripts.is_empty());
    let mut tsc = Command::new("tsc");
    tsc.args(["--allowJs", "--checkJs", "--strict", "--noEmit", "--skipLibCheck"]);
    let output = tsc.args(["--target", "es2022"]).args(scripts).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}
