//! A client's settings as data, from a file or the environment.

use std::{env, fmt, path::PathBuf, str::FromStr, time::Duration};

use crate::{
    builder::ClientBuilder,
    client::Client,
    transport::{Certificates, ClientCertificate, Target},
    values::{
        Error, Result,
        input::{check_prefix, parse_duration, trim, unquote},
    },
};

const REPLICA_TIMEOUT: Duration = Duration::from_millis(500);

/// A client's settings as data. What is left out keeps its default.
///
/// With the feature `serde` it can be part of your service's configuration, and an unknown key is an
/// error that names it. A [duration](Self::parse_duration) is text with a unit.
///
/// ```toml
/// url = "rediss://locks.internal"
/// password_file = "/run/secrets/redis"
/// lease = "10s"
/// ```
///
/// [`from_env`](Self::from_env) reads the same from the environment, and
/// [`ClientBuilder::from_config`] makes a client of it.
#[derive(Clone, Default, derive_more::Debug)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize), serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct Config {
    /// As for [`Client::builder`]. It is the only setting that is required. For a
    /// [`Quorum`](crate::Quorum) it has [several](Self::urls).
    // It may hold a password.
    #[debug("{:?}", url.as_deref().map(Target::parse))]
    pub url: Option<String>,
    /// As for [`ClientBuilder::password_file`].
    pub password_file: Option<PathBuf>,
    /// As for [`ClientBuilder::prefix`]. One with quotes or spaces around it, a line break or a
    /// comment is refused, since those would become part of every key.
    pub prefix: Option<String>,
    /// As for [`ClientBuilder::lease`].
    #[cfg_attr(feature = "serde", serde(deserialize_with = "duration"))]
    pub lease: Option<Duration>,
    /// As for [`ClientBuilder::waiter_timeout`].
    #[cfg_attr(feature = "serde", serde(deserialize_with = "duration"))]
    pub waiter_timeout: Option<Duration>,
    /// As for [`ClientBuilder::retention`].
    #[cfg_attr(feature = "serde", serde(deserialize_with = "duration"))]
    pub retention: Option<Duration>,
    /// As for [`ClientBuilder::outage_limit`].
    #[cfg_attr(feature = "serde", serde(deserialize_with = "duration"))]
    pub outage_limit: Option<Duration>,
    /// As for [`ClientBuilder::response_timeout`].
    #[cfg_attr(feature = "serde", serde(deserialize_with = "duration"))]
    pub response_timeout: Option<Duration>,
    /// As for [`ClientBuilder::failover_protection`]: `true` or `false`.
    pub failover_protection: Option<bool>,
    /// As for [`ClientBuilder::allow_eviction`]: `true` or `false`.
    pub allow_eviction: Option<bool>,
    /// How many [`replicas`](ClientBuilder::replicas) must have a hold.
    pub replicas: Option<u32>,
    /// How long they may take: 500 ms unless set.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "duration"))]
    pub replica_timeout: Option<Duration>,
    /// Each is `ANNOUNCED=REACHABLE`, as for [`ClientBuilder::map_address`].
    pub map_address: Vec<String>,
    /// A PEM file of the certificates to trust in place of the system's. This and the next three
    /// need the feature `tls`.
    pub cacert: Option<PathBuf>,
    /// The name that every server's certificate must cover.
    pub sni: Option<String>,
    /// A PEM file of the certificate to present to the server.
    pub cert: Option<PathBuf>,
    /// A PEM file of that certificate's private key, unless `cert` has it too.
    pub key: Option<PathBuf>,
}

