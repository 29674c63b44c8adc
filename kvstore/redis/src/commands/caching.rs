//! The subcommands of `CLIENT` for client-side caching.

use super::prelude::*;
use crate::clients::{Charge, Tracker, TrackingMode};
use alloc::sync::Arc;

pub fn tracking(env: &mut Env, a: Args) -> Result {
    let tracker = match &*a.word(2) {
        "on" => Some(Arc::new(parse(env, a)?)),
        "off" => None,
        _ => return Err(SYNTAX),
    };
    env.server.tracking.set(env.client, tracker);
    env.out.ok();
    Ok(())
}

fn parse(env: &Env, a: Args) -> Result<Tracker> {
    let old = env.client.tracker.as_ref();
    let (mut options, mut redirect, mut added) = (a.options(3), None, Vec::new());
    let (mut broadcast, mut opt_in, mut opt_out, mut skips_own_writes) = (false, false, false, false);
    while let Some(option) = options.next() {
        match &*option {
            "redirect" if redirect.is_some() => {
                return Err("ERR A client can only redirect to a single other client".into());
            }
            "redirect" => {
                let id = options.int()? as u64;
                let target = env.server.peers.by_id.lock().get(&id).cloned();
                redirect = Some(target.ok_or("ERR The client ID you want redirect to does not exist")?);
            }
            "prefix" => added.push(options.value()?),
            "bcast" => broadcast = true,
            "optin" => opt_in = true,
            "optout" => opt_out = true,
            "noloop" => skips_own_writes = true,
            _ => return Err(SYNTAX),
        }
    }
    let mode = match (broadcast, opt_in, opt_out) {
        (false, ..) if !added.is_empty() => return Err("ERR PREFIX option requires BCAST mode to be enabled".into()),
        (false, false, false) => TrackingMode::Reads,
        (true, false, false) => TrackingMode::Broadcast,
        (true, ..) => return Err("ERR OPTIN and OPTOUT are not compatible with BCAST".into()),
        (_, true, true) => return Err("ERR You can't use both OPTIN and OPTOUT".into()),
        _ => {
            if opt_in {
                TrackingMode::OptIn
            } else {
                TrackingMode::OptOut
            }
        }
    };
    let switched = match (old.map_or(mode, |old| old.mode), mode) {
        (before, _) if (before == TrackingMode::Broadcast) != broadcast => "BCAST mode on/off",
        (TrackingMode::OptIn, TrackingMode::OptOut) | (TrackingMode::OptOut, TrackingMode::OptIn) => {
            "OPTIN/OPTOUT mode"
        }
        _ => "",
    };
    if !switched.is_empty() {
        let advice = "before disabling tracking for this client, and then re-enabling it with a different mode.";
        return Err(format!("ERR You can't switch {switched} {advice}").into());
    }
    let mut prefixes = old.map(|old| old.prefixes.clone()).unwrap_or_default();
    if prefixes.len() + added.len() > limits::TRACKED_PREFIXES_MAX {
        return Err(format!("ERR a client may track {} prefixes", limits::TRACKED_PREFIXES_MAX).into());
    }
    let peer = env.client.peer.clone();
    let memory = Charge::new(&peer, OwnedArgs::size_of(a) + prefixes.iter().map(Vec::len).sum::<usize>())?;
    for (index, prefix) in added.iter().enumerate() {
        pavo_api::turn::spend(a.len() * prefix.len());
        let overlaps = |other: &&[u8]| other.starts_with(prefix) || prefix.starts_with(other);
        let existing = prefixes.iter().map(Vec::as_slice).find(overlaps).map(|other| ("an existing", other));
        let provided = || added[index + 1..].iter().copied().find(overlaps).map(|other| ("another provided", other));
        if let Some((which, other)) = existing.or_else(provided) {
            let (prefix, other, rule) = (lossy(prefix), lossy(other), "Prefixes for a single client must not overlap.");
            return Err(format!("ERR Prefix '{prefix}' overlaps with {which} prefix '{other}'. {rule}").into());
        }
    }
    prefixes.extend(added.into_iter().map(Vec::from));
    prefixes.extend((broadcast && prefixes.is_empty()).then(Vec::new));
    prefixes.sort();
    Ok(Tracker { peer, mode, redirect, prefixes, skips_own_writes, _memory: memory })
}

pub fn caching(env: &mut Env, a: Args) -> Result {
    let refusal = match (&*a.word(2), env.client.tracker.as_ref().map(|tracker| tracker.mode)) {
        (_, None) => {
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled"
        }
        ("yes", Some(TrackingMode::OptIn)) | ("no", Some(TrackingMode::OptOut)) => {
            env.client.is_caching_flipped = true;
            env.out.ok();
            return Ok(());
        }
        ("yes", _) => "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
        ("no", _) => "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
        _ => return Err(SYNTAX),
    };
    Err(refusal.into())
}

pub fn getredir(env: &mut Env, _: Args) -> Result {
    let redirect = env.client.peer.details.lock().redirect;
    env.out.integer(redirect.map_or(-1, |id| id as i64));
    Ok(())
}

pub fn trackinginfo(env: &mut Env, a: Args) -> Result {
    let tracker = env.client.tracker.clone();
    let (mode, is_flipped) = (tracker.as_ref().map(|tracker| tracker.mode), env.client.is_caching_flipped);
    let flags = [
        (true, if mode.is_some() { "on" } else { "off" }),
        (mode == Some(TrackingMode::Broadcast), "bcast"),
        (mode == Some(TrackingMode::OptIn), "optin"),
        (mode == Some(TrackingMode::OptOut), "optout"),
        (is_flipped, if mode == Some(TrackingMode::OptIn) { "caching-yes" } else { "caching-no" }),
        (tracker.as_ref().is_some_and(|tracker| tracker.skips_own_writes), "noloop"),
        (tracker.iter().flat_map(|tracker| &tracker.redirect).any(|peer| peer.is_killed()), "broken_redirect"),
    ];
    env.out.map(3);
    env.out.bulk("flags");
    env.out.set(flags.iter().filter(|flag| flag.0).count());
    flags.iter().filter(|flag| flag.0).for_each(|flag| env.out.bulk(flag.1));
    env.out.bulk("redirect");
    getredir(env, a)?;
    env.out.bulk("prefixes");
    let prefixes = tracker.as_ref().map_or(&[][..], |tracker| &tracker.prefixes);
    env.out.array(prefixes.len());
    prefixes.iter().for_each(|prefix| env.out.bulk(prefix));
    Ok(())
}
