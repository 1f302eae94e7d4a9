//! A proxy that makes a real server follow the documented rules of a managed service.
//!
//! It only rewrites requests. A refused one becomes one that the server refuses in the same words,
//! so replies stay in order.
//!
//! | Set | Refuses | Source |
//! |---|---|---|
//! | `elasticache` | `CONFIG`, `DEBUG` | AWS's list of restricted commands |
//! | `elasticache-serverless` | The same, `WAIT`, `PSUBSCRIBE`, `KEYS`, a script without a key, and publishing outside a script's slot | AWS's documentation, and users' reports for the last |
//! | `redis-enterprise` | `ROLE`, `INFO` in a script, `ASKING`, `CLUSTER`, and a script whose keys are not in one slot | Redis's compatibility tables for the first two. The rest are assumed |
//! | `dragonfly` | A key that the script did not declare | Its documentation |
//! | `bare` | Scripts as for the last two, and `HELLO`, `INFO`, `CONFIG`, `CLIENT`, `SCRIPT`, `WAIT` and `PSUBSCRIBE` | No service: it is all that locking is promised not to need |

use std::{
    collections::HashMap,
    env,
    io::{self, Write},
    net::{Shutdown, SocketAddr, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use parking_lot::Mutex;
use redis::{Cmd, Parser, Script};

use crate::{Port, Server, acceptor::Acceptor};

const SERVICE_VARIABLE: &str = "REDBATON_TEST_SERVICE";

/// What a service refuses.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// How `REDBATON_TEST_SERVICE` names it.
    pub name: &'static str,
    /// Whether it shows itself as a cluster of one node.
    pub is_cluster: bool,
    unknown_commands: &'static [&'static str],
    /// Whether a script needs a key, and all its keys in one slot.
    scripts_have_a_slot: bool,
    /// The most words that a request may have.
    most_words: usize,
    /// Switches of `hosted.lua`.
    in_scripts: &'static str,
}

impl Rules {
    /// ElastiCache and MemoryDB with nodes. Azure Cache for Redis and Memorystore lack `CONFIG` too.
    pub const ELASTICACHE: Self = Self {
        name: "elasticache",
        is_cluster: false,
        unknown_commands: &["CONFIG", "DEBUG"],
        scripts_have_a_slot: false,
        most_words: usize::MAX,
        in_scripts: "",
    };
    /// ElastiCache Serverless.
    pub const SERVERLESS: Self = Self {
        name: "elasticache-serverless",
        is_cluster: true,
        unknown_commands: &["CONFIG", "DEBUG", "KEYS", "PSUBSCRIBE", "PUNSUBSCRIBE", "WAIT"],
        scripts_have_a_slot: true,
        most_words: 3_999,
        in_scripts: "channels_in_slot = true",
    };
    /// Redis Enterprise and Redis Cloud, with one address in front of many shards.
    pub const ENTERPRISE: Self = Self {
        name: "redis-enterprise",
        unknown_commands: &["ASKING", "CLUSTER", "ROLE"],
        scripts_have_a_slot: true,
        in_scripts: "no_info = true",
        ..Self::ELASTICACHE
    };
    /// Dragonfly, but for its Lua 5.4.
    pub const DRAGONFLY: Self = Self {
        name: "dragonfly",
        unknown_commands: &[],
        in_scripts: "declared_keys = true",
        ..Self::ELASTICACHE
    };
    /// No real service: it refuses all that locking is promised not to need.
    pub const BARE: Self = Self {
        name: "bare",
        is_cluster: false,
        unknown_commands: &[
            "ASKING",
            "CLIENT",
            "CLUSTER",
            "CONFIG",
            "HELLO",
            "INFO",
            "KEYS",
            "PSUBSCRIBE",
            "ROLE",
            "SCRIPT",
            "WAIT",
        ],
        scripts_have_a_slot: true,
        most_words: 3_999,
        in_scripts: "no_info = true, declared_keys = true",
    };
    /// All of them.
    pub const ALL: [Self; 5] =
        [Self::ELASTICACHE, Self::SERVERLESS, Self::ENTERPRISE, Self::DRAGONFLY, Self::BARE];

    /// The rules that `REDBATON_TEST_SERVICE` names, if it is set.
    pub fn chosen() -> Option<Self> {
        let name = env::var(SERVICE_VARIABLE).ok().filter(|name| !name.is_empty())?;
        let rules = Self::ALL.into_iter().find(|rules| rules.name == name);
        assert!(rules.is_some(), "{SERVICE_VARIABLE} is none of {:?}", Self::ALL.map(|it| it.name));
        rules
    }

    /// Whether the service has this command.
    pub fn has(&self, command: &str) -> bool {
        !self.unknown_commands.contains(&command)
    }
}

/// A server of its own, behind the rules.
#[derive(Debug)]
pub struct Hosted {
    /// The server itself, to which no rule applies.
    pub server: Server,
    shared: Arc<Shared>,
    _acceptor: Acceptor,
    port: Port,
}

