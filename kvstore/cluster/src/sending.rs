//! Makes messages, and queues them.

use crate::cluster::{Action, Cluster};
use crate::message::{Address, Beat, Body, Extension, Header, Message, Rumour, flag, mark};
use crate::name::Name;
use crate::node::{Health, LinkId, Node, Role};
use alloc::sync::Arc;
use alloc::vec::Vec;

/// A heartbeat tells of a tenth of the nodes, and of at least so many.
const RUMOURS_MIN: usize = 3;

impl Cluster {
    fn header(&self, marks: u8) -> Header {
        let (my, head) = (self.my(), self.my_primary().unwrap_or(self.my()));
        let paused = if self.holds_writes() && self.facts.holds_writes { mark::PAUSED } else { 0 };
        Header {
            sender: self.name,
            address: Address { ip: self.config.address.ip, ..my.address },
            primary: my.primary(),
            current_epoch: self.current_epoch,
            config_epoch: head.config_epoch,
            offset: self.my_offset(),
            slots: head.slots.clone(),
            flags: my.flags() | flag::MYSELF,
            is_down: !self.is_up,
            marks: marks | paused | mark::EXTENSIONS,
        }
    }

    fn queue(&mut self, links: &[LinkId], kind: u16, bytes: Vec<u8>) {
        let bytes: Arc<[u8]> = bytes.into();
        self.sent[usize::from(kind)] += links.len() as u64;
        self.actions.extend(links.iter().map(|&link| Action::Send(link, bytes.clone())));
    }

    pub(crate) fn send(&mut self, links: &[LinkId], body: Body<'_>, marks: u8) {
        if !links.is_empty() {
            self.queue(links, body.kind(), Message { header: self.header(marks), body }.encode());
        }
    }

    pub(crate) fn links_to(&self, is_wanted: impl Fn(&Node) -> bool) -> Vec<LinkId> {
        self.others().filter(|node| is_wanted(node)).filter_map(|node| node.link).collect()
    }

    /// A client's message, for the owner to encode and send: to every node, or to those of this shard.
    pub fn publication<'a>(
        &mut self,
        is_sharded: bool,
        channel: &'a [u8],
        message: &'a [u8],
    ) -> (Message<'a>, Vec<LinkId>) {
        let head = self.my().primary().unwrap_or(self.name);
        let links = self.links_to(|node| !is_sharded || node.primary().unwrap_or(node.name) == head);
        let body = Body::Publish { is_sharded, channel, message };
        self.sent[usize::from(body.kind())] += links.len() as u64;
        (Message { header: self.header(0), body }, links)
    }

    /// Of some nodes at random, and of all that are suspected.
    fn rumours(&mut self, receiver: Option<Name>) -> Vec<Rumour> {
        let is_news = |node: &&Node| Some(node.name) != receiver && node.address.ip.is_some();
        let mut names: Vec<_> = self.others().filter(is_news).map(|node| node.name).collect();
        self.chance.shuffle(&mut names);
        let (count, seconds) = (RUMOURS_MIN.max(self.nodes.len() / 10), |at| (self.unix_millis(at) / 1000) as u32);
        let chosen = names.iter().map(|name| &self.nodes[name]).enumerate();
        let rumour = |(_, node): (usize, &Node)| Rumour {
            name: node.name,
            address: node.address,
            pinged: node.pinged.map_or(0, seconds),
            answered: node.answered.map_or(0, seconds),
            flags: node.flags(),
        };
        chosen.filter(|(place, node)| *place < count || node.health == Health::Suspected).map(rumour).collect()
    }

    /// A release that does not say that it reads extensions knows at most that of host names.
    fn extensions(&self, are_read: bool) -> Vec<Extension<'_>> {
        let my = self.my();
        let mut extensions: Vec<_> =
            (!my.hostname.is_empty()).then(|| Extension::Hostname(&my.hostname)).into_iter().collect();
        if are_read {
            extensions.extend((!my.human_name.is_empty()).then(|| Extension::HumanName(&my.human_name)));
            let forgotten =
                self.forgotten.iter().map(|(&name, until)| (name, until.saturating_sub(self.facts.now) / 1000));
            extensions
                .extend(forgotten.filter(|it| it.1 > 0).map(|(name, seconds)| Extension::Forgotten { name, seconds }));
            extensions.push(Extension::Shard(my.shard));
        }
        extensions
    }

    pub(crate) fn beat(&mut self, link: LinkId, beat: Beat) {
        let receiver = self.links.get(&link).and_then(|link| link.node);
        let rumours = self.rumours(receiver);
        let are_read = receiver.and_then(|name| self.node(name)).is_some_and(|node| node.reads_extensions);
        let bytes = Message { header: self.header(0), body: Body::Heartbeat(beat, rumours, self.extensions(are_read)) }
            .encode();
        self.queue(&[link], beat as u16, bytes);
    }

    pub(crate) fn ping(&mut self, name: Name) {
        let now = self.facts.now;
        let node = self.node_mut(name);
        let beat = if node.role == (Role::Stranger { meets: true }) { Beat::Meet } else { Beat::Ping };
        if let Some(link) = node.link {
            node.pinged.get_or_insert(now);
            self.beat(link, beat);
        }
    }

    /// Tells nodes of a change at once, in a heartbeat that needs no answer.
    pub(crate) fn announce(&mut self, is_wanted: impl Fn(&Node) -> bool) {
        self.links_to(is_wanted).into_iter().for_each(|link| self.beat(link, Beat::Pong));
    }
}
