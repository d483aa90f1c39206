//! Cgroups that have every label between them.

use std::{
    io::{BufRead as _, BufReader, Write as _},
    os::unix::net::UnixListener,
    thread,
};

use collector_tests::{
    cgroup::{Cgroup, Sandbox},
    online_cpus,
    worker::Worker,
};
use serde_json::json;
use tempfile::TempDir;

use crate::names::{make_pod, name_the_pod};

pub struct NamedCgroups {
    pub sandbox: Sandbox,
    pub container: Cgroup,
    service: Cgroup,
    /// The kubelet's logs, and the socket of a mock Docker.
    sources: TempDir,
}

impl NamedCgroups {
    pub fn create() -> Self {
        let sandbox = Sandbox::new();
        let [_, container] = make_pod(&sandbox);
        let service = sandbox.make("outer.service/inner.service");
        sandbox.make("slurmstepd.scope/job_4711/step_batch");
        sandbox.make(r"machine.slice/machine-qemu\x2d1\x2dguest.scope");

        let sources = tempfile::tempdir().unwrap();
        name_the_pod(sources.path());
        let docker = UnixListener::bind(sources.path().join("docker.sock")).unwrap();
        thread::spawn(move || answer_as_docker(&docker));
        Self { sandbox, container, service, sources }
    }

    /// The options that choose all these cgroups, and say where the kubelet's names are.
    pub fn options(&self) -> String {
        let logs = self.sources.path().display();
        format!("--cgroups {} --depth all --kubelet-logs {logs}", self.sandbox.path)
    }

    /// The options that add the image and a pod label. Those arrive some time after the start.
    pub fn docker_options(&self) -> String {
        format!("--docker {}/docker.sock --pod-labels app", self.sources.path().display())
    }

    /// Makes two of the cgroups compete for one CPU for a moment.
    pub fn compete(&self) {
        let cpu = online_cpus()[0];
        let mut first = Worker::inside(&self.container).on_cpu(cpu);
        let mut second = Worker::inside(&self.service).on_cpu(cpu);
        first.tell("burn 30");
        second.ask("burn 30");
        first.finish();
    }
}

fn answer_as_docker(listener: &UnixListener) {
    let containers = json!([{
        "Id": "a1".repeat(32),
        "Names": ["/nginx"],
        "Image": "nginx:1.27@sha256:1f",
        "Labels": {"app": "web"},
    }]);
    for mut stream in listener.incoming().flatten() {
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
        // The client may have been stopped meanwhile.
        let _ = write!(stream, "HTTP/1.1 200 OK\r\n\r\n{containers}");
    }
}
