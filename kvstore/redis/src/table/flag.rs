//! What kind of command a row is.

pub const READ: u32 = 1 << 0;
pub const WRITE: u32 = 1 << 1;
pub const FAST: u32 = 1 << 2;
pub const BLOCKING: u32 = 1 << 3;
pub const NOSCRIPT: u32 = 1 << 4;
pub const DANGEROUS: u32 = 1 << 5;
/// It is dangerous too, and hidden from monitors.
pub const ADMIN: u32 = 1 << 6;
/// A write that only removes, and so may run on a full volume.
pub const FREES: u32 = 1 << 7;
/// Its keys are not known beforehand, so it holds the global lock alone.
pub const ALONE: u32 = 1 << 8;
/// A read of keys that are not known beforehand. It is repeated alone if anything was written meanwhile.
pub const OPTIMISTIC: u32 = 1 << 9;
/// It runs in a batch, under the locks of its keys.
pub const ON_DATA: u32 = 1 << 10;
/// It runs the commands that `MULTI` has queued.
pub const RUNS_QUEUE: u32 = 1 << 11;
/// A read that needs no value, only what the index holds.
pub const HEAD_ONLY: u32 = 1 << 12;
/// Its large values go to the volume as they arrive.
pub const UPLOADS: u32 = 1 << 13;
/// It runs a script.
pub const SCRIPT: u32 = 1 << 14;
/// It may write or publish, though it is not a write itself.
pub const MAY_WRITE: u32 = 1 << 15;
pub const NO_AUTH: u32 = 1 << 16;
pub const WHILE_BUSY: u32 = 1 << 17;
pub const WHILE_SUBSCRIBED: u32 = 1 << 18;
/// It is not queued by `MULTI`.
pub const IMMEDIATE: u32 = 1 << 19;
pub const NO_MULTI: u32 = 1 << 20;
/// What it sends is messages, which `CLIENT REPLY` never silences.
pub const SENDS_MESSAGES: u32 = 1 << 21;
/// A write that moves what is stored or keeps account of it, and so may run on a full volume.
pub const AMENDS: u32 = 1 << 22;
/// It does not use up a `CLIENT CACHING` that came before it.
pub const KEEPS_CACHING: u32 = 1 << 23;
/// What it changes is stored apart from its batch. So after a power cut a replica may be sent it a second time.
pub const STORED_APART: u32 = 1 << 24;
/// A pause of writes holds it up, as in Redis, though it only reads.
pub const PAUSED_AS_WRITE: u32 = 1 << 25;
/// What the first argument of a command that runs a script is, if not its source.
pub const BY_SHA: u32 = 1 << 26;
pub const BY_FUNCTION_NAME: u32 = 1 << 27;
/// It does not count as a use of its keys.
pub const NO_TOUCH: u32 = 1 << 28;
/// It does, even after `CLIENT NO-TOUCH`.
pub const TOUCHES: u32 = 1 << 29;
/// In a cluster, it runs as if after `ASKING`.
pub const ASKS: u32 = 1 << 30;
/// In a cluster, it runs on either end of a slot that is being moved, whichever keys are there.
pub const MOVES_KEYS: u32 = 1 << 31;
