//! The `OTEL_*` variables, as OpenTelemetry's specification gives them.

use std::{path::Path, time::Duration};

use ureq::{
    Agent,
    http::{HeaderName, HeaderValue, Uri},
    tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig},
};

use super::encode::NODE_NAME;
use crate::{
    daemon::access::certificates, error::Failure, host::text_file, runtime::tls::provider,
    text::unescape,
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub url: Uri,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub gzip: bool,
    pub timeout: Option<Duration>,
    pub interval: Duration,
    /// Later ones win.
    pub resource: Vec<(String, String)>,
    pub agent: Agent,
}

/// An environment variable, or the option that stands for one.
struct Variable {
    name: String,
    value: String,
}

impl Variable {
    /// The value is not shown, since it may be a secret.
    fn refuse(&self, hint: &str) -> Failure {
        Failure::usage(format!("{} is not valid here", self.name)).with_hint(hint)
    }

    fn milliseconds(&self) -> Result<Duration, Failure> {
        let ms = self.value.parse::<u32>().ok().filter(|&ms| ms > 0);
        ms.map(|ms| Duration::from_millis(ms.into()))
            .ok_or_else(|| self.refuse("write a number of milliseconds above 0"))
    }

    fn choice(&self, allowed: &[&str]) -> Result<usize, Failure> {
        let found = allowed.iter().position(|one| one.eq_ignore_ascii_case(&self.value));
        found.ok_or_else(|| self.refuse(&format!("write {}", allowed.join(" or "))))
    }

    fn pairs(&self) -> Result<Vec<(String, String)>, Failure> {
        let decode = |text: &str| String::from_utf8(unescape(text.trim().as_bytes())).ok();
        let pair = |item: &str| {
            let (key, value) = item.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
            decode(key).zip(decode(value))
        };
        let items = self.value.split(',').filter(|item| !item.trim().is_empty());
        items
            .map(pair)
            .collect::<Option<_>>()
            .ok_or_else(|| self.refuse("write key=value,key=value"))
    }
}

struct Environment<'a>(&'a dyn Fn(&str) -> Option<String>);

impl Environment<'_> {
    /// An empty one counts as unset.
    fn get(&self, name: &str) -> Option<Variable> {
        let name = format!("OTEL_{name}");
        let value = self.0(&name)?.trim().to_owned();
        (!value.is_empty()).then_some(Variable { name, value })
    }

    /// The one for metrics wins over the general one.
    fn exporter(&self, name: &str) -> Option<Variable> {
        self.get(&format!("EXPORTER_OTLP_METRICS_{name}"))
            .or_else(|| self.get(&format!("EXPORTER_OTLP_{name}")))
    }
}

impl Settings {
    /// `None` if nothing asks for a push. `option` is the value of `--otlp`.
    pub fn read(option: Option<&str>) -> Result<Option<Self>, Failure> {
        Self::from(option, &Environment(&|name| std::env::var(name).ok()))
    }

    fn from(option: Option<&str>, env: &Environment<'_>) -> Result<Option<Self>, Failure> {
        let is_off =
            env.get("SDK_DISABLED").is_some_and(|one| one.value.eq_ignore_ascii_case("true"))
                || env
                    .get("METRICS_EXPORTER")
                    .is_some_and(|one| !one.value.to_lowercase().contains("otlp"));
        let typed = option.map(|url| Variable { name: "--otlp".into(), value: url.trim().into() });
        let Some(endpoint) = typed.or(env.exporter("ENDPOINT").filter(|_| !is_off)) else {
            return Ok(None);
        };
        let url = url(&endpoint)?;

        env.exporter("PROTOCOL").map(|one| one.choice(&["http/protobuf"])).transpose()?;
        env.exporter("TEMPORALITY_PREFERENCE")
            .map(|one| one.choice(&["cumulative"]))
            .transpose()?;
        let time = |variable: Option<Variable>, usual| {
            variable.map_or(Ok(Duration::from_secs(usual)), |one| one.milliseconds())
        };
        let timeout = match env.exporter("TIMEOUT") {
            Some(limit) if limit.value == "0" => None,
            limit => Some(time(limit, 10)?),
        };
        let headers = |variable: Variable| {
            let header =
                |(name, value): (String, String)| name.parse().ok().zip(value.parse().ok());
            let all: Option<_> = variable.pairs()?.into_iter().map(header).collect();
            all.ok_or_else(|| {
                variable.refuse("a name or a value has a character that HTTP forbids")
            })
        };
        let mut resource = vec![
            ("service.name".into(), "collector".into()),
            ("service.version".into(), env!("CARGO_PKG_VERSION").into()),
            ("service.instance.id".into(), crate::host::name()),
            ("host.name".into(), crate::host::name()),
        ];
        // In a pod, the name that was given is the node's.
        let node = crate::host::given_name().filter(|_| env.0("KUBERNETES_SERVICE_HOST").is_some());
        resource.extend(node.map(|name| (NODE_NAME.into(), name.into())));
        resource.extend(env.get("RESOURCE_ATTRIBUTES").map_or(Ok(Vec::new()), |one| one.pairs())?);
        resource.extend(env.get("SERVICE_NAME").map(|one| ("service.name".into(), one.value)));

        let mut agent = Agent::config_builder()
            .timeout_global(timeout)
            .http_status_as_error(false)
            .max_redirects(0)
            .user_agent(concat!("collector/", env!("CARGO_PKG_VERSION")));
        let is_https = url.scheme_str() == Some("https");
        if is_https {
            agent = agent.tls_config(tls(env)?);
        }
        // The library tunnels, which proxies allow for HTTPS only. As in Go, none is for this
        // machine.
        let is_local =
            |host: &str| ["localhost", "[::1]"].contains(&host) || host.starts_with("127.");
        if !is_https || url.host().is_some_and(is_local) {
            agent = agent.proxy(None);
        }
        Ok(Some(Self {
            url,
            headers: env.exporter("HEADERS").map_or(Ok(Vec::new()), headers)?,
            gzip: env
                .exporter("COMPRESSION")
                .map(|one| one.choice(&["gzip", "none"]))
                .transpose()?
                == Some(0),
            timeout,
            interval: time(env.get("METRIC_EXPORT_INTERVAL"), 60)?,
            resource,
            agent: agent.build().into(),
        }))
    }
}

