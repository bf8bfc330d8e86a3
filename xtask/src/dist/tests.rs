//! The layout of the image and of the RPM, around a stand-in for the binary.

use std::fs;
use std::path::Path;
use std::process::Command;

use nmt_trace_tests::{stdout_of, workspace_root};
use serde_json::{Value, json};

use super::{image, rpm};

/// It answers `completions SHELL` and `man-pages DIRECTORY`.
const STAND_IN: &str = r#"#!/bin/sh
if [ "$1" = man-pages ]; then mkdir "$2" && echo page > "$2/nmt-trace.1"; else echo "$2"; fi
"#;

fn shell(directory: &Path, script: &str) -> String {
    stdout_of(Command::new("sh").args(["-ec", script, STAND_IN]).current_dir(directory))
}

fn directory_with_stand_in() -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    // A file that this process had open for writing could be busy in another test's fork.
    shell(home.path(), r#"printf %s "$0" > tracer; chmod 700 tracer"#);
    home
}

#[test]
fn the_image_runs_the_binary_under_the_name_that_the_manifest_and_the_readme_use() {
    let home = directory_with_stand_in();
    let (home, name) = (home.path(), image::name());
    let archive = image::build(&home.join("tracer"), home).unwrap();
    shell(home, &format!("mkdir layout; tar -xf {} -C layout", archive.display()));
    let json = |path: &str| fs::read_to_string(home.join(path)).unwrap().parse::<Value>().unwrap();

    // Unpacking checks each digest.
    shell(home, &format!("umoci unpack --rootless --image layout:{name} bundle"));
    assert_eq!(json("bundle/config.json")["process"]["args"], json!(["/usr/bin/nmt-trace"]));
    assert_eq!(fs::read_to_string(home.join("bundle/rootfs/usr/bin/nmt-trace")).unwrap(), STAND_IN);

    let docker = &json("layout/manifest.json")[0];
    assert_eq!(docker["RepoTags"], json!([name]));
    let config = json(&format!("layout/{}", docker["Config"].as_str().unwrap()));
    assert_eq!([&config["os"], &config["architecture"]], ["linux", "amd64"]);
    let layer = docker["Layers"][0].as_str().unwrap();
    let listed = shell(home, &format!("tar --numeric-owner -tvf layout/{layer} usr/bin/nmt-trace"));
    assert!(listed.starts_with("-rwxr-xr-x 0/0 "), "{listed}");

    for user in ["packaging/daemonset.yml", "README.md", "docs/daemon.md"] {
        let text = fs::read_to_string(workspace_root().join(user)).unwrap();
        assert!(text.contains(&name), "{user} does not name {name}");
    }
}

#[test]
fn the_rpm_belongs_to_root_needs_only_a_shell_and_keeps_an_edited_configuration() {
    let home = directory_with_stand_in();
    let package = rpm::build(&home.path().join("tracer"), home.path()).unwrap();
    let query = |format: &str| {
        let mut rpm = Command::new("rpm");
        rpm.arg("--dbpath").arg(home.path().join("database"));
        stdout_of(rpm.args(["--query", "--queryformat", format, "--package"]).arg(&package))
    };
    assert_eq!(Some(query("%{NVRA}.rpm").as_ref()), package.file_name());
    let needs = query("[%{REQUIRENAME}\n]");
    assert!(needs.lines().all(|it| it == "/bin/sh" || it.starts_with("rpmlib(")), "{needs}");

    let files = query("[%{FILEMODES:perms} %{FILEUSERNAME} %{FILENAMES} %{FILEFLAGS:fflags}\n]");
    let files = Vec::from_iter(files.lines().map(str::trim_end));
    for expected in [
        "-rwxr-xr-x root /usr/bin/nmt-trace",
        "-rw-r--r-- root /etc/nmt-trace/daemon.toml cn",
        "-rw-r--r-- root /usr/lib/systemd/system/nmt-trace.service",
        "-rw-r--r-- root /usr/share/nmt-trace/alerts.yml",
        "-rw-r--r-- root /usr/share/zsh/site-functions/_nmt-trace",
        "-rw-r--r-- root /usr/share/man/man1/nmt-trace.1.gz d",
    ] {
        assert!(files.contains(&expected), "no {expected} in {files:#?}");
    }
    // It must not claim a directory of the system's.
    assert!(files.iter().all(|it| it.contains("nmt-trace")), "{files:#?}");
}
