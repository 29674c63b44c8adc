//! Links, the messages that come on them, and the tick.
//!
//! Each node opens one link to every other, pings on it and is answered on it. A node that is not known is answered, and
//! heeded only if it asks to meet.

use crate::cluster::{Action, Cluster, Handover, Link};
use crate::limits::{HANDSHAKE_MIN_MS, SPARE_PING_MS, TICK_MS};
use crate::message::{Address, Beat, Body, Extension, Header, Message, Rumour};
use crate::name::Name;
use crate::node::{LinkId, Node};
use alloc::vec::Vec;
use core::net::IpAddr;

/// After a failed connection, the next try waits for this share of the node timeout.
const RECONNECT_DIVISOR: u64 = 15;

impl Cluster {
    fn add_link(&mut self, node: Option<Name>, peer_ip: Option<IpAddr>, local_ip: Option<IpAddr>) -> LinkId {
        self.last_link += 1;
        let (id, now) = (LinkId(self.last_link), self.facts.now);
        let (is_outbound, opened_unix_millis) = (node.is_some(), self.facts.unix_millis);
        self.links
            .insert(id, Link { node, is_outbound, opened: now, opened_unix_millis, heard: now, peer_ip, local_ip });
        id
    }

    /// An address is `None` if the network hides it.
    pub fn accepted(&mut self, peer_ip: Option<IpAddr>, local_ip: Option<IpAddr>) -> LinkId {
        self.add_link(None, peer_ip, local_ip)
    }

    /// Says whether the message is from a known node, and so whether one that is published is to be delivered.
    pub fn receive(&mut self, id: LinkId, Message { header, body }: &Message<'_>) -> bool {
        let Some(link) = self.links.get_mut(&id) else { return false };
        link.heard = self.facts.now;
        let link = *link;
        self.received.get_mut(usize::from(body.kind())).into_iter().for_each(|count| *count += 1);
        if link.is_outbound && !self.is_as_expected(id, link, header) {
            return false;
        }
        let is_known = header.sender != self.name && self.node(header.sender).is_some();
        if is_known {
            self.note_sender(id, header);
        }
        match body {
            Body::Heartbeat(beat, rumours, extensions) => {
                if is_known {
                    self.take_heartbeat((id, link), header, *beat, (rumours, extensions));
                }
                if *beat != Beat::Pong {
                    self.answer((id, link), header, *beat == Beat::Meet);
                }
            }
            _ if !is_known => {}
            &Body::Fail(name) if name != self.name && self.node(name).is_some_and(|node| !node.has_failed()) => {
                self.mark_failed(name);
            }
            Body::VoteRequest => self.consider_vote(header),
            Body::Vote => self.count_vote(header),
            Body::Update { name, config_epoch, slots } => self.take_update(*name, *config_epoch, slots),
            Body::HandOver => self.hand_over(header.sender),
            Body::Publish { .. } => return true,
            Body::Fail(_) | Body::Other(_) => {}
        }
        self.review_progress();
        self.stand_if_due();
        self.review_state();
        is_known
    }

    /// Whether a link that this node opened has led to the node that it was meant for.
    fn is_as_expected(&mut self, id: LinkId, link: Link, header: &Header) -> bool {
        let expected = &self.nodes[&link.node.expect("an outbound link has a node")];
        let (name, address) = (expected.name, expected.address);
        if expected.is_stranger() && self.nodes.contains_key(&header.sender) {
            if header.sender != self.name {
                self.set_address(header.sender, Address { ip: header.address.ip.or(address.ip), ..header.address });
            }
            self.remove(name);
        } else if expected.is_stranger() {
            self.learn_name(name, header.sender);
            self.node_mut(header.sender).address =
                Address { ip: address.ip, bus_port: address.bus_port, ..header.address };
        } else if name != header.sender {
            self.set_address(name, Address::default());
        }
        self.links.contains_key(&id)
    }

    fn note_sender(&mut self, id: LinkId, header: &Header) {
        if self.links[&id].node != Some(header.sender) {
            // It has given up its earlier link, whether or not word of that has come.
            let is_earlier = |(_, link): &(&LinkId, &Link)| !link.is_outbound && link.node == Some(header.sender);
            let earlier: Vec<_> = self.links.iter().filter(is_earlier).map(|(&id, _)| id).collect();
            earlier.into_iter().for_each(|link| self.close(link));
            self.links.entry(id).and_modify(|link| link.node = Some(header.sender));
        }
        let now = self.facts.now;
        let node = self.node_mut(header.sender);
        (node.heard, node.offset) = (now, header.offset);
        if header.current_epoch > self.current_epoch {
            (self.current_epoch, self.must_store) = (header.current_epoch, true);
        }
        self.drop_lost_causes();
        self.note_standing(header);
    }

