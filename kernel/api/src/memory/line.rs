//! The requests that wait for memory.
//!
//! Clients hold memory while they wait for more, so all could be stuck. One of them, the senior, may therefore use what
//! the floors keep from the others, and finishes. If even that is too little, requests are refused one at a time.

use super::budget::Budget;
use super::limits::*;
use crate::runtime::{FiberId, Instant, runtime};
use alloc::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    SmallWork,
    SmallInput,
    LargeWork,
    LargeInput,
}

impl Class {
    const ALL: [Self; 4] = [Self::SmallWork, Self::SmallInput, Self::LargeWork, Self::LargeInput];

    pub fn bit(self) -> u8 {
        1 << self as u8
    }

    pub fn is_small(self) -> bool {
        matches!(self, Self::SmallWork | Self::SmallInput)
    }

    fn is_input(self) -> bool {
        matches!(self, Self::SmallInput | Self::LargeInput)
    }
}

/// An account's age in line. It keeps one over all the waits of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Copy)]
pub struct Request {
    pub class: Class,
    pub ticket: Ticket,
    pub fiber: FiberId,
    pub bytes: usize,
    /// What its account holds of the budget already.
    pub held_bytes: usize,
    pub since: Instant,
}

#[derive(Clone, Copy)]
pub struct Place(Class, (Ticket, FiberId));

impl Request {
    fn place(&self) -> Place {
        Place(self.class, (self.ticket, self.fiber))
    }
}

#[derive(Default)]
pub struct Line {
    by_class: [BTreeMap<(Ticket, FiberId), Request>; 4],
    /// For those that have left the line and not yet run: whether they were granted.
    answers: BTreeMap<FiberId, bool>,
    /// And when it was appointed or last granted anything.
    senior: Option<(Ticket, Instant)>,
    reviewed: Instant,
    last_ticket: u64,
    pub joined: u64,
}

impl Line {
    pub fn len(&self) -> usize {
        self.by_class.iter().map(BTreeMap::len).sum()
    }

    pub fn classes(&self) -> u8 {
        self.fronts().fold(0, |bits, front| bits | front.class.bit())
    }

    pub fn new_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    pub fn retire(&mut self, ticket: Ticket) {
        self.senior.take_if(|senior| senior.0 == ticket);
    }

    pub fn join(&mut self, request: Request) -> Place {
        self.joined += 1;
        self.by_class[request.class as usize].insert(request.place().1, request);
        request.place()
    }

    /// A request that is not wanted leaves the line, unless it has been answered.
    pub fn take_answer(&mut self, Place(class, key): Place, is_wanted: bool) -> Option<bool> {
        if !is_wanted && self.by_class[class as usize].remove(&key).is_some() {
            return Some(false);
        }
        self.answers.remove(&key.1)
    }

    fn fronts(&self) -> impl Iterator<Item = &Request> {
        self.by_class.iter().filter_map(|requests| requests.values().next())
    }

    /// Its `since` is when it began to wait as the senior.
    pub fn waiting_senior(&self) -> Option<Request> {
        let (ticket, active) = self.senior?;
        let own = (ticket, FiberId(0))..=(ticket, FiberId(u64::MAX));
        let (_, &request) = self.by_class.iter().find_map(|requests| requests.range(own.clone()).next())?;
        Some(Request { since: request.since.max(active), ..request })
    }

    fn answer(&mut self, request: Request, is_granted: bool, now: Instant) {
        self.by_class[request.class as usize].remove(&request.place().1);
        self.answers.insert(request.fiber, is_granted);
        if let Some((_, active)) = self.senior.as_mut().filter(|senior| senior.0 == request.ticket) {
            *active = now;
        }
        runtime().unpark(request.fiber);
    }

    fn next_senior(&self, now: Instant) -> Option<&Request> {
        // What waits in line is of use to nobody. While it keeps the small classes under their floors, those would have
        // to pass one at a time.
        let large = [Class::LargeWork, Class::LargeInput].map(|class| self.by_class[class as usize].values());
        let holders = large.into_iter().flat_map(|requests| requests.take(HOLDERS_SEARCHED));
        let largest = holders.filter(|request| request.held_bytes > HOLDER_MIN_BYTES).max_by_key(|it| it.held_bytes);
        // A request that has arrived depends on nobody's network, and may hold locks. So it goes first, for a while.
        let gives_way = |front: &Request| front.class.is_input() && now.since(front.since) < SENIORITY_LAPSE;
        largest.or_else(|| self.fronts().min_by_key(|front| (gives_way(front), front.ticket)))
    }

    /// Grants all that fits.
    pub fn serve(&mut self, budget: &Budget, now: Instant) {
        for class in Class::ALL {
            while let Some(&front) = self.by_class[class as usize].values().next()
                && budget.promise_to(class, front.bytes)
            {
                self.answer(front, true, now);
            }
        }
        let has_lapsed = |(_, active)| now.since(active) > SENIORITY_LAPSE && self.waiting_senior().is_none();
        if self.senior.is_none_or(has_lapsed) {
            self.senior = self.next_senior(now).map(|next| (next.ticket, now));
        }
        if let Some(senior) = self.waiting_senior()
            && (senior.class.is_small() || budget.heap_has(senior.bytes, 2 * MARGIN_DIVISOR))
            && budget.promise(senior.bytes, budget.senior_floor())
        {
            self.answer(senior, true, now);
        }
    }

    /// Refuses a request if the senior's cannot be met otherwise.
    pub fn review(&mut self, budget: &Budget, now: Instant) {
        let Some(senior) = self.waiting_senior().filter(|_| now.since(self.reviewed) >= REVIEW_PERIOD) else { return };
        self.reviewed = now;
        let others = || self.by_class.iter().flat_map(BTreeMap::values).filter(|other| other.ticket != senior.ticket);
        let held_by_others = budget.pooled().saturating_sub(senior.held_bytes);
        let held_outside = held_by_others.saturating_sub(others().map(|other| other.held_bytes).sum());
        let lacking = budget.lacking(senior.bytes);
        let refused = if lacking > held_by_others || now.since(senior.since) > SENIOR_WAIT_MAX {
            Some(senior)
        } else {
            others().max_by_key(|other| other.held_bytes).filter(|_| lacking > held_outside).copied()
        };
        if let Some(request) = refused {
            self.answer(request, false, now);
        }
    }
}
