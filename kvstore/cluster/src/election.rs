//! A replica takes its primary's place, with the votes of most primaries.
//!
//! With `replica-acks` N, a write is acknowledged once N of a shard's M replicas have confirmed it. The winner must have all
//! such writes, and the old primary must get no more of them. So, within the same messages:
//!
//! - A replica confirms nothing, and does not stand, until it has all that its primary inherited.
//! - A candidate also needs the consent of M − N of its siblings. With it they are M − N + 1, so any N include one of them.
//! - A sibling consents, by the message of a vote, only if the candidate has at least as much of the stream.
//! - A candidate confirms nothing while it can still win, and a sibling nothing until it knows that its consent is spent.
//! - A candidate that hears of a later epoch can no longer win. That is how a sibling comes to know.
//!
//! None of that rests on clocks.

use crate::Millis;
use crate::cluster::{Candidacy, Cluster, Handover, say};
use crate::limits::{ELECTION_DELAY_MS, ELECTION_MIN_MS, HANDOVER_MS, RANK_DELAY_MS, REPORT_TIMEOUTS};
use crate::message::{Body, Header, mark};
use crate::name::Name;
use crate::node::{Node, Role};

impl Cluster {
    /// How long votes count. The next try comes after twice that.
    fn election_span(&self) -> Millis {
        ELECTION_MIN_MS.max(2 * self.config.node_timeout)
    }

    /// Whether an operator's failover has got as far as the election.
    fn is_urged(&self) -> bool {
        match self.handover {
            Some(Handover::Taking { offset: Some(last), .. }) => self.is_following() && self.facts.offset >= Some(last),
            Some(Handover::Forcing { .. }) => true,
            _ => false,
        }
    }

    fn is_following(&self) -> bool {
        self.facts.following.is_some() && self.facts.following == self.my().primary()
    }

    fn is_careful(&self) -> bool {
        self.config.replica_acks > 0 && !matches!(self.handover, Some(Handover::Forcing { .. }))
    }

    fn may_stand(&self) -> bool {
        let Some(primary) = self.my_primary().filter(|primary| primary.serves()) else { return false };
        let is_fresh = match (self.config.data_age_max, self.progress.last_following) {
            (None, _) => true,
            (Some(most), last) => last.is_some_and(|last| self.since(last) <= most + self.config.node_timeout),
        };
        let is_due = primary.has_failed() && !self.config.never_stands && self.facts.offset.is_some();
        if self.is_careful() {
            (is_due || self.is_urged()) && self.progress.is_level
        } else {
            is_due && is_fresh || self.is_urged()
        }
    }

    fn rank(&self) -> usize {
        let is_ahead = |node: &&Node| !node.never_stands && !node.has_failed() && node.offset > self.my_offset();
        self.others().filter(|node| node.primary() == self.my().primary()).filter(is_ahead).count()
    }

    /// Notes how far the stream has got, and which consents are spent.
    pub(crate) fn review_progress(&mut self) {
        if self.is_following() {
            self.progress.last_following = Some(self.facts.now.saturating_sub(self.facts.silence));
            if !self.progress.is_level && self.progress.goal.is_some() && self.facts.offset >= self.progress.goal {
                self.progress.is_level = true;
                self.must_store = true;
            }
        }
        let (count, settled) = (self.consents.len(), self.epoch_of(self.my()));
        self.consents.retain(|_, (epoch, _)| *epoch > settled);
        self.must_store |= self.consents.len() != count;
        let is_overdue =
            |&(epoch, given): &(u64, Millis)| epoch == self.current_epoch && self.since(given) > self.election_span();
        if self.consents.values().any(is_overdue) {
            self.current_epoch += 1;
            self.must_store = true;
        }
    }

    /// Of any message from a known node.
    pub(crate) fn note_standing(&mut self, header: &Header) {
        if header.primary.is_some() && self.consents.get(&header.sender).is_some_and(|it| header.current_epoch > it.0) {
            self.consents.remove(&header.sender);
            self.must_store = true;
        }
        if header.primary.is_none() && self.my().primary() == Some(header.sender) {
            if header.config_epoch >= self.epoch_of(self.my()) {
                self.progress.goal.get_or_insert(header.offset);
            }
            if let Some(Handover::Taking { offset: offset @ None, .. }) = &mut self.handover {
                *offset = (header.marks & mark::PAUSED != 0).then_some(header.offset);
            }
        }
    }

    /// Ends what can no longer succeed. It comes before any message is made.
    pub(crate) fn drop_lost_causes(&mut self) {
        match self.handover {
            Some(Handover::Giving { since, .. }) if self.since(since) <= 2 * HANDOVER_MS => {}
            Some(Handover::Taking { since, .. } | Handover::Forcing { since }) if self.since(since) <= HANDOVER_MS => {}
            Some(_) => {
                say!(self, "the failover that was asked for has timed out");
                (self.handover, self.candidacy) = (None, None);
            }
            None => {}
        }
        let (now, span, latest) = (self.facts.now, self.election_span(), self.current_epoch);
        if let Some(candidacy) = &mut self.candidacy {
            let is_overtaken = self.config.replica_acks > 0 && candidacy.epoch.is_some_and(|epoch| epoch < latest);
            candidacy.epoch.take_if(|_| is_overtaken || now > candidacy.starts + span);
            if now > candidacy.starts + 2 * span {
                self.candidacy = None;
            }
        }
    }