    fn take_heartbeat(
        &mut self,
        (id, link): (LinkId, Link),
        header: &Header,
        beat: Beat,
        (rumours, extensions): (&[Rumour], &[Extension<'_>]),
    ) {
        let sender = header.sender;
        if link.is_outbound && beat == Beat::Pong {
            self.note_answer(sender);
        } else if !link.is_outbound {
            let ip = header.address.ip.or(link.peer_ip).or(self.nodes[&sender].address.ip);
            self.set_address(sender, Address { ip, ..header.address });
        }
        self.take_claims(id, header);
        self.take_rumours(sender, rumours);
        self.take_extensions(header, extensions);
    }

    fn answer(&mut self, (id, link): (LinkId, Link), header: &Header, meets: bool) {
        let is_open_to_news = self.config.address.ip.is_none() && (meets || self.my().address.ip.is_none());
        if is_open_to_news && link.local_ip.is_some() && link.local_ip != self.my().address.ip {
            self.my_mut().address.ip = link.local_ip;
            self.note_change();
        }
        let ip = header.address.ip.or(link.peer_ip);
        if meets && ip.is_some() && !self.nodes.contains_key(&header.sender) {
            self.add_stranger(Address { ip, ..header.address }, false);
        }
        self.beat(id, Beat::Pong);
    }

    /// Whether nothing has come on it for so long that it is better made anew.
    fn is_stale(&self, link: &Link) -> bool {
        let timeout = self.config.node_timeout;
        match link.node.filter(|_| link.is_outbound).map(|name| &self.nodes[&name]) {
            Some(node) => {
                self.since(link.opened) > timeout && node.pinged.is_some_and(|at| self.since(at) > timeout / 2)
            }
            None => self.since(link.heard) > 4 * timeout.max(HANDSHAKE_MIN_MS) && link.node.is_none(),
        }
    }

    fn tend(&mut self, name: Name) {
        let (now, timeout, node) = (self.facts.now, self.config.node_timeout, &self.nodes[&name]);
        if node.is_stranger() && self.since(node.added) > timeout.max(HANDSHAKE_MIN_MS) {
            self.remove(name);
        } else if node.link.is_none() {
            let (address, is_due) = (node.address.bus(), now >= node.next_connect);
            // One that cannot be reached is suspected like one that does not answer.
            self.node_mut(name).pinged.get_or_insert(now);
            if let Some(address) = address.filter(|_| is_due) {
                let link = self.add_link(Some(name), None, None);
                let node = self.node_mut(name);
                (node.link, node.next_connect) = (Some(link), now + TICK_MS.max(timeout / RECONNECT_DIVISOR));
                self.actions.push(Action::Connect(link, address));
                self.ping(name);
            }
        } else if node.pinged.is_none() && node.answered.is_none_or(|answered| self.since(answered) > timeout / 2)
            || matches!(self.handover, Some(Handover::Giving { to, .. }) if to == name)
        {
            self.ping(name);
        }
    }

    /// Call it about every [`TICK_MS`].
    pub fn tick(&mut self) {
        let now = self.facts.now;
        self.drop_lost_causes();
        self.forgotten.retain(|_, until| now < *until);
        let stale: Vec<_> = self.links.iter().filter(|(_, link)| self.is_stale(link)).map(|(&id, _)| id).collect();
        stale.into_iter().for_each(|link| self.close(link));
        let others: Vec<_> = self.nodes.keys().copied().filter(|&name| name != self.name).collect();
        others.into_iter().for_each(|name| self.tend(name));
        if now >= self.next_spare_ping {
            self.next_spare_ping = now + SPARE_PING_MS;
            let idle = self.others().filter(|node| node.link.is_some() && node.pinged.is_none());
            idle.min_by_key(|node| node.answered)
                .map(|node: &Node| node.name)
                .into_iter()
                .for_each(|name| self.ping(name));
        }
        self.suspect_the_silent();
        self.review_progress();
        self.drop_lost_causes();
        self.stand_if_due();
        self.review_state();
        self.consider_migrating();
    }
}
