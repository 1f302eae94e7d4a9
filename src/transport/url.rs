//! Reads a URL as people type it.
//!
//! No error quotes the input: in a mistyped URL, any part may be a piece of the password.

mod query;

use percent_encoding::percent_decode_str;

use self::query::Query;
use super::{
    address::Address,
    connection::{ConnectOptions, Login},
    target::{Deployment, Target},
};
use crate::{Error, Result, values::input::unquote};

const INSECURE: &str =
    "TLS without verification is not supported: pass the server's CA to `root_certificates`";

const SERVER_FORM: &str = "redis://user:password@host:6379/0";
const SENTINEL_FORM: &str = "redis+sentinel://host:26379/service";

const MAX_LENGTH: usize = 64 * 1024;
const SERVER_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Copy, PartialEq)]
enum DeploymentKind {
    Standalone,
    Unix,
    Sentinel,
    Cluster,
}

struct Scheme {
    kind: DeploymentKind,
    tls: bool,
}

impl Target {
    pub fn parse(url: &str) -> Result<Self> {
        if url.len() > MAX_LENGTH {
            return Err(bad("it is longer than 64 KiB"));
        }
        let url = unquote(url);
        if url.is_empty() {
            return Err(bad("it is empty; try redis://127.0.0.1:6379"));
        }
        if url.ends_with("#insecure") {
            return Err(Error::invalid(INSECURE));
        }
        if let Some((scheme, name)) = url.split_once("://")
            && scheme.eq_ignore_ascii_case("memory")
        {
            return memory(name);
        }
        if url.starts_with("redis-cli ") || url.starts_with("valkey-cli ") {
            return Err(bad(&format!(
                "it is a command: give only what comes after -u, or {SERVER_FORM}"
            )));
        }
        // StackExchange.Redis's connection string.
        if !url.contains("://") && url.to_ascii_lowercase().contains(",password=") {
            return Err(bad(&format!("write it as {SERVER_FORM}, with rediss for TLS")));
        }
        let (scheme, rest) = split_scheme(url)?;
        let parts = Parts::split(rest, scheme.kind)?;
        let mut query = Query::read(parts.query, scheme.tls)?;
        let kind = query.kind(scheme.kind)?;

        // In go-redis's form, the login before `@` is the sentinels'.
        let is_go_sentinel =
            kind == DeploymentKind::Sentinel && scheme.kind == DeploymentKind::Standalone;
        let login = if is_go_sentinel { &mut query.sentinel_login } else { &mut query.login };
        add_userinfo(login, parts.userinfo)?;

        let (hosts, path) = parts.location.split_once('/').unwrap_or((parts.location, ""));
        let hosts = format!("{hosts},{}", query.addresses.join(","));
        let mut segments = path.split('/').filter(|segment| !segment.is_empty()).peekable();
        let deployment = match kind {
            DeploymentKind::Unix if parts.location.is_empty() => {
                return Err(bad("the socket's path is missing"));
            }
            DeploymentKind::Unix => {
                Deployment::Standalone(Address::Unix(decode(parts.location)?.into()))
            }
            DeploymentKind::Standalone => {
                match <[Address; 1]>::try_from(addresses(&hosts, SERVER_PORT)?) {
                    Ok([address]) => Deployment::Standalone(address),
                    Err(_) => {
                        return Err(bad(
                            "several hosts need redis+cluster:// or redis+sentinel://",
                        ));
                    }
                }
            }
            DeploymentKind::Cluster => {
                Deployment::Cluster { seeds: addresses(&hosts, SERVER_PORT)? }
            }
            DeploymentKind::Sentinel => {
                if let Some(fragment) = parts.fragment {
                    set_once(&mut query.service, service(fragment)?, "the service")?;
                }
                // Where the service is named elsewhere, the path may start with the database.
                if let Some(name) = segments.next_if(|it| query.service.is_none() || !is_number(it))
                {
                    set_once(&mut query.service, service(name)?, "the service")?;
                }
                let port = if is_go_sentinel { SERVER_PORT } else { SENTINEL_PORT };
                let sentinels = addresses(&hosts, port)?;
                Deployment::Sentinel { sentinels, service: query.service.ok_or_else(no_service)? }
            }
        };
        if kind != DeploymentKind::Unix {
            for segment in segments {
                set_once(&mut query.database, database(segment)?, "the database")?;
            }
        }
        let mut options =
            ConnectOptions::new(query.login, query.database.unwrap_or(0), scheme.tls)?;
        options.sentinel_login = query.sentinel_login;
        Ok(Self { deployment, options })
    }

