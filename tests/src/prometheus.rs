//! A running Prometheus.

use std::{fs, net::SocketAddr};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    peers::{Peers, curl, deploy, free_address},
    run::Run,
    wait_until,
};

pub struct Prometheus {
    _run: Run,
    address: SocketAddr,
    _directory: TempDir,
}

impl Prometheus {
    /// With a configuration of `deploy/prometheus`, in which these texts are replaced, and with
    /// short intervals in it and in the rules.
    pub fn start(peers: Peers, configuration: &str, changes: &[(&str, &str)]) -> Self {
        let (directory, address) = (tempfile::tempdir().unwrap(), free_address());
        let mut text = fs::read_to_string(deploy("prometheus").join(configuration)).unwrap();
        for (from, to) in [(": 15s", ": 1s"), (": 1m", ": 1s")].iter().chain(changes) {
            assert!(text.contains(from), "{configuration} has no {from:?}");
            text = text.replace(from, to);
        }
        fs::write(directory.path().join("prometheus.yml"), text).unwrap();
        let rules = fs::read_to_string(deploy("prometheus/rules.yml")).unwrap();
        let rules = rules.replace("[5m]", "[10s]").replace("for: 10m", "for: 1s");
        fs::write(directory.path().join("rules.yml"), rules).unwrap();
        let mut call = peers.call("prometheus").words(format!(
            "--config.file=prometheus.yml --storage.tsdb.path=data --web.listen-address={address}"
        ));
        call.0.current_dir(&directory);
        let mut run = call.spawn(None);
        wait_until("Prometheus is ready", || {
            assert!(run.is_running(), "{}", run.stderr_so_far());
            curl(&format!("http://{address}/-/ready")).output().code == Some(0)
        });
        Self { _run: run, address, _directory: directory }
    }

    /// The `data` of an answer from its API, which must be a success.
    #[track_caller]
    pub fn api(&self, path: &str, parameter: &str) -> Value {
        let call = curl(&format!("http://{}/api/v1/{path}", self.address));
        let ended = call.words("--get --data-urlencode").arg(parameter).output();
        assert_eq!(ended.code, Some(0), "{parameter}: {ended:?}");
        serde_json::from_str::<Value>(&ended.stdout).unwrap()["data"].take()
    }

    /// The labels and the value of each series that a query gives.
    #[track_caller]
    pub fn query(&self, query: &str) -> Vec<(Value, f64)> {
        let data = self.api("query", &format!("query={query}"));
        let sample = |series: &Value| {
            (series["metric"].clone(), series["value"][1].as_str().unwrap().parse().unwrap())
        };
        data["result"].as_array().unwrap().iter().map(sample).collect()
    }

    /// Waits until a query gives one series, with this value, and returns its labels.
    #[track_caller]
    pub fn await_value(&self, query: &str, value: f64) -> Value {
        let mut labels = None;
        wait_until(&format!("{query} is {value}"), || {
            if let [(own, found)] = &self.query(query)[..] {
                labels = (*found == value).then(|| own.clone());
            }
            labels.is_some()
        });
        labels.unwrap()
    }
}
