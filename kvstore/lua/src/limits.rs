//! The limits that do not depend on the machine. docs/limits.md says what a client sees at each.

/// Lua's lexer and parser count in 32 bits.
pub const SOURCE_MAX_BYTES: usize = 16 << 20;
/// How much of the caller's stack a script may use, apart from what its commands need.
pub const STACK_MAX_BYTES: usize = 512 << 10;
/// Converting one cannot be interrupted. steps.h has the same limit.
pub const NUMERAL_MAX_BYTES: usize = 16 << 10;
/// The rest of an error that a script raises is dropped.
pub const ERROR_MAX_BYTES: usize = 1 << 20;
/// Of one library.
pub const FUNCTIONS_MAX: usize = 4096;
pub const FUNCTION_TEXT_MAX_BYTES: usize = 1024;
