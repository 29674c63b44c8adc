//! Looks names up at a recursive server (RFC 1035). Nothing is cached, so each new connection sees a change.

use crate::assignment::{is_ipv4, is_link_local};
use crate::limits::{ANSWER_WAIT_MS, NAME_ROUNDS};
use crate::stack::Stack;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::net::IpAddr;
use core::time::Duration;
use pavo_api::net::NetError;
use pavo_api::{Instant, runtime};
use smoltcp::wire::{
    DnsFlags, DnsOpcode, DnsPacket, DnsQueryType, DnsQuestion, DnsRcode, DnsRecord, DnsRecordData, DnsRepr, IpAddress,
};

const PORT: u16 = 53;
const LABEL_MAX_BYTES: usize = 63;
const NAME_MAX_BYTES: usize = 255;

fn encode(name: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for label in name.strip_suffix('.').unwrap_or(name).split('.') {
        bytes.push(Some(label.len()).filter(|len| (1..=LABEL_MAX_BYTES).contains(len))? as u8);
        bytes.extend(label.bytes());
    }
    bytes.push(0);
    Some(bytes).filter(|bytes| bytes.len() <= NAME_MAX_BYTES)
}

/// `None` if it is no answer to that query. The server has followed any aliases, so every address is the name's.
fn read_answer(query: &DnsRepr<'_>, bytes: &[u8]) -> Option<Result<Vec<IpAddr>, NetError>> {
    let packet = DnsPacket::new_checked(bytes).ok()?;
    let (mut rest, question) = DnsQuestion::parse(packet.payload()).ok()?;
    let is_same = question.type_ == query.question.type_ && question.name.eq_ignore_ascii_case(query.question.name);
    if !is_same || packet.transaction_id() != query.transaction_id || !packet.flags().contains(DnsFlags::RESPONSE) {
        return None;
    } else if !matches!(packet.rcode(), DnsRcode::NoError | DnsRcode::NXDomain) {
        return Some(Err(NetError::NameServer));
    }
    let records = (0..packet.answer_record_count()).map_while(|_| {
        let (after, record) = DnsRecord::parse(rest).ok()?;
        rest = after;
        Some(record.data)
    });
    let address = |data| match data {
        DnsRecordData::A(address) => Some(IpAddr::from(address)),
        DnsRecordData::Aaaa(address) => Some(address.into()),
        _ => None,
    };
    Some(Ok(records.filter_map(address).collect()))
}

impl Stack {
    /// Asks each server in turn until one knows.
    fn query(
        &self,
        servers: &[IpAddress],
        question: (&[u8], DnsQueryType),
        deadline: Instant,
    ) -> Result<Vec<IpAddr>, NetError> {
        let mut outcome = Err(NetError::NameServer);
        for &server in servers.iter().cycle().take(NAME_ROUNDS * servers.len()) {
            let (transaction_id, now) = (runtime().random_u64() as u16, runtime().now());
            if outcome.is_ok() || now >= deadline {
                break;
            }
            let question = DnsQuestion { name: question.0, type_: question.1 };
            let query =
                DnsRepr { transaction_id, opcode: DnsOpcode::Query, flags: DnsFlags::RECURSION_DESIRED, question };
            let mut bytes = vec![0; query.buffer_len()];
            query.emit(&mut DnsPacket::new_unchecked(&mut bytes[..]));
            let deadline = deadline.min(now + Duration::from_millis(ANSWER_WAIT_MS));
            let answer = self.exchange((server, PORT), &bytes, deadline, &mut |bytes, _| read_answer(&query, bytes));
            outcome = answer.unwrap_or(Err(NetError::NameServer));
        }
        outcome
    }

    pub(crate) fn look_up(&self, name: &str, deadline: Instant) -> Result<Vec<IpAddr>, NetError> {
        let assignment = self.shared.assignment();
        if assignment.name_servers.is_empty() {
            return Err(NetError::NoNameServer);
        }
        let has = |ipv4| assignment.addresses.iter().any(|&own| is_ipv4(own) == ipv4 && !is_link_local(own));
        let types = [has(true).then_some(DnsQueryType::A), has(false).then_some(DnsQueryType::Aaaa)];
        let completed = assignment.domain.as_ref().filter(|_| !name.contains('.')).map(|it| format!("{name}.{it}"));
        // A server may refuse a name that has no dot, so the first verdict is the telling one.
        let mut verdict = None;
        for name in completed.as_deref().into_iter().chain([name]).filter_map(encode) {
            let (mut found, mut failure) = (Vec::new(), NetError::UnknownName);
            for kind in types.into_iter().flatten() {
                match self.query(&assignment.name_servers, (&name, kind), deadline) {
                    Ok(addresses) => found.extend(addresses),
                    Err(error) => failure = error,
                }
            }
            if !found.is_empty() {
                return Ok(found);
            }
            verdict.get_or_insert(failure);
        }
        Err(verdict.unwrap_or(NetError::UnknownName))
    }
}
