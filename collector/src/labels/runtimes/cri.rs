//! Kubernetes' Container Runtime Interface, version 1: gRPC, of which unary calls are enough.

use std::collections::HashMap;

use http_body_util::Full;
use hyper::{HeaderMap, Request, body::Bytes, client::conn::http2};
use hyper_util::rt::TokioExecutor;
use prost::Message;

use super::client::{QueryError, Socket, body_of, take_pod_labels};
use crate::labels::{Labels, source::Listing};

/// What comes before a gRPC message: a flag for compression, and its length.
const FRAME: usize = 5;

// The fields that we read, under their numbers in cri-api's `api.proto`.

/// Each of the three answers is a list in field 1.
#[derive(Message)]
struct List {
    #[prost(bytes = "bytes", repeated, tag = "1")]
    items: Vec<Bytes>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(message, required, tag = "2")]
    metadata: SandboxMetadata,
    #[prost(map = "string, string", tag = "5")]
    labels: HashMap<String, String>,
}

#[derive(Message)]
struct SandboxMetadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

#[derive(Message)]
struct Container {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, tag = "2")]
    sandbox: String,
    #[prost(message, required, tag = "3")]
    metadata: ContainerMetadata,
    #[prost(message, required, tag = "4")]
    image: ImageSpec,
}

#[derive(Message)]
struct ContainerMetadata {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct ImageSpec {
    #[prost(string, tag = "1")]
    image: String,
    #[prost(string, tag = "18")]
    user_specified_image: String,
}

#[derive(Message)]
struct Image {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(string, repeated, tag = "2")]
    tags: Vec<String>,
}

type Client = http2::SendRequest<Full<Bytes>>;

pub async fn list(socket: Socket, pod_labels: &[String]) -> Result<Listing, QueryError> {
    let (mut client, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
    tokio::spawn(connection);
    // Containers first, so that each one's sandbox is in the later list.
    let containers: Vec<Container> = call(&mut client, "RuntimeService/ListContainers").await?;
    let sandboxes: Vec<Sandbox> = call(&mut client, "RuntimeService/ListPodSandbox").await?;

    // The kubelet gives the runtime an image's id, and only from 1.28 the name beside it.
    let mut images: Vec<Image> = Vec::new();
    if containers.iter().any(|container| container.image.user_specified_image.is_empty()) {
        images = call(&mut client, "ImageService/ListImages").await.unwrap_or_default();
    }
    let tags: HashMap<_, _> =
        images.iter().filter_map(|image| Some((&image.id, image.tags.first()?))).collect();

    let mut listing = Listing::new();
    for Sandbox { id, metadata, labels: all } in sandboxes {
        let mut labels = Labels::default();
        labels.set("pod_uid", &metadata.uid);
        labels.set("pod", metadata.name);
        labels.set("namespace", metadata.namespace);
        take_pod_labels(&mut labels, pod_labels, &all);
        listing.insert(metadata.uid, labels.clone());
        listing.insert(id, labels);
    }
    for Container { id, sandbox, metadata, image } in containers {
        let mut labels = listing.get(&sandbox).cloned().unwrap_or_default();
        let written = Some(&image.user_specified_image).filter(|name| !name.is_empty());
        labels.set("container", metadata.name);
        labels.set("image", written.or(tags.get(&image.image).copied()).unwrap_or(&image.image));
        listing.insert(id, labels);
    }
    Ok(listing)
}

/// With an empty request, which filters nothing.
async fn call<T: Message + Default>(
    client: &mut Client,
    method: &str,
) -> Result<Vec<T>, QueryError> {
    let request = Request::post(format!("http://localhost/runtime.v1.{method}"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .body(Full::new(Bytes::from_static(&[0; FRAME])))?;
    let response = client.send_request(request).await?;
    let headers = response.headers().clone();
    let body = body_of(response).await?;
    check(body.trailers().unwrap_or(&headers), method)?;
    let mut message = body.to_bytes();
    if message.len() < FRAME || message[0] != 0 {
        return Err("the answer is not a plain gRPC message".into());
    }
    let items = List::decode(message.split_off(FRAME))?.items;
    Ok(items.into_iter().map(T::decode).collect::<Result<_, _>>()?)
}

fn check(trailers: &HeaderMap, method: &str) -> Result<(), QueryError> {
    let field = |name| trailers.get(name).and_then(|value| value.to_str().ok());
    match field("grpc-status") {
        Some("0") => Ok(()),
        _ => Err(format!("{method}: {}", field("grpc-message").unwrap_or("it is not CRI")).into()),
    }
}
