//! The way in: checks a request, then takes each lock by re-entry, local hand-off or the server.

mod contend;
mod inspect;
mod multi;

use std::{pin::pin, slice, sync::Arc};

pub(crate) use self::multi::arrange;
use self::{contend::contend, multi::take_all};
use crate::{
    engine::{
        kind::Kind,
        lease::{Attempt, Handoff, Hold, OwnedLeases, Position},
        member::{Engine, Member},
        telemetry::Waiting,
        worker::{Reachability, WITHDRAWAL_GRACE, Wait},
    },
    env,
    values::{
        error::{Error, Result},
        id::GrantId,
        options::{Options, Terms, check_name, check_proclamation},
    },
};

/// What a request is for.
#[derive(Clone, Debug)]
pub(crate) enum LockSet {
    One(Member),
    /// As [`arrange`] left them.
    All(Arc<[Member]>),
    /// A hold that another process detached.
    Detached(Member, GrantId),
    /// A lock whose holder proclaims this value.
    Campaign(Member, Arc<str>),
    /// A write beside an upgradable read.
    Upgrade(Member),
}

/// What a guard owns.
pub(crate) enum Holds {
    One(Hold),
    /// Never empty, and in the order of their names.
    All(Box<[Hold]>),
}

impl LockSet {
    /// What upgrades these holds. It is empty unless they are an upgradable read.
    pub fn upgrading(holds: &Holds) -> Self {
        let upgrade = holds.as_slice().first().and_then(|hold| {
            let engine = Arc::new(Engine { worker: hold.worker.clone(), queues: Arc::default() });
            Some(engine.exclusive(hold.upgrades()?, Kind::Upgradable))
        });
        upgrade.map_or_else(|| Self::All(Arc::default()), Self::Upgrade)
    }

    pub fn as_slice(&self) -> &[Member] {
        match self {
            Self::One(member)
            | Self::Detached(member, _)
            | Self::Campaign(member, _)
            | Self::Upgrade(member) => slice::from_ref(member),
            Self::All(members) => members,
        }
    }

    /// The locks, once their names are checked.
    pub fn members(&self) -> Result<Members<'_>> {
        let all = self.as_slice();
        all.iter().try_for_each(|member| check_name(&member.identity().name))?;
        let first =
            all.first().ok_or_else(|| Error::invalid("a multi-lock needs at least one member"))?;
        Ok(Members { first, all })
    }
}

pub(crate) struct Members<'a> {
    pub first: &'a Member,
    pub all: &'a [Member],
}

impl Holds {
    pub fn as_slice(&self) -> &[Hold] {
        match self {
            Self::One(hold) => slice::from_ref(hold),
            Self::All(holds) => holds,
        }
    }

    pub fn as_mut_slice(&mut self) -> &mut [Hold] {
        match self {
            Self::One(hold) => slice::from_mut(hold),
            Self::All(holds) => holds,
        }
    }
}

pub(crate) async fn acquire(
    locks: LockSet,
    options: Options,
    owner: Option<&mut OwnedLeases>,
) -> Result<Holds> {
    let first = locks.members()?.first;
    let waiting =
        Waiting::begin(if let LockSet::All(_) = locks { "multi" } else { first.kind.label() });
    let owned = owner.as_deref();
    let work = async {
        let wait = Wait::new(options.timeout);
        let outcome = match &locks {
            LockSet::Upgrade(_) if owned.is_some() => {
                Err(Error::invalid("an upgrade takes no owner: it belongs to its read"))
            }
            LockSet::One(member) | LockSet::Upgrade(member) => {
                take(member, &member.terms(&options)?, wait, owned).await.map(Holds::One)
            }
            LockSet::All(members) => {
                Box::pin(take_all(members, &options, wait, owned)).await.map(Holds::All)
            }
            LockSet::Campaign(member, value) => {
                Box::pin(campaign(member, value, &options, wait, owned)).await.map(Holds::One)
            }
            LockSet::Detached(member, from) => {
                Box::pin(resume(member, *from, &options, wait)).await.map(Holds::One)
            }
        };
        if let Err(error) = &outcome {
            Box::pin(withdraw(locks.as_slice(), error)).await;
        }
        outcome
    };
    let outcome = first.worker().host(pin!(work)).await;
    waiting.end(outcome.as_ref().err());
    let mut holds = outcome.map_err(|error| match locks {
        LockSet::All(_) => error,
        _ => error.about(&first.identity().name),
    })?;
    if let Some(owner) = owner {
        holds.as_mut_slice().iter_mut().for_each(|hold| owner.record(hold));
    }
    Ok(holds)
}

async fn campaign(
    member: &Member,
    value: &str,
    options: &Options,
    wait: Wait,
    owner: Option<&OwnedLeases>,
) -> Result<Hold> {
    check_proclamation(value)?;
    let hold = take(member, &member.terms(options)?, wait, owner).await?;
    hold.proclaim_within(Some(value), Some(wait.answered())).await?;
    Ok(hold)
}

async fn resume(member: &Member, from: GrantId, options: &Options, wait: Wait) -> Result<Hold> {
    let claim = member.store.clone().claim(member.terms(options)?);
    member.background().registry.check_accepting()?;
    Attempt::new(member.background(), claim)?.resume(member.worker(), from, wait).await
}

/// Gives a server that answers the time to hear that a request has given up, so that the caller's
/// next call does not meet it.
pub(super) async fn withdraw(members: &[Member], error: &Error) {
    let flush = async {
        for member in members {
            member.background().releases.flush(member.identity()).await;
        }
    };
    if !error.is_outage() {
        let _ = env::timeout(WITHDRAWAL_GRACE, flush).await;
    }
}

/// Takes one lock.
pub(super) async fn take(
    member: &Member,
    terms: &Arc<Terms>,
    wait: Wait,
    owner: Option<&OwnedLeases>,
) -> Result<Hold> {
    let (background, identity) = (member.background(), member.identity());
    let explain = |error| member.store.explain(error);
    if let Some(hold) = owner.map(|owner| owner.reenter(identity, terms)).transpose()?.flatten() {
        Box::pin(hold.register(terms.lease, wait)).await.map_err(explain)?;
        hold.confirm(terms);
        return Ok(hold);
    }
    background.registry.check_accepting()?;
    let position = member.sharing(terms).and_then(|sharing| {
        member.engine.queues.enter(&member.store, sharing, wait.ask, background)
    });
    let (queue, unshared) = (position.as_ref().map(Position::queue), Reachability::default());
    let server = queue.as_ref().map_or(&unshared, |queue| &queue.server);
    // An async fn keeps room for its argument twice, so it is given a pointer.
    let work = pin!(async {
        let turn = match position {
            None => None,
            Some(position) => match position.handoff().await {
                Handoff::Turn(turn) => Some(turn),
                Handoff::Hold(hold) => {
                    hold.wait_for_token().await;
                    return Ok(hold);
                }
                Handoff::Failed(error) => return Err(error),
            },
        };
        // Boxed, so that a task which only waits for a local hand-off stays small.
        Box::pin(contend(member, terms, wait.ask, server, turn)).await
    });
    let hold = wait.bound(background, identity, server, work).await.map_err(explain)?;
    // Checked once the lease is listed, so either a drain waits for it or this sees the drain.
    background.registry.check_accepting().map(|()| hold)
}
