//! A condition's calls. A waiter reads the round before it releases, so it misses no notification.

use std::{slice, sync::Arc, time::Duration};

use super::wait::SignalWait;
use crate::{
    engine::{
        acquire::{Holds, LockSet, take, withdraw},
        kind::Kind,
        lease::Hold,
        member::Member,
        telemetry::Waiting,
    },
    store::ConditionStore,
    values::{
        error::{Error, Result},
        options::check_name,
        status::Mode,
    },
};

pub(crate) struct Condition<'a> {
    member: &'a Member,
    store: Arc<dyn ConditionStore>,
}

impl<'a> Condition<'a> {
    pub fn new(lock: &'a LockSet, name: &str) -> Result<Self> {
        let member = lock.members()?.first;
        check_name(name)?;
        match (lock, member.store.condition(name), member.mode) {
            (LockSet::One(_), Some(store), Mode::Exclusive) => Ok(Self { member, store }),
            _ => Err(Error::invalid(format!(
                "the condition {name:?} needs a mutex, or a reentrant, fair or write lock"
            ))),
        }
    }

    pub async fn notify_all(&self) -> Result<()> {
        let request = self.store.request_id();
        self.member.worker().call_about(self.store.identity(), || self.store.notify(request)).await
    }

    pub async fn wait(&self, holds: Holds, timeout: Option<Duration>) -> Result<Holds> {
        self.member.worker().host(self.release_and_wait(holds, timeout)).await.map(Holds::One)
    }

    async fn release_and_wait(&self, holds: Holds, timeout: Option<Duration>) -> Result<Hold> {
        let member = self.member;
        let refuse =
            |why: &str| Error::invalid(format!("cannot wait for {}: {why}", self.store.identity()));
        let Holds::One(mut hold) = holds else { return Err(refuse("the guard is a multi-lock's")) };
        if hold.identity() != member.identity() {
            return Err(refuse(&format!("the guard is for another lock, {}", hold.identity())));
        }
        hold.check()?;
        let Some(terms) = hold.sole_terms() else {
            return Err(refuse("its owner holds the lock twice, so nobody else could enter"));
        };
        if hold.mode != Mode::Exclusive {
            return Err(refuse("the guard is not exclusive"));
        }
        if hold.kind() == Kind::Upgradable {
            return Err(refuse("the guard is an upgrade, whose read would keep other writers out"));
        }
        let owned = hold.owned.take();
        let wait = SignalWait::new(member.background(), self.store.identity(), timeout);
        let sleep = async {
            let mut rounds = wait.subscribe(self.store.clone());
            let seen = wait.read(&mut rounds).await?;
            // Had the server lost the hold before that read, another holder could have notified.
            hold.register(Duration::ZERO, wait.wait.answered()).await?;
            // Through an outage the release goes on in the background.
            hold.unlock().await.or_else(|error| error.is_outage().then_some(()).ok_or(error))?;
            while wait.read_again(&mut rounds).await? == seen {}
            Ok(())
        };
        wait.bound("was notified", sleep).await?;
        let waiting = Waiting::begin(member.kind.label());
        let outcome = take(member, &terms, wait.wait.answered(), None).await;
        if let Err(error) = &outcome {
            withdraw(slice::from_ref(member), error).await;
        }
        waiting.end(outcome.as_ref().err());
        let mut hold = outcome?;
        owned.into_iter().for_each(|owned| owned.move_to(&mut hold));
        Ok(hold)
    }
}
