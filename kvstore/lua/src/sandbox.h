/* Included by lua.h into each of Lua's files, which are otherwise unchanged. */

#include "steps.h"

/* Each nested call from C may hold one of these on the fiber's stack. */
#undef LUAL_BUFFERSIZE
#define LUAL_BUFFERSIZE 512

/* Every store that a script can cause passes through these, which refuse a read-only table. They are in hooks.rs. */
#if defined(lvm_c) || defined(lapi_c)
#define luaH_set pavo_lua_set
#define luaH_setnum pavo_lua_setnum
#endif

/* The pattern matcher recurses without a limit. It calls `classend(ms, p)` before each level, so the check of the stack
 * goes there. Pasting tells that call from the function's definition. */
#ifdef lstrlib_c
void pavo_lua_check_depth(lua_State *L);
#define classend(state, pattern) PAVO_CLASSEND_##state, pattern)
#define PAVO_CLASSEND_MatchState classend(MatchState
#define PAVO_CLASSEND_ms classend((pavo_lua_check_depth(ms->L), ms)
#endif
