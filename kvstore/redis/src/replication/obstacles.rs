//! What a replica does when its primary has something that Pavo cannot take.
//!
//! It skips nothing. The stream keeps the command for ever, so only a full sync gets past it, and that costs the primary a
//! whole dump. So the replica asks for one only once the key may have gone.

use super::replica::{Primary, request};
use crate::prelude::*;
use pavo_data::limits::DATABASES;
use pavo_data::rdb::Obstacle;
use pavo_data::rdb::input::Input;

const OWN_TYPES: [&str; 6] = ["+string", "+list", "+set", "+zset", "+hash", "+stream"];

pub fn refusal(obstacle: &Obstacle) -> Error {
    let remedy = if obstacle.key.is_some() { "delete or change that key" } else { "remove that" };
    format!("ERR {obstacle}; {remedy} on the primary, and this replica recovers by itself").into()
}

/// Fails if the primary says that the key is still of a kind that Pavo lacks.
pub fn require_gone(input: &mut Input<Primary>, obstacle: &Obstacle) -> Result {
    let Some((database, key)) = &obstacle.key else { return Ok(()) };
    let is_selected = request(input, &[b"SELECT", &Digits::new(*database as i64)])? == "+OK";
    let kind = request(input, &[b"TYPE", key])?;
    let is_there = is_selected && kind.starts_with('+') && kind != "+none";
    let has_place = *database < DATABASES as u64 && key.len() <= pavo_data::limits::KEY_MAX_BYTES;
    if is_there && !(has_place && OWN_TYPES.contains(&&*kind)) { Err(refusal(obstacle)) } else { Ok(()) }
}
