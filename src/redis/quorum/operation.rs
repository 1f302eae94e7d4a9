//! The operations that a client sends to a node, and what their outcomes show the node to have.

use std::{ops::Range, sync::Arc, time::Duration};

use redis::Value;

use super::{
    protocol::Vote,
    round::{HoldStage, VoteRound},
};
use crate::{
    redis::argument::ToArgument,
    store::{Ask, ReleaseArgs, Update},
    transport::Delivery,
    values::{Result, Terms, Token, millis},
};

/// Numbers are written out once, for all the nodes.
pub(in crate::redis) enum RedOperation {
    Acquire { round: Arc<VoteRound>, proposal: Token, args: [String; 4] },
    Renew { round: Arc<VoteRound>, args: [String; 6], may_grant: bool },
    Release { round: Arc<VoteRound>, min_hold_kept: String },
    Evict { id: String },
    Status,
    Roster { entries: Arc<str> },
}

impl RedOperation {
    pub fn acquire(round: &Arc<VoteRound>, proposal: u64, terms: &Terms, ask: Ask) -> Self {
        let args = [
            proposal.to_string(),
            millis(terms.lease).to_string(),
            millis(terms.min_hold.unwrap_or_default()).to_string(),
            if ask == Ask::Wait { "wait" } else { "try" }.into(),
        ];
        Self::Acquire { round: round.clone(), proposal: Token::new(proposal), args }
    }

    /// An acquire that shows whether a node would vote, and whose grant expires at once.
    pub fn probe(round: VoteRound) -> Self {
        let args = ["0", "1", "0", "try"].map(String::from);
        Self::Acquire { round: Arc::new(round), proposal: Token::new(0), args }
    }

    /// One that extends the lease also brings the hold to the free nodes that missed it.
    pub fn renew(round: &Arc<VoteRound>, serial: u64, token: Token, update: &Update) -> Self {
        let args = [
            serial.to_string(),
            token.to_string(),
            millis(update.lease).to_string(),
            millis(update.min_hold.unwrap_or_default()).to_string(),
            update.holds.to_string(),
            update.revision.to_string(),
        ];
        Self::Renew { round: round.clone(), args, may_grant: update.lease > Duration::ZERO }
    }

    pub fn release(round: &Arc<VoteRound>, args: ReleaseArgs) -> Self {
        let mut min_hold_kept = String::new();
        args.min_hold.to_argument().write(&mut min_hold_kept);
        Self::Release { round: round.clone(), min_hold_kept }
    }

    /// Whether its outcome depends on which nodes are known to have restarted.
    pub fn needs_roster(&self) -> bool {
        matches!(self, Self::Acquire { .. } | Self::Status)
    }

    /// Whether there is any point in sending it to `node`.
    pub fn is_needed(&self, node: usize) -> bool {
        match self {
            Self::Acquire { round, .. } | Self::Renew { round, .. } => {
                !round.progress.lock().has_ended
            }
            Self::Release { round, .. } => round.progress.lock().nodes[node].needs_release(),
            _ => true,
        }
    }

    /// Appends the operation as `node` should get it now, if it is needed. Says whether it did.
    pub fn encode<'a>(&'a self, node: usize, call: &mut Vec<&'a [u8]>) -> bool {
        let mut push = |words: &[&'a str]| call.extend(words.iter().map(|word| word.as_bytes()));
        match self {
            Self::Acquire { round, args, .. } => {
                let Some(mut state) = round.unless_ended(node) else { return false };
                state.stage = HoldStage::Asked;
                push(&["acquire", &round.id]);
                push(&args.each_ref().map(String::as_str));
                push(&[&round.roster.young, &round.info]);
            }
            Self::Renew { round, args, may_grant } => {
                let Some(mut state) = round.unless_ended(node) else { return false };
                let grants =
                    *may_grant && matches!(state.stage, HoldStage::Clear | HoldStage::Asked);
                if grants {
                    state.stage = HoldStage::Asked;
                }
                push(&["renew", &round.id]);
                push(&args.each_ref().map(String::as_str));
                push(&[&round.roster.young, if grants { &round.info } else { "" }]);
            }
            Self::Release { round, min_hold_kept } => {
                let state = round.progress.lock().nodes[node];
                if !state.needs_release() {
                    return false;
                }
                push(&[
                    "release",
                    &round.id,
                    min_hold_kept,
                    if state.in_doubt { "1" } else { "0" },
                ]);
            }
            Self::Evict { id } => push(&["evict", id]),
            Self::Status => push(&["status"]),
            Self::Roster { entries } => push(&["roster", entries]),
        }
        true
    }

    /// Reads a node's reply to it.
    pub fn vote(&self, reply: &Value, key: &str) -> Result<Vote> {
        match (self, reply) {
            (Self::Acquire { proposal, .. }, Value::BulkString(line)) if line == b"granted" => {
                Ok(Vote::Granted(*proposal))
            }
            _ => Vote::parse(reply, key),
        }
    }

    /// Notes the outcome of sending it to `node`.
    pub fn note(&self, node: usize, outcome: Result<&Vote, Delivery>) {
        let (Self::Acquire { round, .. } | Self::Renew { round, .. } | Self::Release { round, .. }) =
            self
        else {
            return;
        };
        let is_release = matches!(self, Self::Release { .. });
        let state = &mut round.progress.lock().nodes[node];
        state.in_doubt = match outcome {
            Ok(_) => state.in_doubt && !is_release,
            Err(delivery) => {
                state.in_doubt || (state.stage == HoldStage::Asked && delivery == Delivery::Unknown)
            }
        };
        state.stage = match (outcome, state.stage) {
            (Ok(Vote::Released), _) => HoldStage::Clear,
            (Ok(Vote::Granted(_) | Vote::Renewed | Vote::Duplicate), _) => HoldStage::Held,
            (Ok(Vote::Forced), _) | (Ok(_), HoldStage::Held) => HoldStage::Lost,
            (Err(Delivery::Unknown), HoldStage::Held) if is_release => HoldStage::Releasing,
            (Ok(_), HoldStage::Releasing) | (_, HoldStage::Asked) => HoldStage::Clear,
            (_, stage) => stage,
        };
    }
}

/// Shortens the operation that `call` has from `start` on, if only its first two arguments differ from
/// those of `model`. Otherwise it becomes the model.
pub(in crate::redis) fn abbreviate(call: &mut Vec<&[u8]>, start: usize, model: &mut Range<usize>) {
    match (&call[model.clone()], &call[start..]) {
        ([name, _, _, rest @ ..], &[same_name, first, second, ref same_rest @ ..])
            if *name == same_name && rest == same_rest =>
        {
            call.truncate(start);
            call.extend([first, second]);
        }
        _ => *model = start..call.len(),
    }
}
