//! Charges a command for each block that it allocates.
//!
//! The running fiber has a credit, which each block uses up and each freed block restores. When it would run out, the
//! allocator first takes more from the command's account, and may wait for that.
//!
//! Rust's allocations cannot fail. So when the account refuses, the block is granted as an overdraft, and the command
//! is marked: its next [`check`] fails, and it unwinds with nothing committed. Every loop and every use of the store
//! checks, which keeps an overdraft to a few blocks. Code that sizes one long block from its input calls [`afford`].

use super::account::{Account, Purpose};
use super::limits::{DOUBLED_MIN_BYTES, METER_BASE_BYTES, METER_STEP_BYTES};
use crate::no_yield::may_yield;
use crate::running::{self, Tab};
use crate::runtime::OutOfMemory;
use core::cell::Cell;

/// One command's dealings with its account. It lives in the frame of [`metered`].
pub(crate) struct Meter<'a> {
    account: &'a Account,
    taken: Cell<usize>,
    /// The part of `taken` that is kept out of the credit until a refusal.
    kept: Cell<usize>,
}

impl Drop for Meter<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.taken.get() != 0 {
            self.account.refund(self.taken.get());
        }
    }
}

struct Restore(Tab);

impl Drop for Restore {
    #[inline(always)]
    fn drop(&mut self) {
        running::replace_tab(self.0);
    }
}

/// Charges what `body` allocates to `account`, until it ends.
#[inline(always)]
pub fn metered<R>(account: &Account, body: impl FnOnce() -> R) -> R {
    let meter = Meter { account, taken: Cell::new(0), kept: Cell::new(0) };
    let tab = Tab { credit: METER_BASE_BYTES as isize, meter: (&raw const meter).cast(), is_refused: false };
    let _outer = Restore(running::replace_tab(tab));
    body()
}

/// For work whose memory has a limit of its own, and does not belong to the client that causes it.
#[inline(always)]
pub fn unmetered<R>(body: impl FnOnce() -> R) -> R {
    let _outer = Restore(running::replace_tab(Tab::NONE));
    body()
}

#[inline(always)]
fn add_credit(bytes: isize) -> isize {
    running::with(|fiber| {
        fiber.credit.set(fiber.credit.get().wrapping_add(bytes));
        fiber.credit.get()
    })
}

/// Runs `act` with the meter switched off, if there is one, and adds the credit that it gives.
fn with_meter(act: impl FnOnce(&Meter, &mut Tab)) {
    let mut outer = Restore(running::replace_tab(Tab::NONE));
    // SAFETY: a tab names a meter only while the call of `metered` that owns it is below us on this fiber's stack.
    match unsafe { outer.0.meter.cast::<Meter>().as_ref() } {
        Some(meter) => act(meter, &mut outer.0),
        None => outer.0 = Tab::NONE,
    }
}

impl Meter<'_> {
    /// Takes at least `bytes`, and gives how many.
    fn take(&self, bytes: usize) -> Option<usize> {
        let ample = bytes.saturating_add(METER_STEP_BYTES.max(self.taken.get() / 8));
        let enough = bytes.saturating_add(METER_STEP_BYTES / 2);
        let asked = [(ample, Purpose::Speed), (enough, Purpose::Work)];
        let (bytes, _) = asked.into_iter().find(|&(bytes, purpose)| self.account.charge(bytes, purpose))?;
        self.taken.set(self.taken.get() + bytes);
        Some(bytes)
    }

    fn cover(&self, tab: &mut Tab, block_bytes: usize) {
        let kept = if block_bytes >= DOUBLED_MIN_BYTES { block_bytes.saturating_sub(self.kept.get()) } else { 0 };
        if !tab.is_refused
            && let Some(bytes) = self.take(tab.credit.unsigned_abs() + kept)
        {
            self.kept.set(self.kept.get() + kept);
            tab.credit += (bytes - kept) as isize;
            return;
        }
        tab.is_refused = true;
        tab.credit += self.kept.take() as isize;
        if tab.credit < 0 {
            let bytes = tab.credit.unsigned_abs().max(METER_STEP_BYTES);
            self.account.overdraw(bytes);
            self.taken.set(self.taken.get() + bytes);
            tab.credit += bytes as isize;
        }
    }
}

