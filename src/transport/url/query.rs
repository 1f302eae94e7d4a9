//! The options after a URL's `?`, in our own spelling and in other clients'.

use super::{
    DeploymentKind, INSECURE, SENTINEL_FORM, bad, database, decode, service, set_once, set_text,
};
use crate::{Error, Result, transport::connection::Login};

/// How other clients tune their own connections. No lock depends on these, so a URL that is shared
/// with such a client may keep them.
#[rustfmt::skip]
const TUNING: &[&str] = &[
    "clientname", "protocol", "timeout",
    // Lettuce.
    "libraryname", "libraryversion",
    // redis-py.
    "decoderesponses", "encoding", "healthcheckinterval", "maxconnections", "retryontimeout",
    "socketconnecttimeout", "socketkeepalive", "sockettimeout",
    // go-redis.
    "connmaxidletime", "connmaxlifetime", "dialtimeout", "maxactiveconns", "maxidleconns",
    "maxredirects", "maxretries", "maxretrybackoff", "minidleconns", "minretrybackoff", "poolfifo",
    "poolsize", "pooltimeout", "readtimeout", "routebylatency", "routerandomly", "writetimeout",
];

#[derive(Default)]
pub(super) struct Query {
    pub login: Login,
    pub sentinel_login: Login,
    pub database: Option<u32>,
    pub service: Option<String>,
    /// Further sentinels or cluster nodes.
    pub addresses: Vec<String>,
    /// Whether the service is named as go-redis names it.
    has_master_name: bool,
}

impl Query {
    pub fn read(text: &str, has_tls: bool) -> Result<Self> {
        let mut query = Self::default();
        for option in text.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            query.set(&name.to_ascii_lowercase().replace(['_', '-'], ""), value, has_tls)?;
        }
        Ok(query)
    }

    fn set(&mut self, name: &str, value: &str, has_tls: bool) -> Result<()> {
        let is_on = ["true", "1", "yes", "required", "certrequired", "full"]
            .contains(&&*value.to_ascii_lowercase().replace('_', ""));
        match name {
            "user" | "username" => set_text(&mut self.login.user, value, "the user"),
            "pass" | "password" => set_text(&mut self.login.password, value, "the password"),
            "sentineluser" | "sentinelusername" => {
                set_text(&mut self.sentinel_login.user, value, "the sentinels' user")
            }
            "sentinelpass" | "sentinelpassword" => {
                set_text(&mut self.sentinel_login.password, value, "the sentinels' password")
            }
            // Lettuce allows `;` between options, and an ignored one must not swallow the next.
            _ if value.contains([';', '=', '@']) => Err(unknown_option()),
            "db" | "database" => set_once(&mut self.database, database(value)?, "the database"),
            "mastername" | "sentinelmasterid" | "service" | "servicename" => {
                self.has_master_name |= name == "mastername";
                set_once(&mut self.service, service(value)?, "the service")
            }
            "addr" => {
                self.addresses.push(decode(value)?);
                Ok(())
            }
            "ssl" | "tls" if is_on == has_tls => Ok(()),
            "ssl" | "tls" => Err(bad("the scheme decides on TLS: rediss:// has it, redis:// not")),
            "sslcertreqs" | "sslcheckhostname" | "verifypeer" if is_on => Ok(()),
            "skipverify" if !is_on => Ok(()),
            "sslcertreqs" | "sslcheckhostname" | "verifypeer" | "skipverify" => {
                Err(Error::invalid(INSECURE))
            }
            "sslcacerts" | "sslcertfile" | "sslkeyfile" => Err(bad(
                "give certificates apart from the URL, in the settings cacert, cert and key",
            )),
            _ if TUNING.contains(&name.trim_start_matches("sentinel")) => Ok(()),
            _ => Err(unknown_option()),
        }
    }

    /// The kind of deployment. go-redis has one scheme for all, and tells them apart by their options.
    pub fn kind(&self, scheme: DeploymentKind) -> Result<DeploymentKind> {
        let has_addresses = !self.addresses.is_empty();
        match scheme {
            DeploymentKind::Sentinel => Ok(scheme),
            DeploymentKind::Standalone if self.has_master_name => Ok(DeploymentKind::Sentinel),
            _ if self.service.is_some() => {
                Err(bad(&format!("a service needs Sentinel's scheme, as in {SENTINEL_FORM}")))
            }
            _ if self.sentinel_login != Login::default() => Err(unknown_option()),
            DeploymentKind::Unix if has_addresses => Err(bad("a socket has no further addresses")),
            DeploymentKind::Standalone if has_addresses => Ok(DeploymentKind::Cluster),
            _ => Ok(scheme),
        }
    }
}

fn unknown_option() -> Error {
    bad("unknown option after `?`: there are db, username and password, and with \
         redis+sentinel:// also sentinel_username and sentinel_password, joined by `&`")
}