#[derive(Debug)]
struct Shared {
    rules: Rules,
    /// The digest of each script as the server has it, by the digest that the client knows.
    digests: Mutex<HashMap<Vec<u8>, Vec<u8>>>,
    /// A connection that was made or logged in under an earlier number has lost its login.
    logins: AtomicUsize,
    /// The command just before whose next use the logins expire.
    expiry_before: Mutex<Option<&'static str>>,
}

type Words = Vec<Vec<u8>>;

impl Hosted {
    /// Starts the server and the proxy.
    pub fn start(rules: Rules) -> Self {
        let (port, mut settings) = (Port::reserve(), Server::builder());
        if rules.is_cluster {
            let announce =
                format!("cluster-announce-ip 127.0.0.1\ncluster-announce-port {}", port.number());
            settings = settings.config("cluster-enabled yes").config(announce);
        }
        let server = settings.start();
        if rules.is_cluster {
            server.serve_every_slot();
        }
        let shared = Arc::new(Shared {
            rules,
            digests: Mutex::default(),
            logins: 0.into(),
            expiry_before: Mutex::default(),
        });
        let (accepting, upstream) = (shared.clone(), server.addr());
        let _acceptor = Acceptor::start(port.addr(), move |client| {
            let shared = accepting.clone();
            thread::spawn(move || shared.relay(&client, upstream));
        });
        Self { server, shared, _acceptor, port }
    }

    /// `127.0.0.1:<port>`.
    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    /// What a client connects to.
    pub fn url(&self) -> String {
        self.url_at(self.addr())
    }

    /// Answers `NOAUTH` on every open connection until it logs in again.
    pub fn expire_logins(&self) {
        self.shared.logins.fetch_add(1, SeqCst);
    }

    /// [Expires the logins](Self::expire_logins) when `command` next arrives, which is refused.
    pub fn expire_logins_before(&self, command: &'static str) {
        *self.shared.expiry_before.lock() = Some(command);
    }

    pub(crate) fn url_at(&self, address: SocketAddr) -> String {
        self.server
            .settings
            .url(if self.shared.rules.is_cluster { "+cluster" } else { "" }, &[address])
    }
}

impl Shared {
    fn relay(&self, client: &TcpStream, upstream: SocketAddr) -> io::Result<()> {
        let server = &TcpStream::connect(upstream)?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        thread::scope(|scope| {
            scope.spawn(|| {
                _ = io::copy(&mut { server }, &mut { client });
                _ = client.shutdown(Shutdown::Both);
            });
            let (mut requests, mut login) = (Parser::new(), self.logins.load(SeqCst));
            while let Ok(request) = requests.parse_value(client)
                && let Ok(mut words) = redis::from_redis_value::<Words>(request)
                && !words.is_empty()
            {
                if self.expiry_before.lock().take_if(|it| words[0] == it.as_bytes()).is_some() {
                    self.logins.fetch_add(1, SeqCst);
                }
                if words[0] == b"AUTH" {
                    login = self.logins.load(SeqCst);
                } else if login != self.logins.load(SeqCst) {
                    words = refusal("NOAUTH Authentication required.");
                }
                let request = Cmd::new().arg(self.rewrite(words)).get_packed_command();
                if { server }.write_all(&request).is_err() {
                    break;
                }
            }
            server.shutdown(Shutdown::Write)
        })
    }

    fn rewrite(&self, mut words: Words) -> Words {
        let name = String::from_utf8_lossy(&words[0]).to_uppercase();
        if words.len() > self.rules.most_words {
            return refusal("ERR too many arguments");
        } else if !self.rules.has(&name) {
            words[0] = format!("{name}-").into();
        } else if name.starts_with("EVAL") && words[1] != REFUSE.as_bytes() {
            let count: usize = String::from_utf8_lossy(&words[2]).parse().expect("a count of keys");
            let keys = &words[3..3 + count];
            if self.rules.scripts_have_a_slot {
                if keys.is_empty() {
                    return refusal("ERR Lua scripts without any input keys are not supported.");
                } else if keys.iter().any(|key| hash_tag(key) != hash_tag(&keys[0])) {
                    return refusal("CROSSSLOT Keys in request don't hash to the same slot");
                }
            }
            let mut digests = self.digests.lock();
            if name == "EVAL" {
                let source = String::from_utf8_lossy(&words[1]);
                let (switches, checks) = (self.rules.in_scripts, include_str!("hosted.lua"));
                let checked =
                    format!("local redis = (function(...) {checks} end)({{{switches}}})\n{source}");
                let digest = |source: &str| Script::new(source).get_hash().as_bytes().to_vec();
                digests.insert(digest(&source), digest(&checked));
                words[1] = checked.into();
            } else if let Some(digest) = digests.get(&words[1]) {
                words[1] = digest.clone();
            }
        }
        words
    }
}

const REFUSE: &str = "return { err = ARGV[1] }";

fn refusal(error: &str) -> Words {
    ["EVAL", REFUSE, "0", error].map(Vec::from).into()
}

/// Keys with different tags are taken to be in different slots.
fn hash_tag(key: &[u8]) -> &[u8] {
    let tag = key.splitn(2, |byte| *byte == b'{').nth(1).and_then(|rest| {
        Some(&rest[..rest.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    });
    tag.unwrap_or(key)
}
