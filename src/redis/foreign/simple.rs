//! The plain `SET NX PX` lock, whose waiters poll.

use std::{sync::Arc, time::Duration};

use arcstr::{ArcStr, Substr};

use super::Format;
use crate::{
    env,
    redis::{
        server::Server,
        watch::{Watch, Watches},
    },
    values::{Result, SimpleOptions},
};

pub(in crate::redis) struct Simple {
    pub options: SimpleOptions,
    /// Who waits for which key. Only this client's own releases are heard of.
    pub watches: Arc<Watches>,
}

impl Format for Simple {
    const NAME: ArcStr = arcstr::literal!("simple");

    fn check(&self) -> Result<()> {
        self.options.check()
    }

    fn value(&self) -> Option<&str> {
        self.options.value.as_deref()
    }

    fn poll_interval(&self, _: &Server) -> Duration {
        self.options.retry_interval
    }

    fn pause(&self, _: &Server) -> Duration {
        self.options.retry_interval.mul_f64(0.5 + env::random())
    }

    fn watch(&self, key: &Substr) -> Watch {
        self.watches.add(key.clone())
    }

    fn released(&self, key: &str) {
        self.watches.notify(key);
    }
}
