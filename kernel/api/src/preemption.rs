//! Points at which a simulator may let other cores overtake this one. In the kernel they are nothing.
//!
//! Every spin lock has one before it and one after it. A protocol made of atomics marks the gaps between its steps.

#[cfg(not(pavo_kernel))]
std::thread_local!(static HOOK: core::cell::Cell<Option<fn()>> = const { core::cell::Cell::new(None) });

#[inline(always)]
pub fn point() {
    #[cfg(not(pavo_kernel))]
    if let Some(hook) = HOOK.get()
        && crate::no_yield::may_yield()
    {
        hook();
    }
}

/// Sets what [`point`] calls outside no-yield sections. It belongs to the running fiber, so a switch must swap it.
#[cfg(not(pavo_kernel))]
#[inline]
pub fn replace_hook(hook: Option<fn()>) -> Option<fn()> {
    HOOK.replace(hook)
}

/// Runs `body` with no points in it. It may still switch fibers by itself.
#[inline(always)]
pub fn without<R>(body: impl FnOnce() -> R) -> R {
    #[cfg(not(pavo_kernel))]
    let hook = replace_hook(None);
    let result = body();
    #[cfg(not(pavo_kernel))]
    replace_hook(hook);
    result
}

/// After many spins, Linux has probably preempted the thread that the caller waits for.
#[cfg(not(pavo_kernel))]
pub fn give_way(spins: u32) {
    if spins.is_multiple_of(256) { std::thread::yield_now() } else { core::hint::spin_loop() }
}
