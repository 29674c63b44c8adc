//! The requests that wait for memory.
//!
//! Clients hold memory while they wait for more, so all could be stuck. One of them, the senior, may therefore use what
//! the floors keep from the others, and finishes. If even that is too little, requests are refused one at a time.
//!
//! Small requests have a senior of their own, so they move while a large one waits. A new connection is never a senior,
//! since it gives nothing back.

use super::budget::Budget;
use super::limits::*;
use crate::runtime::{FiberId, Instant, runtime};
use alloc::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    SmallWork,
    Connection,
    SmallInput,
    LargeWork,
    LargeInput,
}

impl Class {
    const ALL: [Self; 5] = [Self::SmallWork, Self::Connection, Self::SmallInput, Self::LargeWork, Self::LargeInput];

    pub fn bit(self) -> u8 {
        1 << self as u8
    }

    pub fn size(self) -> Size {
        if matches!(self, Self::LargeWork | Self::LargeInput) { Size::Large } else { Size::Small }
    }

    fn is_input(self) -> bool {
        matches!(self, Self::SmallInput | Self::LargeInput)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Size {
    Small,
    Large,
}

impl Size {
    const ALL: [Self; 2] = [Self::Small, Self::Large];

    /// Those from which its senior comes.
    fn classes(self) -> [Class; 2] {
        match self {
            Self::Small => [Class::SmallWork, Class::SmallInput],
            Self::Large => [Class::LargeWork, Class::LargeInput],
        }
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
    by_class: [BTreeMap<(Ticket, FiberId), Request>; Class::ALL.len()],
    /// For those that have left the line and not yet run: whether they were granted.
    answers: BTreeMap<FiberId, bool>,
    /// By [`Size`], each with when it was appointed or last granted anything.
    seniors: [Option<(Ticket, Instant)>; 2],
    reviewed: Instant,
    last_ticket: u64,
    pub joined: u64,
}

impl Line {
    pub fn len(&self) -> usize {
        self.by_class.iter().map(BTreeMap::len).sum()
    }

    pub fn classes(&self) -> u8 {
        Class::ALL.into_iter().filter(|&class| self.front(class).is_some()).map(Class::bit).sum()
    }

    pub fn new_ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    pub fn retire(&mut self, ticket: Ticket) {
        self.seniors.iter_mut().for_each(|senior| _ = senior.take_if(|senior| senior.0 == ticket));
    }

    pub fn join(&mut self, request: Request) -> Place {
        if request.class.size() == Size::Large {
            self.seniors[Size::Small as usize].take_if(|senior| senior.0 == request.ticket);
        }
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

    fn front(&self, class: Class) -> Option<Request> {
        self.by_class[class as usize].values().next().copied()
    }

    /// Its `since` is when it began to wait as the senior.
    fn waiting_senior(&self, size: Size) -> Option<Request> {
        let (ticket, active) = self.seniors[size as usize]?;
        let own = (ticket, FiberId(0))..=(ticket, FiberId(u64::MAX));
        let (_, &request) =
            size.classes().iter().find_map(|&class| self.by_class[class as usize].range(own.clone()).next())?;
        Some(Request { since: request.since.max(active), ..request })
    }

    /// Those who lack memory even though they may go below their classes' floors.
    pub fn foremost(&self) -> impl Iterator<Item = Request> {
        Size::ALL.into_iter().filter_map(|size| self.waiting_senior(size)).chain(self.front(Class::Connection))
    }

    fn answer(&mut self, request: Request, is_granted: bool, now: Instant) {
        self.by_class[request.class as usize].remove(&request.place().1);
        self.answers.insert(request.fiber, is_granted);
        for (_, active) in self.seniors.iter_mut().flatten().filter(|senior| senior.0 == request.ticket) {
            *active = now;
        }
        runtime().unpark(request.fiber);
    }

    fn next_senior(&self, size: Size, now: Instant) -> Option<Request> {
        // What waits in line is of use to nobody. While it keeps the small classes under their floors, those would have
        // to pass one at a time.
        let searched = if size == Size::Large { HOLDERS_SEARCHED } else { 0 };
        let holders =
            size.classes().into_iter().flat_map(|class| self.by_class[class as usize].values().take(searched));
        let largest = holders.filter(|request| request.held_bytes > HOLDER_MIN_BYTES).max_by_key(|it| it.held_bytes);
        // A request that has arrived depends on nobody's network, and may hold locks. So it goes first, for a while.
        let gives_way = |front: &Request| front.class.is_input() && now.since(front.since) < SENIORITY_LAPSE;
        let fronts = size.classes().into_iter().filter_map(|class| self.front(class));
        largest.copied().or_else(|| fronts.min_by_key(|front| (gives_way(front), front.ticket)))
    }

    /// Grants all that fits.
    pub fn serve(&mut self, budget: &Budget, now: Instant) {
        for class in Class::ALL {
            while let Some(front) = self.front(class)
                && budget.grant_to(class, front.bytes)
            {
                self.answer(front, true, now);
            }
        }
        for size in Size::ALL {
            let has_lapsed = |(_, active)| now.since(active) > SENIORITY_LAPSE && self.waiting_senior(size).is_none();
            if self.seniors[size as usize].is_none_or(has_lapsed) {
                self.seniors[size as usize] = self.next_senior(size, now).map(|next| (next.ticket, now));
            }
        }
        let is_due = |front: &Request| self.len() == 1 || now.since(front.since) >= CONNECTION_GAP;
        let connection = self.front(Class::Connection).filter(is_due);
        for request in Size::ALL.map(|size| self.waiting_senior(size)).into_iter().chain([connection]).flatten() {
            if budget.grant_to_foremost(request.class, request.bytes) {
                self.answer(request, true, now);
            }
        }
    }

    /// Refuses a request if a senior's cannot be met otherwise.
    pub fn review(&mut self, budget: &Budget, now: Instant) {
        if now.since(self.reviewed) < REVIEW_PERIOD {
            return;
        }
        self.reviewed = now;
        let mut seniors = Size::ALL.into_iter().rev().filter_map(|size| self.waiting_senior(size));
        if let Some(request) = seniors.find_map(|senior| self.to_refuse(senior, budget, now)) {
            self.answer(request, false, now);
        }
    }

    fn to_refuse(&self, senior: Request, budget: &Budget, now: Instant) -> Option<Request> {
        let others = || self.by_class.iter().flat_map(BTreeMap::values).filter(|other| other.ticket != senior.ticket);
        let held_by_others = budget.pooled().saturating_sub(senior.held_bytes);
        let held_outside = held_by_others.saturating_sub(others().map(|other| other.held_bytes).sum());
        let lacking = budget.lacking(senior.class, senior.bytes);
        if lacking > held_by_others || now.since(senior.since) > SENIOR_WAIT_MAX {
            Some(senior)
        } else {
            others().max_by_key(|other| other.held_bytes).filter(|_| lacking > held_outside).copied()
        }
    }
}
