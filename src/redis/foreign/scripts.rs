//! The scripts in `lua/foreign/`. Each file says what its arguments and replies mean.

use std::time::Duration;

use arcstr::ArcStr;

use crate::redis::{
    argument::Argument,
    failover::Renewed,
    linker::{Library, library},
    native::Ended,
    reply::{Rest, reply},
    script::script,
};

pub(in crate::redis) const FOREIGN_LIBRARY: Library = library!(
    ; "lib/inbox", "foreign/lib/metadata", "foreign/lib/redisson", "foreign/lib/simple",
    "lib/policy",
);

script! {
    pub(super) struct ForeignAcquire<'a> { format: ArcStr, mark: Argument, lease: Duration, value: &'a str }
    runs "foreign/acquire" with FOREIGN_LIBRARY on BothKeys and replicas -> ForeignAcquired;
}

script! {
    pub(super) struct ForeignRenew {
        format: ArcStr,
        mark: Argument,
        lease: Duration,
        holds: u32,
        revision: u64,
    }
    runs "foreign/renew" with FOREIGN_LIBRARY on BothKeys and replicas -> Renewed;
}

script! {
    pub(super) struct ForeignRelease<'a> { format: ArcStr, mark: Argument, doubt: bool, channel: &'a str }
    runs "foreign/release" with FOREIGN_LIBRARY on BothKeys -> Ended;
}

script! {
    pub(super) struct ForeignEvict<'a> {
        format: ArcStr,
        channel: &'a str,
        request: &'a str,
        digest: &'a str,
    }
    runs "foreign/evict" with FOREIGN_LIBRARY on BothKeys -> Ended;
}

script! {
    pub(super) struct ReadHolder { format: ArcStr }
    runs "foreign/status" with FOREIGN_LIBRARY on BothKeys -> ForeignStatus;
}

reply! {
    pub(super) enum ForeignAcquired {
        "granted" => Granted { left: Duration },
        "busy" => Busy { pttl: i64 },
    }

    fn is_refusal(&self) -> bool {
        matches!(self, Self::Busy { .. })
    }
}

reply! {
    pub(super) enum ForeignStatus {
        "held" => Held { digest: String, hold_count: u32, pttl: i64, info: Rest },
        "free" => Free,
    }
}
