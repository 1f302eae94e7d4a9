//! Opens a stream to a server, logs in, and checks that it is the right kind of server.

use std::{collections::HashMap, sync::atomic::Ordering::Relaxed};

use redis::{Pipeline, RedisError, Value};
use tokio::io::AsyncWriteExt;

use super::{ConnectOptions, Host, Login, ServerRole};
use crate::{
    Error, ErrorKind, Result,
    transport::{
        connection::login::denied,
        connector::{Peer, Stream},
        fault::{failed, unavailable},
        replies::{code, reply_error, text_of},
    },
};

/// Refuses a reply to `CLUSTER SLOTS` that comes from the wrong cluster.
pub(in crate::transport) type SlotsCheck = Box<dyn Fn(&Value) -> Result<()> + Send + Sync>;

/// What the handshake has shown about the other end.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::transport) enum ServerKind {
    /// One process, which gave the connection an id.
    Single,
    /// Perhaps a proxy, which sends a script to the shard of its first key.
    Unknown,
    /// A proxy that hangs up on any command that it cannot route by a key.
    Twemproxy,
}

/// A stream that is ready for requests.
pub(in crate::transport) struct ReadyStream {
    /// It must be closed once the host has [left](Host::left) this.
    pub peer: Peer,
    pub stream: Stream,
    pub kind: ServerKind,
    pub login: Login,
}

/// How a step failed.
#[derive(derive_more::From)]
enum HandshakeError {
    HungUp(Error),
    /// The server does not accept the login.
    Login(Error),
    #[from]
    Other(Error),
}

impl From<HandshakeError> for Error {
    fn from(failure: HandshakeError) -> Self {
        let (HandshakeError::HungUp(error)
        | HandshakeError::Login(error)
        | HandshakeError::Other(error)) = failure;
        error
    }
}

impl Host {
    pub(super) async fn handshake(&self, peer: &Peer) -> Result<ReadyStream> {
        let Some(rotation) = self.rotation() else {
            let ConnectOptions { login, sentinel_login, .. } = &*self.options;
            let login = if self.role == ServerRole::Sentinel { sentinel_login } else { login };
            return Ok(self.handshake_as(peer, login).await?);
        };
        let login = rotation.current().await?;
        let mut outcome = self.handshake_as(peer, &login).await;
        // Not every service says in so many words that a token has expired.
        if let Err(HandshakeError::Login(_)) = outcome {
            let newer = rotation.ask().await?;
            if newer != login {
                outcome = self.handshake_as(peer, &newer).await;
            }
        }
        let has_worked = rotation.has_worked.fetch_or(outcome.is_ok(), Relaxed);
        match outcome {
            // The server and the provider cannot change to a new secret at the same instant.
            Err(HandshakeError::Login(error)) if has_worked => Err(error.passing()),
            outcome => Ok(outcome?),
        }
    }

    /// twemproxy is known by hanging up on `HELLO` just after it has answered `PING`. That costs a
    /// round trip, so it is tried only after a hang-up.
    async fn handshake_as(
        &self,
        peer: &Peer,
        login: &Login,
    ) -> Result<ReadyStream, HandshakeError> {
        let session =
            |stream, kind| ReadyStream { peer: peer.clone(), stream, kind, login: login.clone() };
        if !self.hung_up.load(Relaxed) {
            let mut stream = self.log_in(peer, login).await?;
            match self.greet(&mut stream).await {
                Err(HandshakeError::HungUp(_)) if self.role == ServerRole::Standalone => {
                    self.hung_up.store(true, Relaxed);
                }
                kind => return Ok(session(stream, kind?)),
            }
        }
        let mut stream = self.ping(self.log_in(peer, login).await?).await?;
        let mut kind = self.greet(&mut stream).await;
        if let Err(HandshakeError::HungUp(_)) = kind {
            // A server that has restarted just then looks the same, but would spare no other connection.
            let spared = self.ping(self.log_in(peer, login).await?).await?;
            stream = self.ping(self.log_in(peer, login).await?).await?;
            kind = self.greet(&mut stream).await;
            if let Err(HandshakeError::HungUp(_)) = kind {
                return Ok(session(self.ping(spared).await?, ServerKind::Twemproxy));
            }
        }
        self.hung_up.store(false, Relaxed);
        Ok(session(stream, kind?))
    }

