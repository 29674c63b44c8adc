/* Included by lua.h into each of Lua's files, which are otherwise unchanged. The functions are in hooks.rs. */

/* Each nested call from C may hold one of these on the fiber's stack. */
#undef LUAL_BUFFERSIZE
#define LUAL_BUFFERSIZE 512

/* There is no locale. */
#define strcoll strcmp

/* Every store that a script can cause passes through these, which refuse a read-only table. */
#if defined(lvm_c) || defined(lapi_c)
#define luaH_set pavo_lua_set
#define luaH_setnum pavo_lua_setnum
#endif

/* The pattern matcher recurses without a limit, and runs no instruction at which a script could be stopped. It calls
 * `classend(ms, p)` at every step, so a check goes there. Pasting tells that call from the function's definition. */
#ifdef lstrlib_c
void pavo_lua_match_step(lua_State *L);
#define classend(state, pattern) PAVO_CLASSEND_##state, pattern)
#define PAVO_CLASSEND_MatchState classend(MatchState
#define PAVO_CLASSEND_ms classend((pavo_lua_match_step(ms->L), ms)
#endif