impl Config {
    /// Reads each setting from its variable: `REDBATON_URL`, `REDBATON_PASSWORD_FILE` and so on. The
    /// `redbaton` command reads them with this too.
    ///
    /// Spaces and line ends around a value are dropped, and so are quotes, except that a prefix in
    /// quotes is refused. An empty one counts as unset. Commas separate the pairs in
    /// `REDBATON_MAP_ADDRESS`.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput), naming the variable that cannot be read.
    pub fn from_env() -> Result<Self> {
        let duration = |name| variable(name, |text| parse_duration(unquote(text)));
        let prefix = |text: &str| check_prefix(text).map(|()| text.to_owned());
        let switch = |text: &str| match &*unquote(text).to_lowercase() {
            "1" | "on" | "yes" => Ok(true),
            "0" | "off" | "no" => Ok(false),
            other => parse(other),
        };
        let pairs: String = variable("MAP_ADDRESS", parse)?.unwrap_or_default();
        Ok(Self {
            url: variable("URL", parse)?,
            password_file: path("PASSWORD_FILE"),
            prefix: variable("PREFIX", prefix)?,
            lease: duration("LEASE")?,
            waiter_timeout: duration("WAITER_TIMEOUT")?,
            retention: duration("RETENTION")?,
            outage_limit: duration("OUTAGE_LIMIT")?,
            response_timeout: duration("RESPONSE_TIMEOUT")?,
            failover_protection: variable("FAILOVER_PROTECTION", switch)?,
            allow_eviction: variable("ALLOW_EVICTION", switch)?,
            replicas: variable("REPLICAS", parse)?,
            replica_timeout: duration("REPLICA_TIMEOUT")?,
            map_address: pairs.split_terminator(',').map(Into::into).collect(),
            cacert: path("CACERT"),
            sni: variable("SNI", parse)?,
            cert: path("CERT"),
            key: path("KEY"),
        })
    }

    /// Reads a duration as the settings and the command do: `250ms`, `30s`, `1h 30m` or `forever`.
    ///
    /// ```
    /// use redbaton::Config;
    ///
    /// assert_eq!(Config::parse_duration("1h 30m")?.as_secs(), 5400);
    /// # Ok::<(), redbaton::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for anything else, and for what could mean two
    /// things: a number with no unit, or `1M`, which is a minute to some and a month to others.
    pub fn parse_duration(text: &str) -> Result<Duration> {
        parse_duration(text).map_err(Error::invalid)
    }

    /// The URLs in [`url`](Self::url), which commas or spaces separate.
    pub fn urls(&self) -> Vec<&str> {
        let urls = self.url.as_deref().unwrap_or_default();
        let is_separator = |c: char| c == ',' || c.is_whitespace();
        // Those also occur inside one URL, so they separate only before a scheme.
        let schemes = urls.match_indices("://").skip(1);
        let cuts = schemes.filter_map(|(at, _)| urls[..at].rfind(is_separator));
        let mut pieces = Vec::new();
        let mut start = 0;
        for end in cuts.chain([urls.len()]) {
            pieces.push(urls[start..end].trim_matches(is_separator));
            start = end;
        }
        pieces.retain(|url| !url.is_empty());
        pieces
    }

    fn builder(&self) -> Result<ClientBuilder> {
        let mut targets = self.urls().into_iter().flat_map(Target::parse);
        if let Some(server) = targets.find(|target| target.memory_name().is_some()) {
            tracing::warn!(%server, "the server is inside this process, and excludes no other process");
        }
        let missing = || Error::invalid("no server is named: set url, or REDBATON_URL");
        let mut builder =
            ClientBuilder::new(self.url.as_deref().ok_or_else(missing).and_then(Target::parse));
        if let Some(path) = &self.password_file {
            builder = builder.password_file(path);
        }
        if let Some(prefix) = &self.prefix {
            check_prefix(prefix).map_err(Error::invalid)?;
            builder = builder.prefix(prefix);
        }
        if let Some(limit) = self.outage_limit {
            builder = builder.outage_limit(limit);
        }
        let settings = &mut builder.settings;
        settings.lease = self.lease.unwrap_or(settings.lease);
        settings.waiter_timeout = self.waiter_timeout.unwrap_or(settings.waiter_timeout);
        settings.retention = self.retention.unwrap_or(settings.retention);
        settings.response_timeout = self.response_timeout.unwrap_or(settings.response_timeout);
        settings.failover_protection =
            self.failover_protection.unwrap_or(settings.failover_protection);
        settings.allow_eviction = self.allow_eviction.unwrap_or(settings.allow_eviction);
        builder = match (self.replicas, self.replica_timeout) {
            (Some(count), timeout) => builder.replicas(count, timeout.unwrap_or(REPLICA_TIMEOUT)),
            (None, Some(_)) => return Err(Error::invalid("replica_timeout needs replicas")),
            (None, None) => builder,
        };
        for pair in self.map_address.iter().filter(|pair| !pair.trim().is_empty()) {
            let malformed = || Error::invalid("an address is mapped by ANNOUNCED=REACHABLE");
            let (announced, reachable) = pair.split_once('=').ok_or_else(malformed)?;
            builder = builder.map_address(announced, reachable);
        }
        builder.certificates = self.certificates()?;
        Ok(builder)
    }