    async fn open(&self, peer: &Peer) -> Result<Stream> {
        let opened = self.options.connector.open(peer).await;
        let stream = opened.map_err(|cause| failed(&self.reachable, cause))?;
        match (&self.options.tls, self.address.host()) {
            (Some(tls), Some(host)) => {
                tls.secure(host, stream).await.map_err(|cause| self.explain(&cause.into()).into())
            }
            _ => Ok(stream),
        }
    }

    async fn log_in(&self, peer: &Peer, login: &Login) -> Result<Stream, HandshakeError> {
        let database = if self.role == ServerRole::Sentinel { 0 } else { self.options.database };
        let mut questions = redis::pipe();
        if let Some(auth) = login.command() {
            questions.add_command(auth);
        }
        let has_login = !questions.is_empty();
        if database != 0 {
            questions.cmd("SELECT").arg(database);
        }
        let mut stream = self.open(peer).await?;
        let answers = self.ask(&mut stream, &questions).await.map_err(|failure| match failure {
            HandshakeError::HungUp(error) if login.user.is_some() || database != 0 => Error::new(
                error.kind(),
                format!("{error}; if it is twemproxy, give neither a user nor a database"),
            ),
            failure => failure.into(),
        })?;
        for (index, answer) in answers.iter().enumerate() {
            match answer {
                Value::ServerError(reply) if has_login && index == 0 => {
                    let error = login.refused(&self.address, &text_of(reply));
                    return Err(HandshakeError::Login(self.with_hint(error)));
                }
                Value::ServerError(reply) => {
                    return Err(self.database_refused(&text_of(reply)).into());
                }
                _ => {}
            }
        }
        Ok(stream)
    }

    async fn ping(&self, mut stream: Stream) -> Result<Stream> {
        match self.ask(&mut stream, redis::pipe().cmd("PING")).await?.first() {
            Some(Value::ServerError(reply)) => {
                self.turned_away(&text_of(reply)).map_or(Ok(stream), Err)
            }
            _ => Ok(stream),
        }
    }

    /// ACLs cannot deny `HELLO`; a server that lacks it is taken on trust.
    async fn greet(&self, stream: &mut Stream) -> Result<ServerKind, HandshakeError> {
        let mut questions = redis::pipe();
        questions.cmd("HELLO");
        if self.check_slots.is_some() {
            questions.cmd("CLUSTER").arg("SLOTS");
        }
        // A proxy may have hung up on the name. A refusal does not matter, but a hang-up must show.
        match self.hung_up.load(Relaxed) {
            false => questions.cmd("CLIENT").arg("SETNAME").arg(client_name()),
            true => questions.cmd("PING"),
        };
        let mut answers = self.ask(stream, &questions).await?.into_iter();
        let is_cut_short = answers.len() < questions.len();
        let hello = match answers.next().unwrap_or(Value::Nil) {
            Value::ServerError(reply) => match self.turned_away(&text_of(&reply)) {
                Some(error) => return Err(error.into()),
                None if is_cut_short => {
                    let error = unavailable(&self.address, "it closed the connection");
                    return Err(HandshakeError::HungUp(error));
                }
                None => HashMap::new(),
            },
            hello => redis::from_redis_value(hello).unwrap_or_default(),
        };
        self.check_role(&hello)?;
        if let Some(check) = &self.check_slots {
            check(&answers.next().unwrap_or(Value::Nil))?;
        }
        // Envoy relays HELLO from its shards, but blanks the id.
        let is_single = matches!(hello.get("id"), Some(Value::Int(_)));
        Ok(if is_single { ServerKind::Single } else { ServerKind::Unknown })
    }

    /// One round trip. The answers stop short if the server gives an error and then hangs up.
    async fn ask(
        &self,
        stream: &mut Stream,
        questions: &Pipeline,
    ) -> Result<Vec<Value>, HandshakeError> {
        let sending = async {
            stream.write_all(&questions.get_packed_pipeline()).await?;
            stream.flush().await
        };
        // A server that turns a client away says why at once, so read even if writing failed.
        let _ = sending.await;
        let mut decoder = Default::default();
        let mut answers = Vec::new();
        while answers.len() < questions.len() {
            match redis::parse_redis_value_async(&mut decoder, stream).await {
                Ok(answer) => answers.push(answer),
                Err(_) if matches!(answers.first(), Some(Value::ServerError(_))) => break,
                Err(cause) => return Err(self.explain(&cause)),
            }
        }
        Ok(answers)
    }

