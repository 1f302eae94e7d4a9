//! The servers that the command line names.

use std::{fs, path::Path, time::Duration};

use redbaton::{Client, Quorum};

use crate::{
    args::Connection,
    failure::{Exit, Failure},
};

const REPLICA_TIMEOUT: Duration = Duration::from_millis(500);

pub enum Deployment {
    Single(Client),
    /// The independent masters of a RedLock.
    Several {
        quorum: Quorum,
        nodes: Vec<Client>,
    },
}

impl Deployment {
    /// It connects on first use.
    pub fn new(connection: &Connection) -> Result<Self, Failure> {
        let urls = connection.url.iter().flat_map(|urls| split(urls));
        let nodes = urls.map(|url| client(url, connection)).collect::<Result<Vec<_>, _>>()?;
        match &nodes[..] {
            [] => Err(Failure::new(Exit::USAGE, "name a server with --url or REDBATON_URL")),
            [only] => Ok(Self::Single(only.clone())),
            _ => Ok(Self::Several { quorum: Quorum::new(nodes.clone())?, nodes }),
        }
    }

    pub fn nodes(&self) -> &[Client] {
        match self {
            Self::Single(client) => std::slice::from_ref(client),
            Self::Several { nodes, .. } => nodes,
        }
    }

    /// Leaves any queue. What cannot be undone expires.
    pub async fn close(&self) {
        let _ = match self {
            Self::Single(client) => client.close().await,
            Self::Several { quorum, .. } => quorum.close().await,
        };
    }
}

/// A comma or a space also occurs inside one URL, so it separates only before a scheme.
fn split(urls: &str) -> Vec<&str> {
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let schemes = urls.match_indices("://").skip(1);
    let mut cuts: Vec<_> = schemes.filter_map(|(at, _)| urls[..at].rfind(is_separator)).collect();
    cuts.push(urls.len());
    let mut start = 0;
    let pieces = cuts.into_iter().map(|end| &urls[std::mem::replace(&mut start, end)..end]);
    pieces.map(|url| url.trim_matches(is_separator)).filter(|url| !url.is_empty()).collect()
}

fn client(url: &str, connection: &Connection) -> Result<Client, Failure> {
    let mut builder = Client::builder(url);
    if let Some(prefix) = &connection.prefix {
        builder = builder.prefix(prefix);
    }
    if let Some(count) = connection.replicas {
        builder = builder.replicas(count, REPLICA_TIMEOUT);
    }
    if let Some(roots) = &connection.cacert {
        builder = builder.root_certificates(read(roots)?);
    }
    match (&connection.cert, &connection.key) {
        (Some(cert), key) => {
            builder = builder.client_certificate(read(cert)?, read(key.as_ref().unwrap_or(cert))?);
        }
        (None, Some(_)) => return Err(Failure::new(Exit::USAGE, "--key needs --cert")),
        (None, None) => {}
    }
    Ok(builder.connect_lazy()?)
}

fn read(path: &Path) -> Result<Vec<u8>, Failure> {
    fs::read(path).map_err(|error| {
        Failure::new(Exit::NO_INPUT, format_args!("cannot read {}: {error}", path.display()))
    })
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn splits_only_between_urls() {
        for list in ["redis://a redis://b", "redis://a,redis://b", " redis://a,\n redis://b\r\n"] {
            assert_eq!(split(list), ["redis://a", "redis://b"], "{list:?}");
        }
        for one in ["redis+cluster://a:1,b:2", "redis://:pass word,x@a", "a:1"] {
            assert_eq!(split(one), [one]);
        }
        assert!(split(" ").is_empty());
    }
}
