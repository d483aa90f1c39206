//! A runtime as a source of labels.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use http_body_util::LengthLimitError;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use super::{
    client::{MAX_ANSWER, QueryError},
    cri, docker,
};
use crate::{
    error::{Failure, Result},
    labels::{
        Sources,
        source::{Listing, Source},
    },
    text::escape_os,
};

const TIMEOUT: Duration = Duration::from_secs(5);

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
    fn query(&self) -> Result<Listing, QueryError> {
        let query = async {
            let socket = TokioIo::new(UnixStream::connect(&self.socket).await?);
            match self.api {
                Api::Cri => cri::list(socket, &self.pod_labels).await,
                Api::Docker => docker::list(socket, &self.pod_labels).await,
            }
        };
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?
            .block_on(async { tokio::time::timeout(TIMEOUT, query).await })
            .map_err(|_| format!("no answer in {TIMEOUT:?}"))?
    }
}

impl Source for Runtime {
    fn list(&mut self) -> Result<Option<Listing>> {
        self.query().map(Some).map_err(|error| {
            let option = if matches!(self.api, Api::Cri) { "--cri" } else { "--docker" };
            let failure = Failure::new(format!("cannot ask {}", escape_os(&self.socket)));
            if error.is::<LengthLimitError>() {
                return failure
                    .with_cause(format!("its answer is larger than {} MiB", MAX_ANSWER >> 20))
                    .with_hint(format!(
                        "remove the containers that have exited, or remove {option}"
                    ));
            }
            failure
                .with_cause(escape_os(error.to_string()))
                .with_hint(format!("check {option}, and that the runtime is up"))
        })
    }
}
