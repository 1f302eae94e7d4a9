//! The scripts in `lua/lock/`. Each file says what its arguments and replies mean.

use std::time::Duration;

use arcstr::ArcStr;

use crate::{
    redis::{
        argument::Argument,
        failover::Renewed,
        reply::{Unfinished, reply},
        script::script,
    },
    store::MinHold,
    values::{ClaimId, Mode, Token},
};

script! {
    pub(super) struct Acquire {
        id: ClaimId,
        mode: Mode,
        lease: Duration,
        stamp: Option<Argument>,
        info: ArcStr,
        seen: Argument,
        min_hold: Option<Duration> = None,
        permits: Option<u32> = None,
        contended: bool = false,
    }
    runs "lock/acquire" on BothKeys and replicas -> Acquired;
}

script! {
    pub(super) struct Upgrade {
        from: ClaimId,
        token: Token,
        id: ClaimId,
        lease: Duration,
        min_hold: Option<Duration>,
        stamp: Option<Argument>,
        info: ArcStr,
        seen: Argument,
    }
    runs "lock/upgrade" on BothKeys and replicas -> Acquired;
}

script! {
    pub(super) struct TakeOver {
        from: ClaimId,
        token: Token,
        id: ClaimId,
        mode: Mode,
        lease: Duration,
        min_hold: Option<Duration>,
        info: ArcStr,
        min_hold_kept: MinHold,
        seen: Argument,
    }
    runs "lock/take_over" on BothKeys and replicas -> TakenOver;
}

script! {
    pub(super) struct Renew {
        id: ClaimId,
        kind: Mode,
        token: Token,
        lease: Duration,
        min_hold: Option<Duration>,
        spent: u32,
        holds: u32,
        revision: u64,
    }
    runs "lock/renew" on Record and replicas -> Renewed;
}

script! {
    pub(super) struct Restore {
        id: ClaimId,
        kind: Mode,
        token: Token,
        lease: Duration,
        min_hold: Option<Duration>,
        spent: u32,
        holds: u32,
        revision: u64,
        mode: Mode,
        info: ArcStr,
        read: String,
        leader: String,
        paused_until: Duration,
    }
    runs "lock/restore" on BothKeys and replicas -> Renewed;
}

script! {
    pub(super) struct Downgrade { id: ClaimId, token: Token, mode: Mode }
    runs "lock/downgrade" on BothKeys -> Renewed;
}

script! {
    pub(super) struct ReleaseClaim {
        id: ClaimId,
        mode: Mode,
        spent: u32 = 0,
        min_hold_kept: MinHold = MinHold::Waived,
        doubt: bool = false,
    }
    runs "lock/release" on BothKeys -> Ended;
}

script! {
    pub(super) struct Evict<'a> { id: &'a str, mode: Mode, token: Option<Token> }
    runs "lock/evict" on BothKeys -> Ended;
}

script! {
    pub(super) struct KeepWaiting { client: String, kind: Mode, stamp: u64 }
    runs "lock/heartbeat" on BothKeys -> QueueState;
}

reply! {
    pub(super) enum Acquired {
        "granted" => Granted { token: Token, left: Duration },
        "queued" => Queued { place: u64, next_expiry: Duration },
        "busy" => Busy,
        "oversized" => Oversized { permits: u32 },
        "lost" => ReadEnded,
    }

    fn is_refusal(&self) -> bool {
        !matches!(self, Self::Granted { .. })
    }

    fn token(&self) -> Option<Token> {
        if let Self::Granted { token, .. } = self { Some(*token) } else { None }
    }

    /// Those in the way of a claim that was turned away may all have expired.
    fn if_unfinished(&self) -> Unfinished {
        if let Self::Busy = self { Unfinished::Repeat } else { Unfinished::Return }
    }
}

reply! {
    pub(super) enum TakenOver {
        "granted" => Granted { token: Token, left: Duration, min_hold_left: Duration },
        "overfull" => Overfull,
        "lost" => Lost,
    }

    fn is_refusal(&self) -> bool {
        !matches!(self, Self::Granted { .. })
    }
}

reply! {
    #[derive(PartialEq)]
    pub(in crate::redis) enum Ended {
        "released" => Released,
        "absent" => Absent,
        "forced" => Forced,
    }
}

reply! {
    pub(super) struct QueueState = "waiting" {
        /// These two bound the places that may still be in the queue.
        first: u64,
        last: u64,
        next_expiry: Duration,
    }

    /// The next heartbeat must not be held up.
    fn if_unfinished(&self) -> Unfinished {
        Unfinished::Return
    }
}
