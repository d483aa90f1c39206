//! `/metrics`, `/healthz` and `/readyz`, with a bound on everything that a client can take.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    convert::Infallible,
    io::Write as _,
    net::IpAddr,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::{Duration, Instant},
};

use flate2::{Compression, write::GzEncoder};
use hyper::{
    HeaderMap, Method, Request, Response, StatusCode,
    body::{Bytes, Frame, Incoming},
    header::{self, HeaderName, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::{JoinHandle, spawn_local},
    time::{sleep, timeout},
};

use super::{
    access::Access,
    exposition::{Dialect, Exposition},
    handle::EngineHandle,
    scrapers::Scraper,
};

const MAX_CONNECTIONS: usize = 64;
/// For a request's head, and for what of an answer waits for the socket.
const MAX_BUFFER: usize = 16 << 10;
/// For a handshake, and for the next request's head. It outlasts the usual pauses between scrapes.
const TIMEOUT: Duration = Duration::from_secs(75);
/// For a client to take a whole answer.
const ANSWER_TIME: Duration = Duration::from_secs(60);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Site {
    pub engine: EngineHandle,
    pub access: RefCell<Access>,
}

/// When the answer that a connection is sending began.
type Busy = Rc<Cell<Option<Instant>>>;

pub async fn serve(listener: TcpListener, site: Rc<Site>) {
    let mut open: VecDeque<(JoinHandle<()>, Busy)> = VecDeque::new();
    loop {
        let Ok((stream, client)) = listener.accept().await else {
            sleep(ACCEPT_RETRY).await;
            continue;
        };
        open.retain(|(task, _)| !task.is_finished());
        // Clients that connect and say nothing must not keep a scraper out.
        if open.len() >= MAX_CONNECTIONS {
            let idle = open.iter().position(|(_, busy)| busy.get().is_none());
            if let Some((task, _)) = open.remove(idle.unwrap_or(0)) {
                task.abort();
            }
        }
        let busy = Busy::default();
        open.push_back((
            spawn_local(connect(stream, client.ip(), site.clone(), busy.clone())),
            busy,
        ));
        tokio::task::yield_now().await;
    }
}

async fn connect(stream: TcpStream, client: IpAddr, site: Rc<Site>, busy: Busy) {
    let _ = stream.set_nodelay(true);
    let tls = site.access.borrow().tls.clone();
    match tls {
        None => serve_connection(stream, client, site, busy).await,
        Some(tls) => {
            if let Ok(Ok(stream)) = timeout(TIMEOUT, tls.accept(stream)).await {
                serve_connection(stream, client, site, busy).await;
            }
        }
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    client: IpAddr,
    site: Rc<Site>,
    busy: Busy,
) {
    let service = service_fn(|request| {
        let (site, busy) = (site.clone(), busy.clone());
        async move { Ok::<_, Infallible>(site.answer(&request, client, busy).await) }
    });
    let mut server = http1::Builder::new();
    // A client may well close its side once it has asked.
    server
        .timer(TokioTimer::new())
        .header_read_timeout(TIMEOUT)
        .max_buf_size(MAX_BUFFER)
        .half_close(true);
    let too_slow = async {
        while busy.get().is_none_or(|since| since.elapsed() < ANSWER_TIME) {
            sleep(
                busy.get().map_or(ANSWER_TIME, |since| ANSWER_TIME.saturating_sub(since.elapsed())),
            )
            .await;
        }
    };
    tokio::select! {
        _ = server.serve_connection(TokioIo::new(stream), service) => {}
        () = too_slow => {}
    }
}

impl Site {
    async fn answer(
        &self,
        request: &Request<Incoming>,
        client: IpAddr,
        busy: Busy,
    ) -> Response<Body> {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return with(
                plain(StatusCode::METHOD_NOT_ALLOWED, "use GET"),
                header::ALLOW,
                "GET, HEAD",
            );
        }
        let headers = request.headers();
        let given = headers.get(header::AUTHORIZATION).map_or(&[][..], HeaderValue::as_bytes);
        match request.uri().path() {
            "/metrics" if self.access.borrow().admits(given) => {
                self.metrics(headers, client, busy).await
            }
            "/metrics" => with(
                plain(StatusCode::UNAUTHORIZED, "send the token as Authorization: Bearer TOKEN"),
                header::WWW_AUTHENTICATE,
                "Bearer",
            ),
            "/healthz" => plain(StatusCode::OK, "ok"),
            "/readyz" if self.engine.is_healthy().await => plain(StatusCode::OK, "ok"),
            "/readyz" => {
                plain(StatusCode::SERVICE_UNAVAILABLE, "the last drain failed; see the log")
            }
            "/" => plain(StatusCode::OK, "collector: /metrics, /healthz and /readyz"),
            _ => plain(
                StatusCode::NOT_FOUND,
                "not found; the routes are /metrics, /healthz and /readyz",
            ),
        }
    }

    async fn metrics(&self, headers: &HeaderMap, client: IpAddr, busy: Busy) -> Response<Body> {
        busy.set(Some(Instant::now()));
        let sending = Sending(busy);
        let user_agent = headers.get(header::USER_AGENT).map_or(&[][..], HeaderValue::as_bytes);
        let scraper = Scraper::Http { address: client, user_agent: user_agent.into() };
        let snapshot = match self.engine.snapshot(scraper).await {
            Ok(snapshot) => snapshot,
            Err(failure) => return plain(StatusCode::SERVICE_UNAVAILABLE, &failure.to_string()),
        };

        let [open, text] = ["application/openmetrics-text", "text/plain"]
            .map(|kind| quality(headers, header::ACCEPT, kind));
        let dialect =
            if open > 0.0 && open >= text { Dialect::OpenMetrics } else { Dialect::Prometheus };
        let chunks = Exposition::new(snapshot, dialect);
        let response = if quality(headers, header::ACCEPT_ENCODING, "gzip") > 0.0 {
            with(Body::answer(gzipped(chunks), Some(sending)), header::CONTENT_ENCODING, "gzip")
        } else {
            Body::answer(chunks, Some(sending))
        };
        let response = with(response, header::VARY, "Accept, Accept-Encoding");
        with(response, header::CONTENT_TYPE, dialect.content_type())
    }
}

/// The highest `q` with which a header lists `wanted`; 0 if it does not.
fn quality(headers: &HeaderMap, name: HeaderName, wanted: &str) -> f32 {
    let lists = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    let of = |item: &str| {
        let mut parts = item.split(';').map(str::trim);
        parts.next().filter(|first| first.eq_ignore_ascii_case(wanted))?;
        Some(
            parts
                .find_map(|part| part.strip_prefix(['q', 'Q'])?.strip_prefix('=')?.parse().ok())
                .unwrap_or(1.0),
        )
    };
    lists.flat_map(|list| list.split(',')).filter_map(of).fold(0.0, f32::max)
}

fn gzipped(mut chunks: impl Iterator<Item = Vec<u8>>) -> impl Iterator<Item = Vec<u8>> {
    let mut encoder = Some(GzEncoder::new(Vec::new(), Compression::fast()));
    let next = move || match (chunks.next(), encoder.as_mut()?) {
        (Some(chunk), encoder) => {
            encoder.write_all(&chunk).ok().map(|()| std::mem::take(encoder.get_mut()))
        }
        (None, _) => encoder.take()?.finish().ok(),
    };
    std::iter::from_fn(next).filter(|chunk| !chunk.is_empty())
}

fn plain(status: StatusCode, text: &str) -> Response<Body> {
    let mut response = Body::answer(std::iter::once(format!("{text}\n").into_bytes()), None);
    *response.status_mut() = status;
    with(response, header::CONTENT_TYPE, "text/plain; charset=utf-8")
}

fn with(mut response: Response<Body>, name: HeaderName, value: &'static str) -> Response<Body> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

/// Marks its connection as busy for as long as it lives.
struct Sending(Busy);

impl Drop for Sending {
    fn drop(&mut self) {
        self.0.set(None);
    }
}

struct Body {
    chunks: Box<dyn Iterator<Item = Vec<u8>>>,
    _sending: Option<Sending>,
}

impl Body {
    fn answer(
        chunks: impl Iterator<Item = Vec<u8>> + 'static,
        sending: Option<Sending>,
    ) -> Response<Self> {
        Response::new(Self { chunks: Box::new(chunks), _sending: sending })
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.chunks.next().map(|chunk| Ok(Frame::data(chunk.into()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_is_read_with_its_weights() {
        let weight = |list: &'static str| {
            let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(list))]);
            quality(&headers, header::ACCEPT, "gzip")
        };
        let lists = ["GZIP", "br, gzip;v=1; q=0.5", "gzip;q=0", "notgzip", "gzip;q=0.1,gzip;q=0.7"];
        assert_eq!(lists.map(weight), [1.0, 0.5, 0.0, 0.0, 0.7]);
    }
}
