//! Faults of clients, and of their networks.

use std::time::Duration;

use redbaton_torture::history::Harm;

use super::{Nemesis, Scene, Strike};
use crate::{
    clock::{EPOCH, ms, up_to},
    host::Host,
    plan::{FaultKind, pick},
    world::{Direction, Partition},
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

    pub(super) fn spoil_connections(
        &mut self,
        kind: FaultKind,
        scene: &mut Scene,
        until: Duration,
    ) -> Option<Strike> {
        let (client, spares_some) = (self.some_host(scene)?.id, self.rng.bool());
        let world = &mut *scene.world.lock();
        let links = world
            .links
            .iter()
            .filter(|(_, link)| link.client == client && link.is_open_at_client());
        let links: Vec<_> =
            links.map(|(id, _)| *id).filter(|_| !spares_some || self.rng.bool()).collect();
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

    pub(super) fn pause_client(&mut self, scene: &mut Scene, until: Duration) -> Option<Strike> {
        let host = self.some_host(scene)?;
        host.pause(until);
        Strike::harmless(format!("c{}", host.id), until)
    }

    /// The process ends at `until`, whether or not it has finished closing.
    pub(super) fn close_client(&mut self, scene: &mut Scene, until: Duration) -> Option<Strike> {
        let host = self.some_host(scene)?;
        let client = host.id;
        host.close();
        self.at(until, move |scene| {
            if scene.hosts.extract_if(.., |host| host.id == client).count() > 0 {
                scene.start_host();
            }
        });
        Strike::harmless(format!("c{client}"), until)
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
