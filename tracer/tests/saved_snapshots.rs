//! `report` and `diff` as a user runs them, without root.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const SAMPLE: &str = include_str!("fixtures/every-field.json");

/// A directory with the sample in `a.json`.
fn directory() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("a.json"), SAMPLE).unwrap();
    directory
}

/// Runs a shell line in which `nmt` is the tracer; gives the status, stdout and stderr.
fn shell(directory: &Path, line: &str) -> (i32, String, String) {
    let output = Command::new("sh")
        .args([
            "-c",
            &format!(r#"nmt() {{ "$0" "$@"; }}; {line}"#),
            env!("CARGO_BIN_EXE_nmt-trace"),
        ])
        .current_dir(directory)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().unwrap(), text(&output.stdout), text(&output.stderr))
}

#[test]
fn the_extension_chooses_the_format() {
    let directory = directory();
    for (name, start) in [
        ("r.html", &b"<!DOCTYPE"[..]),
        ("r.svg", b"<?xml"),
        ("r.pb.gz", b"\x1f\x8b"),
        ("r", b"4242:"),
    ] {
        assert_eq!(
            shell(directory.path(), &format!("nmt report a.json -o {name}")),
            (0, "".into(), "".into())
        );
        assert!(fs::read(directory.path().join(name)).unwrap().starts_with(start), "{name}");
    }
}

#[test]
fn a_series_gives_its_last_snapshot_or_its_whole_change() {
    let directory = directory();
    let later = SAMPLE.replace(r#""instance": 2874"#, r#""instance": 2900"#);
    fs::write(directory.path().join("series.json"), [SAMPLE, SAMPLE, &later].concat()).unwrap();
    assert!(shell(directory.path(), "cat series.json | nmt report -").1.contains("classes #2900,"));
    for line in ["nmt diff series.json", "nmt diff a.json series.json"] {
        assert!(shell(directory.path(), line).1.contains("classes #2900 +26,"), "{line}");
    }
}

#[test]
fn gzipped_snapshots_are_written_and_read_as_gzip_does() {
    let directory = directory();
    let plain = shell(directory.path(), "nmt report a.json");
    for line in [
        "nmt report a.json -o b.json.gz; gzip -dc b.json.gz | nmt report -",
        "nmt report b.json.gz",
        "gzip < a.json | cat - b.json.gz | nmt report -",
        "nmt report a.json -o r.txt.gz; gzip -dc r.txt.gz",
    ] {
        assert_eq!(shell(directory.path(), line), plain, "{line}");
    }
    let cut = "cat b.json.gz b.json.gz b.json.gz | head -c -200 > c.json.gz; nmt report c.json.gz";
    let (status, stdout, stderr) = shell(directory.path(), cut);
    assert_eq!((status, stdout), (0, plain.1));
    assert!(stderr.contains("cut short; using the 2 before it"), "{stderr}");
}

#[test]
fn a_series_larger_than_memory_is_read() {
    // 120 snapshots, each padded to 1 MB.
    let series = r#"{ cat a.json; head -c 1000000 /dev/zero | tr '\0' ' '; } > padded.json
        for i in $(seq 120); do cat padded.json; done > series.json"#;
    let line = format!("{series}; ulimit -d 50000; nmt diff series.json && nmt report series.json");
    let (status, _, stderr) = shell(directory().path(), &line);
    assert_eq!((status, stderr.as_str()), (0, ""));
}

#[test]
fn a_capital_m_for_minutes_is_warned_of_once() {
    let directory = directory();
    fs::write(directory.path().join("daemon.toml"), "growth-window = \"5M\"\n").unwrap();
    // None of them names a process, so each then stops.
    for line in
        ["nmt --duration 5M", "nmt daemon --growth-window 5M", "nmt daemon --config daemon.toml"]
    {
        let stderr = shell(directory.path(), line).2;
        assert_eq!(stderr.matches("for minutes, write 5m").count(), 1, "{line}: {stderr}");
    }
    assert!(!shell(directory.path(), "nmt --duration 5m").2.contains("for minutes"));
}

#[test]
fn output_keeps_links_permissions_and_streams() {
    let directory = directory();
    let (target, link) = (directory.path().join("private"), directory.path().join("link"));
    fs::write(&target, "earlier").unwrap();
    fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&target, &link).unwrap();
    assert_eq!(
        shell(directory.path(), "nmt report a.json -o link; head -n 1 private").1,
        "4242:\n"
    );
    assert!(link.is_symlink());
    assert_eq!(fs::metadata(target).unwrap().permissions().mode() & 0o777, 0o600);
    let appended = "echo kept > log; nmt report a.json -o /dev/stdout >> log; head -n 2 log";
    assert_eq!(shell(directory.path(), appended).1, "kept\n4242:\n");
}

#[test]
fn mistakes_get_one_line_and_lose_nothing() {
    let directory = directory();
    for (line, status, cause) in [
        ("nmt report none.json", 1, "none.json: No such file"),
        ("nmt report .", 1, "directory"),
        ("nmt report /dev/zero", 1, "not a JSON snapshot"),
        ("head -c 900 a.json | nmt report -", 1, "cut short"),
        ("nmt diff a.json a.json --format json | nmt report -", 1, "a diff"),
        ("nmt report a.json -o a.json --format html", 1, "would overwrite"),
        ("nmt report a.json -o none/r.txt", 1, "cannot write none/r.txt"),
        ("nmt report a.json > /dev/full", 1, "No space left"),
        ("nmt diff a.json", 2, "name a second"),
        ("nmt diff a.json a.json -o d.pprof", 2, "no pprof form"),
    ] {
        let (code, stdout, stderr) = shell(directory.path(), line);
        assert_eq!(
            (code, stdout.as_str(), stderr.lines().count()),
            (status, "", 1),
            "{line}: {stderr}"
        );
        assert!(stderr.contains(cause), "{line}: {stderr}");
    }
    assert_eq!(fs::read_to_string(directory.path().join("a.json")).unwrap(), SAMPLE);
    assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
}

/// Everything in `old` is in `new`, which may have more fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(name, old)| keeps(&new[name], old))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        // Reading a fraction may move its last digit.
        _ if old.is_f64() => {
            new.as_f64().zip(old.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-12)
        }
        _ => new == old,
    }
}

/// The fixture is a real trace of `tests/programs/zlib_leak.py`. Never regenerate it.
#[test]
fn a_snapshot_of_format_1_still_opens() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let render = |format: &str| {
        let (status, stdout, stderr) =
            shell(&fixtures, &format!("nmt report format-1.json --format {format}"));
        assert_eq!((status, stderr.as_str()), (0, ""));
        stdout
    };
    for format in ["text", "folded", "flamegraph", "html"] {
        assert!(render(format).contains("deflateInit2_"), "{format}");
    }
    let saved = include_str!("fixtures/format-1.json").parse().unwrap();
    assert!(keeps(&render("json").parse().unwrap(), &saved));
}
