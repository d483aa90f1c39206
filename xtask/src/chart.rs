//! The Helm chart, and the plain manifest that is generated from it.

use std::{fs, path::PathBuf, process::Command};

use anyhow::{Result, ensure};

use crate::{
    conda,
    shell::{Run as _, root},
};

const HELM: &str = "4";
const MANIFEST: &str = "deploy/kubernetes/collector.yaml";
/// A release cannot create the namespace that it is installed in.
const HEADER: &str = "\
# Generated from deploy/helm/collector by `cargo xtask manifest`. Replace localhost/ in the image's
# name with your registry.
apiVersion: v1
kind: Namespace
metadata:
  name: collector
  labels:
    # The baseline Pod Security level allows neither hostPath volumes nor BPF and PERFMON.
    pod-security.kubernetes.io/enforce: privileged
";

#[derive(clap::Args)]
pub struct Args {
    /// Change nothing, and fail if the manifest is not up to date
    #[arg(long)]
    check: bool,
}

/// The directory of `helm`.
pub fn helm() -> Result<PathBuf> {
    conda::programs(&format!("helm-{HELM}"), &["--no-deps", &format!("kubernetes-helm={HELM}")])
}

pub fn render(options: &[&str]) -> Result<String> {
    Command::new(helm()?.join("helm"))
        .args(["template", "collector", "deploy/helm/collector", "--namespace=collector"])
        .args(options)
        .current_dir(root())
        .text()
}

pub fn write_manifest(args: &Args) -> Result<()> {
    let rendered = render(&["--set=dashboard.enabled=false"])?;
    let lines = rendered.lines().filter(|line| !line.is_empty() && !line.starts_with("# Source: "));
    let manifest = lines.fold(HEADER.to_owned(), |text, line| text + line + "\n");
    let path = root().join(MANIFEST);
    if args.check {
        ensure!(
            fs::read_to_string(path)? == manifest,
            "{MANIFEST} differs from the chart: run `cargo xtask manifest`"
        );
        return Ok(());
    }
    Ok(fs::write(path, manifest)?)
}
