//! Keeps asking one sentinel: seldom while it announces changes, and often while it cannot.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::future::join;
use tokio::sync::{Notify, mpsc};

use super::report::{Questions, SentinelReport};
use crate::{
    Result,
    env::{self, Instant},
    transport::{
        connection::Endpoint,
        listener::{Event, Topic, listen_to},
        topology::context::Context,
    },
};

const BUSY_INTERVAL: Duration = Duration::from_millis(250);
const CALM_INTERVAL: Duration = Duration::from_secs(4);
/// How often the other sentinels are listed, and how soon something refused is tried again.
const SELDOM: Duration = Duration::from_secs(60);
const PING: Duration = Duration::from_secs(5);
/// The sentinel that leads a failover announces `+switch-master` only once the replicas follow.
const EVENTS: &[&str] = &["+switch-master", "+promoted-slave", "+monitor", "+sentinel"];

pub(super) struct SentinelReply {
    pub sentinel: Arc<Endpoint>,
    pub report: Result<SentinelReport>,
}

/// Asks and listens until the sentinel's host is retired.
pub(super) async fn watch_sentinel(
    context: Arc<Context>,
    questions: Questions,
    heard: mpsc::UnboundedSender<SentinelReply>,
) {
    let watch = SentinelWatch {
        questions,
        answered: Notify::new(),
        announced: Notify::new(),
        is_subscribed: false.into(),
    };
    let both = join(watch.poll(&context, heard), watch.subscribe());
    watch.questions.sentinel.host.retired.run_until_cancelled(both).await;
}

struct SentinelWatch {
    questions: Questions,
    answered: Notify,
    announced: Notify,
    is_subscribed: AtomicBool,
}

/// When the sentinel was last asked for its peers, and its id then.
struct Listed {
    id: Option<String>,
    at: Instant,
}

impl SentinelWatch {
    async fn poll(&self, context: &Context, heard: mpsc::UnboundedSender<SentinelReply>) {
        let mut listed = None;
        loop {
            let report = self.ask(&mut listed).await;
            let is_answering = report.is_ok();
            if is_answering {
                self.answered.notify_one();
            }
            let _ = heard.send(SentinelReply { sentinel: self.questions.sentinel.clone(), report });
            let pause = async {
                env::sleep(BUSY_INTERVAL).await;
                if is_answering && self.is_subscribed.load(Relaxed) {
                    let _ = env::timeout(CALM_INTERVAL, context.in_outage()).await;
                }
            };
            tokio::select! {
                biased;
                () = self.announced.notified() => listed = None,
                () = pause => {}
            }
        }
    }

    async fn ask(&self, listed: &mut Option<Listed>) -> Result<SentinelReport> {
        let claim = self.questions.claim().await?;
        let recent = listed.as_ref().filter(|listed| env::since(listed.at) < SELDOM);
        // Asked each time, since the address may have been handed to another sentinel.
        let id = match recent {
            Some(Listed { id: None, .. }) => None,
            _ => self.questions.id().await?,
        };
        let mut peers = None;
        if recent.is_none_or(|listed| listed.id != id) {
            if id.is_some() {
                peers = self.questions.peers().await?;
            }
            *listed = Some(Listed { id: id.clone(), at: env::now() });
        }
        Ok(SentinelReport { claim, id, peers })
    }

    async fn subscribe(&self) {
        let Questions { sentinel, service } = &self.questions;
        let on_event = |event: Event<'_>| {
            self.is_subscribed.store(true, Relaxed);
            let names_service = |text: &[u8]| {
                text.split(|byte| *byte == b' ').any(|word| word == service.as_bytes())
            };
            if !matches!(event, Event::Message { payload, .. } if !names_service(payload)) {
                self.announced.notify_one();
            }
        };
        loop {
            // A sentinel that is down gets no second connection.
            self.answered.notified().await;
            let error = listen_to(&sentinel.host, &Topic::Channels(EVENTS), PING, &on_event).await;
            if self.is_subscribed.swap(false, Relaxed) {
                self.announced.notify_one();
            }
            env::sleep(if error.is_outage() { BUSY_INTERVAL } else { SELDOM }).await;
        }
    }
}
