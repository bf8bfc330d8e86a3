//! The container image: the static binary and its licences, in an OCI archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::contents::{self, VERSION};
use crate::shell;

/// Runtimes differ in what they put before a bare name, and may then look for it in a registry.
pub fn name() -> String {
    format!("localhost/nmt-trace:{VERSION}")
}

pub fn build(tracer: &Path, out: &Path) -> Result<PathBuf> {
    let work = tempfile::tempdir()?;
    let image = format!("--image=layout:{}", name());
    let umoci =
        |arguments: &[&str]| shell::run(Command::new("umoci").args(arguments).current_dir(&work));
    umoci(&["init", "--layout=layout"])?;
    umoci(&["new", &image])?;
    // `umoci insert` would be shorter, but Debian 12's leaves the layer's tar file cut short.
    umoci(&["unpack", &image, "--rootless", "bundle"])?;
    let root = work.path().join("bundle/rootfs");
    fs::create_dir_all(root.join("usr/bin"))?;
    fs::copy(tracer, root.join("usr/bin/nmt-trace"))?;
    fs::write(root.join("LICENSE"), contents::licences()?)?;
    contents::make_readable(&root)?;
    umoci(&["repack", &image, "bundle"])?;
    let program = ["--config.entrypoint=/usr/bin/nmt-trace", "--config.env=PATH=/usr/bin"];
    umoci(&[&["config", &image, "--os=linux", "--architecture=amd64"], &program[..]].concat())?;
    umoci(&["gc", "--layout=layout"])?;

    let layout = work.path().join("layout");
    fs::write(layout.join("manifest.json"), docker_manifest(&layout)?.to_string())?;
    contents::make_readable(&layout)?;
    let archive = out.join(format!("nmt-trace-{VERSION}-image.tar"));
    let mut tar = Command::new("tar");
    tar.args(["--create", "--owner=0", "--group=0", "--file"]).arg(&archive).current_dir(layout);
    shell::run(tar.args(["oci-layout", "index.json", "manifest.json", "blobs"]))?;
    Ok(archive)
}

/// Unless it keeps its images in containerd, Docker finds the same blobs only through this.
fn docker_manifest(layout: &Path) -> Result<Value> {
    let read = |path: &str| anyhow::Ok(fs::read_to_string(layout.join(path))?.parse::<Value>()?);
    let manifest = read(&blob(&read("index.json")?["manifests"][0])?)?;
    let (config, layer) = (blob(&manifest["config"])?, blob(&manifest["layers"][0])?);
    Ok(json!([{ "Config": config, "RepoTags": [name()], "Layers": [layer] }]))
}

fn blob(descriptor: &Value) -> Result<String> {
    let digest = descriptor["digest"].as_str().context("umoci wrote no digest")?;
    Ok(format!("blobs/{}", digest.replace(':', "/")))
}
