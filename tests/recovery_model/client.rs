//! What a client knows, and what it does with a lock.

use crate::{
    scenario::{Action, Rule, Scenario},
    server::{FRESH, Holder, LEASE, Marker, Mode, TRUST, are_compatible},
    world::World,
};

#[derive(Clone, Copy, Hash)]
pub struct Hold {
    /// As the master that last confirmed it has it.
    pub holder: Holder,
    pub generation: u8,
    /// What is left of the lease that all replicas have.
    pub replicated: u8,
    /// What is left of the latest proof in its generation.
    pub proof: u8,
}

impl Hold {
    pub fn validity(&self) -> u8 {
        self.holder.lease.min(self.replicated.max(self.proof))
    }
}

/// The last check of a master.
#[derive(Clone, Copy, Hash)]
pub struct View {
    pub marker: Marker,
    pub key: usize,
    pub proof: u8,
    pub shows_pause: bool,
    pub upsets: u8,
}

#[derive(Clone, Default, Hash)]
pub struct Client {
    pub view: Option<View>,
    /// A second one is an upgrade.
    pub holds: Vec<Hold>,
}

impl Client {
    pub fn tick(&mut self) {
        if let Some(view) = &mut self.view {
            view.marker.tick();
            view.proof = view.proof.saturating_sub(1);
        }
        for hold in &mut self.holds {
            hold.holder.lease -= 1;
            hold.replicated = hold.replicated.saturating_sub(1);
            hold.proof = hold.proof.saturating_sub(1);
        }
        self.holds.retain(|hold| hold.validity() > 0);
    }
}

impl World {
    /// Runs a lock script on the master that the client checked last.
    pub fn act(&mut self, index: u8, action: Action, scenario: &Scenario) -> Option<()> {
        let client = &mut self.clients[usize::from(index)];
        let view = client.view?;
        let node = view.marker.process.node;
        let server = &mut self.servers[usize::from(node)];
        let is_tied = server.process == view.marker.process || !scenario.keeps(Rule::SameProcess);
        if server.follows.is_some() || !is_tied || (node == 2) != self.has_lock_moved {
            return None;
        }
        // Left: data is lost or the master changes under an open connection, within a proof's life.
        let is_unaware =
            server.upsets != view.upsets && scenario.keeps(Rule::NoLossUnderConnection);
        let data = &mut server.data;
        let is_fresh = view.proof > TRUST - FRESH || !scenario.keeps(Rule::FreshProof);
        let may_accept = is_fresh && view.proof > 0 && !view.shows_pause && !is_unaware;
        let generation = view.marker.generation;
        let is_idle = client.holds.is_empty();
        let mut granted = Holder {
            token: self.tokens + 1,
            client: Some(index),
            mode: Mode::Write,
            lease: LEASE,
            is_offered: matches!(action, Action::Offer(_) | Action::UseOffer(_)),
            unanswered: None,
        };
        match action {
            Action::Acquire(mode) | Action::UseOffer(mode) if may_accept && is_idle => {
                granted.mode = Some(mode).filter(|mode| data.admits(*mode))?;
            }
            Action::Offer(mode) | Action::LoseReply(mode) if is_idle && data.admits(mode) => {
                if !granted.is_offered {
                    granted.unanswered = Some(generation).filter(|_| !view.shows_pause);
                    granted.unanswered?;
                }
                data.holders.push(Holder { mode, ..granted });
                self.tokens += 1;
                return Some(());
            }
            Action::AskAgain if may_accept && is_idle => {
                let may_repeat = |asked| asked == generation || !scenario.keeps(Rule::NewClaim);
                let mut own = data.holders.iter().filter(|it| it.client == Some(index));
                let old = *own.find(|it| it.is_offered || it.unanswered.is_some_and(may_repeat))?;
                data.remove(old.token);
                granted.mode = old.mode;
            }
            Action::Upgrade if may_accept && data.modes() == [Mode::Upgradable] => {
                data.holder(client.holds.first()?.holder.token)?;
            }
            Action::Detach if may_accept => {
                let old = *data.holder(client.holds.pop()?.holder.token)?;
                data.remove(old.token);
                data.holders.push(Holder { client: None, mode: old.mode, ..granted });
                self.tokens += 1;
                return Some(());
            }
            Action::Resume if may_accept && is_idle => {
                let ticket = *data.holders.iter().find(|holder| holder.client.is_none())?;
                let is_over_size = ticket.mode != Mode::Write && !are_compatible(&data.modes());
                if is_over_size && scenario.keeps(Rule::NoResumeOverSize) {
                    return None;
                }
                data.remove(ticket.token);
                granted.mode = ticket.mode;
            }
            Action::Release => {
                data.remove(client.holds.pop()?.holder.token);
                return Some(());
            }
            Action::Downgrade => {
                let hold = client.holds.first_mut().filter(|it| it.holder.mode == Mode::Write)?;
                hold.holder.mode = Mode::Read;
                data.holder(hold.holder.token)?.mode = Mode::Read;
                return Some(());
            }
            Action::Renew(position) => {
                let hold = client.holds.get_mut(position)?;
                let renewed = Holder { lease: LEASE, is_offered: false, ..hold.holder };
                if data.holder(renewed.token).is_none() && view.marker.pause > 0 {
                    data.restore(renewed, scenario);
                }
                // A hold that is lost may as well go unrenewed, which leaves it trusted for longer.
                *data.holder(renewed.token)? = renewed;
                hold.holder = renewed;
                hold.generation = generation;
                hold.proof = hold.proof.max(view.proof);
                return Some(());
            }
            _ => return None,
        }
        self.tokens += 1;
        data.holders.push(granted);
        client.holds.push(Hold { holder: granted, generation, replicated: 0, proof: view.proof });
        Some(())
    }
}