    fn check_role(&self, hello: &HashMap<String, Value>) -> Result<()> {
        let field = |name| redis::from_redis_value_ref::<String>(hello.get(name)?).ok();
        let Some(mode) = field("mode") else { return Ok(()) };
        let address = &self.address;
        let scheme = self.options.scheme();
        let advice = match (mode.as_str(), self.role) {
            ("sentinel", ServerRole::Sentinel) | ("cluster", ServerRole::ClusterNode) => {
                return Ok(());
            }
            ("sentinel", _) => format!("a sentinel: use {scheme}+sentinel://{address}/<service>"),
            ("cluster", _) => format!("a cluster node: use {scheme}+cluster://{address}"),
            (_, ServerRole::Sentinel) => format!("not a sentinel: use {scheme}://{address}"),
            (_, ServerRole::ClusterNode) => format!("not a cluster node: use {scheme}://{address}"),
            _ if field("role").as_deref() != Some("replica") => return Ok(()),
            // A failover may be under way, so neither is final.
            (_, ServerRole::Master) => {
                return Err(unavailable(address, "it is a replica now").passing());
            }
            _ => {
                let cause = format!(
                    "it is a replica: unless a failover is under way, use its master's URL, or \
                     {scheme}+sentinel://<sentinels>/<service>"
                );
                return Err(unavailable(address, cause).passing());
            }
        };
        Err(Error::invalid(format!("{address} is {advice}")))
    }

    /// The error in a reply that any other command would get too.
    fn turned_away(&self, text: &str) -> Option<Error> {
        let error = reply_error(&self.address, text);
        match code(text) {
            "NOAUTH" => Some(self.with_hint(denied(&self.address, "it needs a password", text))),
            code => (code == "DENIED" || error.is_outage()).then_some(error),
        }
    }

    fn database_refused(&self, text: &str) -> Error {
        self.turned_away(text).unwrap_or_else(|| {
            let address = &self.address;
            let database = self.options.database;
            let kind = match reply_error(address, text).kind() {
                ErrorKind::Denied => ErrorKind::Denied,
                _ => ErrorKind::InvalidInput,
            };
            Error::new(kind, format!("{address} refused database {database}: {text}"))
        })
    }

    /// Why a connection that was accepted gave no answer.
    fn explain(&self, cause: &RedisError) -> HandshakeError {
        let address = &self.address;
        if cause.is_connection_dropped() {
            // A server hangs up on each of these, and often before its reason can be read.
            let hint = match (&self.options.tls, address.host()) {
                (Some(_), _) => {
                    " (check that it speaks TLS, accepts the client certificate, and is below \
                     maxclients)"
                }
                (None, Some(_)) => " (if it expects TLS, use rediss://)",
                (None, _) => "",
            };
            return HandshakeError::HungUp(unavailable(address, format_args!("{cause}{hint}")));
        }
        // The names below are those of rustls's errors. No address of ours is in this text.
        let text = cause.to_string();
        HandshakeError::Other(match cause.kind() {
            redis::ErrorKind::Parse => unavailable(address, "it does not speak Redis's protocol"),
            _ if text.contains("CertificateRequired") => {
                unavailable(address, "it demands a client certificate")
            }
            _ if ["UnknownIssuer", "CaUsedAsEndEntity"].iter().any(|it| text.contains(it)) => {
                let hint =
                    "give its CA, or a self-signed certificate itself, as a root certificate";
                unavailable(address, format_args!("{cause} ({hint})"))
            }
            _ => failed(address, cause.clone()),
        })
    }

    fn with_hint(&self, error: Error) -> Error {
        if self.role != ServerRole::Sentinel || error.kind() != ErrorKind::Denied {
            return error;
        }
        let hint = "a sentinel's login goes in ?sentinel_username=…&sentinel_password=…";
        Error::new(ErrorKind::Denied, format!("{error}; {hint}"))
    }
}

/// What `CLIENT LIST` shows: `redbaton:<host>:<pid>`, in the characters that a server allows.
fn client_name() -> String {
    let host = gethostname::gethostname();
    let host = host.to_string_lossy().replace(|c: char| !c.is_ascii_graphic(), "_");
    format!("redbaton:{host}:{}", std::process::id())
}