/// The endpoint for metrics is used as it is; a general one gets the path of metrics.
fn url(endpoint: &Variable) -> Result<Uri, Failure> {
    const PATH: &str = "/v1/metrics";
    let is_whole = endpoint.name.contains("_METRICS_")
        || (endpoint.name == "--otlp" && endpoint.value.ends_with(PATH));
    let text = if is_whole {
        endpoint.value.clone()
    } else {
        format!("{}{PATH}", endpoint.value.trim_end_matches('/'))
    };
    let url =
        text.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
    url.ok_or_else(|| endpoint.refuse("write a URL such as http://localhost:4318"))
}

fn tls(env: &Environment<'_>) -> Result<TlsConfig, Failure> {
    let convert = |all: Vec<rustls::pki_types::CertificateDer<'_>>| -> Vec<_> {
        all.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
    };
    let roots = match env.exporter("CERTIFICATE") {
        Some(file) => certificates(file.value.as_ref())?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    if roots.is_empty() {
        return Err(Failure::usage("this system trusts no certificate")
            .with_hint("install ca-certificates, or set OTEL_EXPORTER_OTLP_CERTIFICATE"));
    }
    let client = match (env.exporter("CLIENT_CERTIFICATE"), env.exporter("CLIENT_KEY")) {
        (Some(chain), Some(key)) => {
            let text = text_file::read(Path::new(&key.value), 1)
                .map_err(|why| key.refuse("give a readable PEM key").with_cause(why))?;
            let parsed = PrivateKey::from_pem(&text)
                .map_err(|_| key.refuse("give an unencrypted PEM key"))?;
            Some(ClientCert::new_with_certs(&convert(certificates(chain.value.as_ref())?), parsed))
        }
        (Some(one), None) | (None, Some(one)) => {
            return Err(one.refuse("set both CLIENT_CERTIFICATE and CLIENT_KEY"));
        }
        (None, None) => None,
    };
    Ok(TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider())
        .root_certs(RootCerts::new_with_certs(&convert(roots)))
        .client_cert(client)
        .build())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` are `NAME=VALUE` without `OTEL_`, with `~` for `EXPORTER_OTLP_`.
    fn read(option: Option<&str>, variables: &[&str]) -> Result<Option<Settings>, String> {
        let find = |name: &str| {
            let mut all =
                variables.iter().map(|one| format!("OTEL_{}", one.replace('~', "EXPORTER_OTLP_")));
            all.find_map(|one| Some(one.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Settings::from(option, &Environment(&find)).map_err(|error| error.to_string())
    }

    #[test]
    fn the_url_follows_the_specification() {
        let url =
            |option, variables| read(option, variables).unwrap().map(|one| one.url.to_string());
        assert_eq!(url(None, &["~ENDPOINT=http://a:1/b/"]).unwrap(), "http://a:1/b/v1/metrics");
        assert_eq!(
            url(None, &["~ENDPOINT=http://a", "~METRICS_ENDPOINT=http://c"]).unwrap(),
            "http://c/"
        );
        assert_eq!(
            url(Some("http://d"), &["~METRICS_ENDPOINT=http://c"]).unwrap(),
            "http://d/v1/metrics"
        );
        assert_eq!(url(None, &["~ENDPOINT="]), None);
        assert_eq!(url(None, &["~ENDPOINT=http://a", "METRICS_EXPORTER=none"]), None);
    }

    #[test]
    fn a_value_that_cannot_be_honoured_is_refused_by_name_and_never_shown() {
        for variable in [
            "~PROTOCOL=grpc",
            "~TIMEOUT=10s",
            "~HEADERS=secret",
            "~HEADERS=a b=secret",
            "~COMPRESSION=zstd",
        ] {
            let error = read(Some("http://a"), &[variable]).unwrap_err();
            assert!(error.contains(&variable[1..8]) && !error.contains("secret"), "{error}");
        }
        assert!(read(Some("localhost:4318"), &[]).unwrap_err().contains("write a URL"));
    }
}