    pub(crate) fn stand_if_due(&mut self) {
        if !self.may_stand() {
            // Votes that are on their way are given up, and the next try still waits for its time.
            self.candidacy.take_if(|candidacy| !candidacy.has_asked);
            return self.candidacy.iter_mut().for_each(|candidacy| candidacy.epoch = None);
        }
        let (now, rank, is_urged) = (self.facts.now, self.rank(), self.is_urged());
        if self.candidacy.is_none() {
            let starts = now + if is_urged { 0 } else { ELECTION_DELAY_MS + self.chance.u64(..ELECTION_DELAY_MS) };
            self.candidacy = Some(Candidacy { starts, ..Candidacy::default() });
            let primary = self.my().primary();
            self.announce(|node| node.primary() == primary);
        }
        let Some(candidacy) = self.candidacy.as_mut().filter(|candidacy| !candidacy.has_asked) else { return };
        if rank > candidacy.rank && !is_urged {
            candidacy.starts += (rank - core::mem::replace(&mut candidacy.rank, rank)) as u64 * RANK_DELAY_MS;
        }
        if now >= candidacy.starts {
            self.current_epoch += 1;
            (candidacy.epoch, candidacy.has_asked) = (Some(self.current_epoch), true);
            self.must_store = true;
            say!(self, "this replica asks for votes, in epoch {}", self.current_epoch);
            self.send(&self.links_to(|_| true), Body::VoteRequest, if is_urged { mark::FORCED } else { 0 });
        }
    }

    fn deserves_vote(&self, header: &Header, primary: &Node) -> bool {
        let claimed = header.slots.without(&self.disowned);
        self.my().serves()
            && self.voted_epoch < self.current_epoch
            && (primary.has_failed() || header.marks & mark::FORCED != 0)
            && primary.voted.is_none_or(|voted| self.since(voted) >= REPORT_TIMEOUTS * self.config.node_timeout)
            && !self.nodes().any(|node| node.config_epoch > header.config_epoch && node.slots.meets(&claimed))
    }

    fn deserves_consent(&self, header: &Header) -> bool {
        let has_lost_data = self.progress.is_level && self.facts.offset.is_none();
        self.config.replica_acks > 0
            && header.primary == self.my().primary()
            && header.config_epoch >= self.epoch_of(self.my())
            && header.offset >= self.my_offset()
            && !has_lost_data
            && self.candidacy.as_ref().is_none_or(|candidacy| candidacy.epoch.is_none())
    }

    pub(crate) fn consider_vote(&mut self, header: &Header) {
        let Some(primary) = header.primary.and_then(|name| self.node(name)) else { return };
        if header.current_epoch < self.current_epoch {
            return;
        } else if self.deserves_vote(header, primary) {
            self.node_mut(primary.name).voted = Some(self.facts.now);
            self.voted_epoch = self.current_epoch;
        } else if self.deserves_consent(header) {
            self.consents.insert(header.sender, (self.current_epoch, self.facts.now));
            // It leaves the candidate time to win.
            let later = self.facts.now + RANK_DELAY_MS;
            self.candidacy.iter_mut().filter(|it| !it.has_asked).for_each(|it| it.starts = it.starts.max(later));
        } else {
            return;
        }
        self.must_store = true;
        self.send(&self.links_to(|node| node.name == header.sender), Body::Vote, 0);
    }

    fn consents_needed(&self, primary: &Node) -> usize {
        let replicas = self.nodes().filter(|node| node.shard == primary.shard && node.name != primary.name).count();
        if self.is_careful() { replicas.saturating_sub(self.config.replica_acks) } else { 0 }
    }

    pub(crate) fn count_vote(&mut self, header: &Header) {
        let Some(primary) = self.my_primary().filter(|_| self.may_stand()) else { return };
        let (needed, is_sibling) =
            ((self.quorum(), self.consents_needed(primary)), header.primary == Some(primary.name));
        let has_vote = self.nodes[&header.sender].serves() && header.primary.is_none();
        let Some(candidacy) = &mut self.candidacy else { return };
        let Some(epoch) = candidacy.epoch.filter(|&epoch| header.current_epoch >= epoch) else { return };
        candidacy.votes.extend(has_vote.then_some(header.sender));
        candidacy.consents.extend(is_sibling.then_some(header.sender));
        if candidacy.votes.len() >= needed.0 && candidacy.consents.len() >= needed.1 {
            say!(self, "this replica has won the election of epoch {epoch}");
            self.my_mut().config_epoch = epoch;
            self.take_over();
        }
    }

    pub(crate) fn take_over(&mut self) {
        let slots = self.my_primary().map(|primary| primary.slots.clone()).unwrap_or_default();
        self.set_role(self.name, Role::Primary);
        self.assign(&slots, Some(self.name));
        // It has just heard from most primaries, or been told to do without.
        self.down_until = self.facts.now;
        self.review_state();
        self.announce(|_| true);
    }

    /// A replica asks this primary to hold writes.
    pub(crate) fn hand_over(&mut self, to: Name) {
        if self.my().is_primary() && self.nodes[&to].primary() == Some(self.name) {
            say!(self, "replica {to} is to take over, so writes are held");
            self.handover = Some(Handover::Giving { to, since: self.facts.now });
        }
    }
}