    pub fn in_memory(name: &str) -> Result<Self> {
        let options = ConnectOptions::new(Login::default(), 0, false)?;
        Ok(Self { deployment: Deployment::Standalone(Address::Memory(name.into())), options })
    }

    pub fn from_connection_info(info: &redis::ConnectionInfo) -> Result<Self> {
        use redis::ConnectionAddr::{Tcp, TcpTls, Unix};

        // The conversion would drop certificates, and panic on an address of a later version.
        let (Tcp(..) | Unix(_) | TcpTls { tls_params: None, .. }) = info.addr() else {
            return Err(Error::invalid(
                "the connection info's certificates cannot be read: leave them out, and pass them \
                 to `root_certificates` and `client_certificate`",
            ));
        };
        Self::from_pool_config(&deadpool_redis::Config::from_connection_info(info.clone()))
    }

    /// Takes the address and credentials. The pool's size and timeouts do not apply.
    pub fn from_pool_config(config: &deadpool_redis::Config) -> Result<Self> {
        use deadpool_redis::ConnectionAddr::{Tcp, TcpTls, Unix};

        let info = match (&config.url, &config.connection) {
            (Some(url), None) => return Self::parse(url),
            (None, info) => info.clone().unwrap_or_default(),
            (Some(_), Some(_)) => {
                return Err(Error::invalid("the pool config sets both `url` and `connection`"));
            }
        };
        let (address, tls) = match info.addr {
            Tcp(host, port) => (Address::tcp(&host, port), false),
            TcpTls { insecure: true, .. } => return Err(Error::invalid(INSECURE)),
            TcpTls { host, port, .. } => (Address::tcp(&host, port), true),
            Unix(path) => (Address::Unix(path), false),
        };
        let database = u32::try_from(info.redis.db)
            .map_err(|_| Error::invalid(format!("there is no database {}", info.redis.db)))?;
        let login = Login { user: info.redis.username, password: info.redis.password };
        let options = ConnectOptions::new(login, database, tls)?;
        Ok(Self { deployment: Deployment::Standalone(address), options })
    }
}

/// What follows the scheme: `userinfo@location?query#fragment`.
struct Parts<'a> {
    userinfo: &'a str,
    location: &'a str,
    query: &'a str,
    /// Where Lettuce names a Sentinel's service.
    fragment: Option<&'a str>,
}

impl<'a> Parts<'a> {
    fn split(text: &'a str, kind: DeploymentKind) -> Result<Self> {
        let (text, query) = split_query(text);
        if text.contains("://") {
            return Err(bad("write the scheme once, as in redis+cluster://host:port,host:port"));
        }
        // The last `@` ends the password, which may hold one too. So may a socket's path.
        let (userinfo, location) = match text.rsplit_once('@') {
            Some(parts) if !(kind == DeploymentKind::Unix && text.starts_with('/')) => parts,
            _ => ("", text),
        };
        let mut parts = Self { userinfo, location, query, fragment: None };

        // A `#` may be part of a password or a name, so it counts only if the path has no service.
        let before_hash = location.split('#').next().unwrap_or_default();
        let path = before_hash.split_once('/').map_or("", |(_, path)| path.trim_end_matches('/'));
        if kind == DeploymentKind::Sentinel && is_number(path) {
            let last = if query.is_empty() { &mut parts.location } else { &mut parts.query };
            if let Some((before, fragment)) = last.rsplit_once('#') {
                *last = before;
                parts.fragment = Some(fragment);
            }
        }
        Ok(parts)
    }
}

fn memory(name: &str) -> Result<Target> {
    if !cfg!(feature = "testing") {
        return Err(Error::invalid(
            "memory:// needs redbaton's `testing` feature: enable it in Cargo.toml",
        ));
    }
    let name = name.trim_end_matches('/');
    if !name.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)) {
        return Err(bad("a name after memory:// may hold only letters, digits, `-`, `.` and `_`"));
    }
    Target::in_memory(name)
}

fn bad(why: &str) -> Error {
    Error::invalid(format!("invalid Redis URL: {why}"))
}

