//! Faults of clients, and of their networks.

use std::time::Duration;

use redbaton_torture::history::Harm;

use super::{Nemesis, Scene, Strike};
use crate::{
    clock::{EPOCH, ms, up_to},
    host::Host,
    plan::{FaultKind, pick},
    world::{ClientId, Direction, Misroute, Partition},
};

impl Nemesis {
    fn some_host<'a>(&mut self, scene: &'a mut Scene) -> Option<&'a mut Host> {
        self.rng.choice(&mut scene.hosts)
    }

    /// With every client, it is as if the servers had frozen.
    pub(super) fn partition(&mut self, scene: &mut Scene, until: Duration) -> Option<Strike> {
        use Direction::*;
        let client = Some(self.some_host(scene)?.id).filter(|_| self.rng.u8(..4) > 0);
        let directions: &[_] =
            pick(&mut self.rng, &[&[Requests][..], &[Replies], &[Requests, Replies]]);
        let world = &mut *scene.world.lock();
        let nodes = self.some_nodes(world);
        let partition = |&direction| Partition { client, nodes: nodes.clone(), direction, until };
        world.partitions.extend(directions.iter().map(partition));
        let who = client.map_or("every client".into(), |client| format!("c{client}"));
        Strike::harmless(format!("{directions:?} of {who} and nodes {nodes:?}"), until)
    }

    pub(super) fn cut_off(&mut self, scene: &mut Scene) -> Option<Strike> {
        let client = Some(self.some_host(scene)?.id).filter(|_| self.cut_off_until < self.now)?;
        let until = self.now + ms(self.rng.u64(1..=self.plan.lease.as_millis() as u64));
        self.cut_off_until = until;
        if self.rng.bool() {
            scene.world.lock().ambush_until = until;
            return Strike::harmless("the next client to see a pause".into(), until);
        }
        scene.world.lock().strand(client, &[], until);
        Strike::harmless(format!("c{client}"), until)
    }

    pub(super) fn spoil_connections(
        &mut self,
        kind: FaultKind,
        scene: &mut Scene,
        until: Duration,
    ) -> Option<Strike> {
        let (client, spares_some) = (self.some_host(scene)?.id, self.rng.bool());
        let world = &mut *scene.world.lock();
        let mut links = world.open_links(client);
        links.retain(|_| !spares_some || self.rng.bool());
        for id in &links {
            let link = world.links.get_mut(id)?;
            let not_before = &mut link.not_before[Direction::Requests as usize];
            match kind {
                FaultKind::LateRequests => *not_before = until.max(*not_before),
                FaultKind::LostReplies => link.is_mute = true,
                _ => world.reset(*id),
            }
        }
        let until = if kind == FaultKind::LateRequests { until } else { self.now };
        Strike::harmless(format!("{} connections of c{client}", links.len()), until)
            .filter(|_| !links.is_empty())
    }

    pub(super) fn crash_client(&mut self, scene: &mut Scene, until: Duration) -> Option<Strike> {
        let client = self.some_host(scene)?.id;
        scene.hosts.retain(|host| host.id != client);
        self.at(until, Scene::start_host);
        Strike::harmless(format!("c{client}"), self.now)
    }

    /// A client that is closed or drained is replaced in the end.
    pub(super) fn stop_client(
        &mut self,
        kind: FaultKind,
        scene: &mut Scene,
        until: Duration,
    ) -> Option<Strike> {
        let host = self.some_host(scene)?;
        match kind {
            FaultKind::PauseClient => host.pause(until),
            FaultKind::SuspendClient => host.suspend(self.now, until),
            FaultKind::DrainClient => host.drain(),
            FaultKind::CloseClient => host.close(),
            _ => unreachable!("{kind:?} stops no client"),
        }
        if matches!(kind, FaultKind::DrainClient | FaultKind::CloseClient) {
            self.replace(host.id, until);
        }
        Strike::harmless(format!("c{}", host.id), until)
    }

    /// Replaces the clients one by one, so that the semaphores are never idle.
    pub(super) fn deploy(&mut self, scene: &mut Scene, until: Duration) -> Option<Strike> {
        scene.shared.deployed.set(until).ok()?;
        for host in &scene.hosts {
            let time = self.later(self.now).min(until);
            self.replace(host.id, time);
        }
        Strike::harmless("in every client".into(), until)
    }

    /// The process ends at that time, whatever it is doing.
    fn replace(&mut self, client: ClientId, time: Duration) {
        self.at(time, move |scene| {
            if let Some(index) = scene.hosts.iter().position(|host| host.id == client) {
                scene.hosts.remove(index);
                scene.start_host();
            }
        });
    }

    pub(super) fn misroute(&mut self, scene: &mut Scene, until: Duration) -> Option<Strike> {
        let client = self.some_host(scene)?.id;
        let world = &mut *scene.world.lock();
        if world.misroutes.iter().any(|misroute| misroute.client == client) {
            return None;
        }
        let to = self.rng.usize(..world.nodes.len());
        let from = self.some_nodes(world);
        let what = format!("of c{client} from nodes {from:?} to n{to}");
        world.reset_links(|link| {
            link.client == client && link.node != to && from.contains(&link.node)
        });
        world.misroutes.push(Misroute { client, from, to });
        self.change_world_at(until, move |world| {
            world.misroutes.retain(|misroute| misroute.client != client);
            world.reset_links(|link| link.client == client && link.node != link.dialled);
        });
        Strike::harmless(what, until)
    }

    /// Nothing is promised about a client's wall clock.
    pub(super) fn step_client_clock(&mut self, scene: &mut Scene) -> Option<Strike> {
        let (host, skew) = (self.some_host(scene)?, up_to(&mut self.rng, ms(100_000)));
        let is_ahead = self.rng.bool();
        host.wall_clock.origin = if is_ahead { EPOCH + skew } else { EPOCH - skew };
        Strike::harmless(
            format!("c{} is {skew:?} {}", host.id, if is_ahead { "ahead" } else { "behind" }),
            self.now,
        )
    }

    /// Other faults can hold the request up for any time, so it may do its harm until the end.
    pub(super) fn force_unlock(&mut self, scene: &mut Scene) -> Option<Strike> {
        let host = self.some_host(scene)?;
        let kind = pick(&mut self.rng, &self.plan.kinds);
        host.spawn(host.task(kind, self.rng.fork()).force_unlock());
        let until = self.plan.duration + self.plan.longest_fault + 4 * self.plan.response_timeout;
        Some(Strike { what: format!("by c{}", host.id), until, harm: Harm::Holds })
    }
}