#[cold]
#[inline(never)]
fn cover(block_bytes: usize) {
    if may_yield() {
        with_meter(|meter, tab| meter.cover(tab, block_bytes));
    }
}

/// For an allocator, before it makes a block or lengthens one by `more_bytes`. Outside no-yield sections it may wait.
#[inline(always)]
pub fn allocating(more_bytes: usize, block_bytes: usize) {
    if add_credit(-(more_bytes as isize)) < 0 {
        cover(block_bytes);
    }
    #[cfg(not(pavo_kernel))]
    mishaps::strike();
}

/// For memory that is taken where there is no waiting. It is paid for with the next block, or at the next check.
#[inline(always)]
pub fn note(bytes: usize) {
    add_credit(-(bytes as isize));
}

#[inline(always)]
pub fn freed(bytes: usize) {
    add_credit(bytes as isize);
}

/// Fails if the command has been refused memory.
#[inline(always)]
pub fn check() -> Result<(), OutOfMemory> {
    if add_credit(0) < 0 {
        cover(0);
    }
    if running::with(|fiber| fiber.is_refused.get()) { Err(OutOfMemory) } else { Ok(()) }
}

/// Makes the command's checks fail, as if its account had refused it.
#[cold]
pub fn refuse() {
    with_meter(|_, tab| tab.is_refused = true);
}

/// Makes sure that the command may allocate so many bytes. It may wait. After a refusal, every check fails too.
#[inline]
pub fn afford(bytes: usize) -> Result<(), OutOfMemory> {
    #[cold]
    fn take_more(bytes: usize) -> Result<(), OutOfMemory> {
        let mut result = Ok(());
        with_meter(|meter, tab| {
            let taken = meter.take(bytes.saturating_add_signed(-tab.credit));
            result = taken.map(|bytes| tab.credit += bytes as isize).ok_or(OutOfMemory);
            tab.is_refused = result.is_err();
        });
        result
    }
    check()?;
    if usize::try_from(add_credit(0)).is_ok_and(|credit| bytes <= credit) { Ok(()) } else { take_more(bytes) }
}

#[cfg(pavo_kernel)]
pub(super) fn is_refused_on_purpose() -> bool {
    false
}

#[cfg(not(pavo_kernel))]
pub(super) use mishaps::is_refused_on_purpose;
#[cfg(not(pavo_kernel))]
pub use mishaps::{Mishap, set_mishaps};

/// Lets a simulator delay or refuse any request for memory.
#[cfg(not(pavo_kernel))]
mod mishaps {
    use super::*;
    use crate::runtime::runtime;
    use core::time::Duration;

    pub enum Mishap {
        Delay(Duration),
        Refusal,
    }

    type Draw = fn() -> Option<Mishap>;

    std::thread_local!(static DRAW: Cell<Option<Draw>> = const { Cell::new(None) });

    /// `draw` is asked at each block that a command allocates, and at each charge that may wait.
    pub fn set_mishaps(draw: Option<Draw>) {
        DRAW.set(draw);
    }

    pub fn is_refused_on_purpose() -> bool {
        match DRAW.get().and_then(|draw| draw()) {
            Some(Mishap::Delay(span)) => {
                runtime().sleep(span);
                runtime().unpark(runtime().current());
                false
            }
            mishap => mishap.is_some(),
        }
    }

    pub fn strike() {
        if DRAW.get().is_some() && may_yield() {
            with_meter(|_, tab| tab.is_refused |= is_refused_on_purpose());
        }
    }
}