fn split_scheme(url: &str) -> Result<(Scheme, &str)> {
    let Some((scheme, rest)) = url.split_once("://").or_else(|| split_short_unix(url)) else {
        let kind = if url.starts_with(['/', '.']) {
            DeploymentKind::Unix
        } else {
            DeploymentKind::Standalone
        };
        return Ok((Scheme { kind, tls: false }, url));
    };
    let scheme = scheme.to_ascii_lowercase();
    let (base, variant) = scheme.split_once(['+', '-']).unwrap_or((&scheme, ""));
    let tls = matches!(base, "rediss" | "valkeys") || scheme == "redis+ssl";
    let known = tls || matches!(base, "redis" | "valkey");
    let kind = match variant {
        "" if base == "unix" => DeploymentKind::Unix,
        "" if known => DeploymentKind::Standalone,
        "ssl" if tls => DeploymentKind::Standalone,
        "unix" | "socket" if known && !tls => DeploymentKind::Unix,
        "cluster" if known => DeploymentKind::Cluster,
        "sentinel" if known => DeploymentKind::Sentinel,
        _ => {
            return Err(bad(&format!(
                "the scheme must be as in {SERVER_FORM}, {SENTINEL_FORM}, redis+cluster://host:6379 \
                 or unix:///path, with rediss for TLS"
            )));
        }
    };
    Ok((Scheme { kind, tls }, rest))
}

/// `unix:/path`, with one slash.
fn split_short_unix(url: &str) -> Option<(&str, &str)> {
    url.split_once(':').filter(|(scheme, rest)| scheme.ends_with("unix") && rest.starts_with('/'))
}

/// Only `?name=` starts the options, since a password may hold a bare `?`.
fn split_query(text: &str) -> (&str, &str) {
    let starts_option = |after: &str| {
        let rest = after.trim_start_matches(|c: char| c.is_ascii_alphabetic() || "_-".contains(c));
        after.is_empty() || (rest.len() < after.len() && rest.starts_with('='))
    };
    let mut splits = text.match_indices('?').map(|(at, _)| (&text[..at], &text[at + 1..]));
    splits.find(|(_, after)| starts_option(after)).unwrap_or((text, ""))
}

/// Adds what stands before `@` to what the options gave.
fn add_userinfo(login: &mut Login, userinfo: &str) -> Result<()> {
    let word = decode(userinfo)?;
    let has_other_password = login.password.as_ref().is_some_and(|password| *password != word);
    let (user, password) = match userinfo.split_once(':') {
        Some(both) => both,
        // A lone word is the user for redis-py and go-redis, and the password for redis-cli and Lettuce.
        None if has_other_password => (userinfo, ""),
        None => ("", userinfo),
    };
    set_text(&mut login.user, user, "the user")?;
    set_text(&mut login.password, password, "the password")
}

/// An empty text counts as not given.
fn set_text(field: &mut Option<String>, text: &str, what: &str) -> Result<()> {
    if text.is_empty() { Ok(()) } else { set_once(field, decode(text)?, what) }
}

fn set_once<T: PartialEq>(field: &mut Option<T>, value: T, what: &str) -> Result<()> {
    if field.as_ref().is_some_and(|earlier| *earlier != value) {
        return Err(bad(&format!("{what} is given twice")));
    }
    *field = Some(value);
    Ok(())
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(String::from).map_err(|_| bad("a %-escape is not UTF-8; write a literal % as %25"))
}

fn database(text: &str) -> Result<u32> {
    text.trim().parse().map_err(|_| bad("the database must be a number, as in redis://host/0"))
}

/// An empty text counts too.
fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn service(text: &str) -> Result<String> {
    let name = decode(text.trim())?;
    if name.is_empty() || name.contains(|c: char| c.is_control() || c == '?') {
        return Err(no_service());
    }
    Ok(name)
}

fn no_service() -> Error {
    bad(&format!("name the service, as in {SENTINEL_FORM}"))
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Address>> {
    let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
    let mut all = hosts
        .map(|host| Address::parse(host, default_port).map_err(bad))
        .collect::<Result<Vec<_>>>()?;
    all.sort();
    all.dedup();
    if all.is_empty() {
        return Err(bad("the host is missing"));
    }
    Ok(all)
}

#[cfg(test)]
mod tests;
