//! Debug files from the servers in `DEBUGINFOD_URLS`. The variables and the layout of the cache are
//! those of elfutils, so gdb and perf find the same files.

use std::{
    env,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process,
    time::Duration,
};

use ureq::{
    Agent,
    tls::{Certificate, RootCerts, TlsConfig},
};

use crate::{
    error::Failure,
    profile::elf::has_build_id,
    runtime::tls::provider,
    text::{escape, escape_os, hex},
};

const MAX_FILE_BYTES: u64 = 8 << 30;

struct Server {
    url: String,
    agent: Agent,
    /// It is not asked again, since each try could take a long time.
    has_failed: bool,
}

pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    pub warnings: Vec<Failure>,
}

/// A number of seconds, where 0 or less means no limit.
fn time_limit(name: &str, default: i64) -> Result<Option<Duration>, Failure> {
    let text = env::var_os(name).unwrap_or_default();
    let seconds = match text.to_string_lossy().trim() {
        "" => default,
        text => text.parse::<i32>().map(i64::from).map_err(|_| {
            Failure::usage(format!("{name} is not a number: {}", escape(text.as_bytes())))
                .with_hint("give whole seconds, or 0 for no limit")
        })?,
    };
    Ok((seconds > 0).then(|| Duration::from_secs(seconds as u64)))
}

fn cache_directory() -> Option<PathBuf> {
    let path = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let caches = || path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
    path("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches()?.join("debuginfod_client")))
}

fn system_tls() -> TlsConfig {
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots: Vec<_> = roots.iter().map(|der| Certificate::from_der(der).to_owned()).collect();
    TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::new_with_certs(&roots))
        .build()
}

impl Debuginfod {
    /// `None` if no server is set.
    pub fn from_environment() -> Result<Option<Self>, Failure> {
        let urls = env::var_os("DEBUGINFOD_URLS").unwrap_or_default();
        let mut servers = Vec::new();
        // The other words are elfutils' settings for signatures.
        for url in
            urls.to_string_lossy().split_whitespace().filter(|word| !word.starts_with("ima:"))
        {
            let url = if url.contains("://") { url.into() } else { format!("http://{url}") };
            let wait = time_limit("DEBUGINFOD_TIMEOUT", 90)?;
            let agent = Agent::config_builder()
                .timeout_connect(wait)
                .timeout_recv_response(wait)
                .timeout_global(time_limit("DEBUGINFOD_MAXTIME", 600)?)
                .user_agent(concat!("collector/", env!("CARGO_PKG_VERSION")));
            // The library tunnels, which proxies allow for HTTPS only.
            let agent = if url.starts_with("https:") {
                agent.tls_config(system_tls())
            } else {
                agent.proxy(None)
            };
            let url = url.trim_end_matches('/').into();
            servers.push(Server { url, agent: agent.build().into(), has_failed: false });
        }
        if servers.is_empty() {
            return Ok(None);
        }
        let cache = cache_directory().ok_or_else(|| {
            Failure::usage("there is no directory for the files from DEBUGINFOD_URLS")
                .with_hint("set DEBUGINFOD_CACHE_PATH or HOME")
        })?;
        Ok(Some(Self { servers, cache, warnings: Vec::new() }))
    }

    pub fn debug_file(&mut self, build_id: &[u8]) -> Option<File> {
        let id = hex(build_id);
        let path = self.cache.join(&id).join("debuginfo");
        let open = |path: &Path| File::open(path).ok().filter(|file| has_build_id(file, build_id));
        if let Some(cached) = open(&path) {
            return Some(cached);
        }
        let partial = path.with_extension(format!("{}.part", process::id()));
        for server in self.servers.iter_mut().filter(|server| !server.has_failed) {
            let outcome = server.download(&id, &partial).and_then(|is_there| {
                if !is_there {
                    return Ok(None);
                }
                let file =
                    open(&partial).ok_or_else(|| io::Error::other("it sent another file"))?;
                fs::rename(&partial, &path)?;
                Ok(Some(file))
            });
            match outcome {
                Ok(None) => {}
                Ok(file) => return file,
                Err(cause) => {
                    let _ = fs::remove_file(&partial);
                    server.has_failed = true;
                    self.warnings.push(server.failure(&self.cache, &cause));
                }
            }
        }
        None
    }
}

impl Server {
    /// Returns false if the server does not have the file.
    fn download(&self, id: &str, path: &Path) -> io::Result<bool> {
        let mut response =
            match self.agent.get(format!("{}/buildid/{id}/debuginfo", self.url)).call() {
                Err(ureq::Error::StatusCode(404)) => return Ok(false),
                response => response.map_err(ureq::Error::into_io)?,
            };
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut body = response.body_mut().with_config().limit(MAX_FILE_BYTES).reader();
        io::copy(&mut body, &mut File::create_new(path)?)?;
        Ok(true)
    }

    fn failure(&self, cache: &Path, cause: &io::Error) -> Failure {
        // What comes before an `@` is a password.
        let address = escape_os(self.url.rsplit('@').next().unwrap_or_default());
        Failure::new(format!("cannot download debug files from {address} to {}", escape_os(cache)))
            .with_cause(escape_os(cause.to_string()))
            .with_hint("some functions may have no name; check DEBUGINFOD_URLS")
    }
}