    fn certificates(&self) -> Result<Certificates> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|cause| {
                Error::invalid(format!("cannot read {}: {cause}", path.display()))
                    .with_source(cause.into())
            })
        };
        let roots = self.cacert.as_ref().map(read).transpose()?;
        let client = match (&self.cert, self.key.as_ref().or(self.cert.as_ref())) {
            (Some(cert), Some(key)) => {
                Some(ClientCertificate { certificate: read(cert)?, key: read(key)? })
            }
            (None, Some(_)) => return Err(Error::invalid("a key needs its cert")),
            (_, None) => None,
        };
        Ok(Certificates { roots, client, server_name: self.sni.clone() })
    }
}

impl ClientBuilder {
    /// Starts from these settings, which the builder's methods can still change. It reads the files
    /// that they name.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> redbaton::Result<()> {
    /// # let server = redbaton_testkit::Server::start();
    /// # let url = server.url();
    /// let mut config = redbaton::Config::from_env()?;
    /// config.url = Some(url);
    /// let client = redbaton::ClientBuilder::from_config(&config).connect().await?;
    /// # Ok(()) }
    /// ```
    pub fn from_config(config: &Config) -> Self {
        config.builder().unwrap_or_else(|error| {
            let mut builder = Self::new(Err(error.clone()));
            builder.failure = Some(error);
            builder
        })
    }
}

impl Client {
    /// Connects with the settings in `REDBATON_URL` and the [other variables](Config::from_env).
    ///
    /// # Errors
    ///
    /// As for [`Config::from_env`] and [`ClientBuilder::connect`].
    pub async fn from_env() -> Result<Self> {
        ClientBuilder::from_config(&Config::from_env()?).connect().await
    }
}

fn variable<T>(name: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let name = format!("REDBATON_{name}");
    let invalid = |cause: &str| Error::invalid(format!("{name}: {cause}"));
    let value = env::var_os(&name).unwrap_or_default();
    let text = trim(value.to_str().ok_or_else(|| invalid("it is not UTF-8"))?);
    if unquote(text).is_empty() {
        return Ok(None);
    }
    read(text).map(Some).map_err(|cause| invalid(&cause))
}

fn parse<T: FromStr<Err: fmt::Display>>(text: &str) -> Result<T, String> {
    unquote(text).parse().map_err(|cause: T::Err| cause.to_string())
}

/// Unlike the other settings, a path need not be UTF-8.
fn path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(format!("REDBATON_{name}"))?;
    match value.to_str().map(unquote) {
        Some("") => None,
        Some(text) => Some(text.into()),
        None => Some(value.into()),
    }
}

#[cfg(feature = "serde")]
fn duration<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    use serde::{Deserialize, de::Error};

    let expected =
        |cause| Error::custom(format!("{cause}: give {}", crate::values::input::A_DURATION));
    let text = Option::<String>::deserialize(input).map_err(expected)?;
    text.as_deref().map(parse_duration).transpose().map_err(Error::custom)
}
