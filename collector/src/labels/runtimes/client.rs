//! What the clients of CRI and of Docker's API share.

use std::collections::HashMap;

use http_body_util::{BodyExt as _, Collected, Limited};
use hyper::{
    Response,
    body::{Bytes, Incoming},
};
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;

use crate::labels::{Labels, field_of_pod_label};

/// Four times what the kubelet accepts.
pub const MAX_ANSWER: usize = 64 << 20;

pub type QueryError = Box<dyn std::error::Error + Send + Sync>;
pub type Socket = TokioIo<UnixStream>;

pub async fn body_of(response: Response<Incoming>) -> Result<Collected<Bytes>, QueryError> {
    if !response.status().is_success() {
        return Err(format!("it answers {}", response.status()).into());
    }
    Limited::new(response.into_body(), MAX_ANSWER).collect().await
}

pub fn take_pod_labels(labels: &mut Labels, wanted: &[String], all: &HashMap<String, String>) {
    for (key, value) in wanted.iter().filter_map(|key| all.get_key_value(key)) {
        labels.set(field_of_pod_label(key), value);
    }
}
