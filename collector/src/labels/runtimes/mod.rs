//! Asking a container runtime, over its socket. Nothing but lists is ever asked for.

mod cri;
mod docker;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    time::Duration,
};

use http_body_util::{BodyExt as _, Collected, LengthLimitError, Limited};
use hyper::{
    Response,
    body::{Bytes, Incoming},
};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::{
    Labels, Sources, field_of_pod_label,
    source::{Listing, Source},
};
use crate::{error::Result, text::escape_os};

const TIMEOUT: Duration = Duration::from_secs(5);
/// Four times what the kubelet accepts.
const MAX_ANSWER: usize = 64 << 20;

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Socket = TokioIo<UnixStream>;

#[derive(Clone, Copy)]
enum Api {
    Cri,
    Docker,
}

struct Runtime {
    api: Api,
    socket: PathBuf,
    pod_labels: Vec<String>,
}

pub fn all(sources: &Sources) -> Result<Vec<Box<dyn Source>>> {
    let runtime = |api, socket: &Path| -> Box<dyn Source> {
        // As the kubelet and Docker spell a socket.
        let bare = socket.to_str().and_then(|socket| socket.strip_prefix("unix://"));
        let socket = bare.map_or(socket.into(), PathBuf::from);
        Box::new(Runtime { api, socket, pod_labels: sources.pod_labels.clone() })
    };
    let sockets = [(Api::Cri, &sources.cri), (Api::Docker, &sources.docker)];
    Ok(sockets.into_iter().filter_map(|(api, path)| Some(runtime(api, path.as_ref()?))).collect())
}

impl Runtime {
    fn ask(&self) -> Result<Listing, Failure> {
        let question = async {
            let socket = TokioIo::new(UnixStream::connect(&self.socket).await?);
            match self.api {
                Api::Cri => cri::list(socket, &self.pod_labels).await,
                Api::Docker => docker::list(socket, &self.pod_labels).await,
            }
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async { tokio::time::timeout(TIMEOUT, question).await })
            .map_err(|_| format!("no answer in {TIMEOUT:?}"))?
    }
}

impl Source for Runtime {
    fn list(&mut self) -> Result<Option<Listing>, String> {
        self.ask().map(Some).map_err(|failure| {
            let option = if matches!(self.api, Api::Cri) { "--cri" } else { "--docker" };
            if failure.is::<LengthLimitError>() {
                let (socket, most) = (escape_os(&self.socket), MAX_ANSWER >> 20);
                return format!(
                    "cannot ask {socket}: its answer is larger than {most} MiB; remove the containers that have ended, or drop {option}"
                );
            }
            let [socket, failure] = [escape_os(&self.socket), escape_os(failure.to_string())];
            format!("cannot ask {socket}: {failure}; check {option}, and that the runtime is up")
        })
    }
}

async fn body_of(response: Response<Incoming>) -> Result<Collected<Bytes>, Failure> {
    if !response.status().is_success() {
        return Err(format!("it answers {}", response.status()).into());
    }
    Limited::new(response.into_body(), MAX_ANSWER).collect().await
}

fn take_pod_labels(labels: &mut Labels, wanted: &[String], all: &HashMap<String, String>) {
    for (key, value) in wanted.iter().filter_map(|key| all.get_key_value(key)) {
        labels.set(field_of_pod_label(key), value);
    }
}
