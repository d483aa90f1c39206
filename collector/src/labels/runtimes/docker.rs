//! Docker's Engine API, which Podman serves too.

use std::collections::HashMap;

use http_body_util::Empty;
use hyper::{Request, body::Bytes, client::conn::http1};
use serde::Deserialize;

use super::client::{QueryError, Socket, body_of, take_pod_labels};
use crate::labels::{Labels, source::Listing};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Container {
    id: String,
    names: Option<Vec<String>>,
    image: Option<String>,
    labels: Option<HashMap<String, String>>,
}

pub async fn list(socket: Socket, pod_labels: &[String]) -> Result<Listing, QueryError> {
    let (mut client, connection) = http1::handshake(socket).await?;
    tokio::spawn(connection);
    // Stopped ones too: a short container has ended by the time that we ask.
    let request = Request::get("/containers/json?all=true").header("host", "localhost");
    let response = client.send_request(request.body(Empty::<Bytes>::new())?).await?;
    let containers: Vec<Container> = serde_json::from_slice(&body_of(response).await?.to_bytes())?;

    let mut listing = Listing::new();
    for Container { id, names, image, labels: all } in containers {
        let (all, mut labels) = (all.unwrap_or_default(), Labels::default());
        let of_kubernetes =
            |key: &str| all.get(&format!("io.kubernetes.{key}")).map(String::as_str);
        for (name, key) in
            [("pod_uid", "pod.uid"), ("pod", "pod.name"), ("namespace", "pod.namespace")]
        {
            labels.set(name, of_kubernetes(key).unwrap_or_default());
        }
        take_pod_labels(&mut labels, pod_labels, &all);
        if of_kubernetes("docker.type") == Some("podsandbox") {
            listing.extend(of_kubernetes("pod.uid").map(|uid| (uid.into(), labels.clone())));
        }
        // A name with a further slash is another container's link to this one.
        let mut own = names.iter().flatten().map(|name| name.trim_start_matches('/'));
        let name = of_kubernetes("container.name").or(own.find(|name| !name.contains('/')));
        labels.set("container", name.unwrap_or_default());
        labels.set("image", image.unwrap_or_default());
        listing.insert(id, labels);
    }
    Ok(listing)
}
