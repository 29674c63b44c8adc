//! Builds Lua with the hooks in src/sandbox.h.

fn main() {
    println!("cargo::rerun-if-changed=src/sandbox.h");
    println!("cargo::rerun-if-changed=src/steps.h");
    // Lua's overflow checks assume that integers wrap.
    let flags = "-Isrc -DLUA_USER_H=<sandbox.h> -fwrapv -U_FORTIFY_SOURCE -ffunction-sections";
    let system = if std::env::var_os("CARGO_CFG_PAVO_KERNEL").is_some() { "-DPAVO_KERNEL" } else { "" };
    let given = std::env::var("CFLAGS").unwrap_or_default();
    // SAFETY: this program has one thread. `lua_src` takes flags in no other way.
    unsafe { std::env::set_var("CFLAGS", format!("{given} {flags} {system}")) };
    lua_src::Build::new().debug(false).opt_level("2").build(lua_src::Lua51).print_cargo_metadata();
}
