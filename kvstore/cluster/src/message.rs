//! The bytes on the bus. Numbers are big-endian, and texts are padded with zeros.
//!
//! ```text
//! header     | "RCmb" | length: u32 | 1: u16 | port: u16 | kind: u16 | rumours: u16 | current epoch: u64 |
//!            | config epoch: u64 | offset: u64 | sender: 40 | slots: 2048 | its primary: 40 | ip: 46 | extensions: u16 |
//!            | 0: 30 | other port: u16 | bus port: u16 | flags: u16 | is down: u8 | marks: u8 | 0: 2 |
//! rumour     | name: 40 | pinged: u32 | answered: u32 | ip: 46 | port: u16 | bus port: u16 | flags: u16 | other port: u16 | 0: 2 |
//! extension  | length, a multiple of 8: u32 | kind: u16 | 0: 2 | contents |
//!
//! PING, PONG, MEET   header, rumours, extensions
//! FAIL               header | name: 40 |
//! PUBLISH, -SHARD    header | length: u32 | length: u32 | channel | message |
//! UPDATE             header | config epoch: u64 | name: 40 | slots: 2048 |
//! the others         header
//! ```

use crate::limits::{HOSTNAME_MAX_BYTES, NODES_MAX};
use crate::name::Name;
use crate::slots::Slots;
use alloc::string::ToString;
use alloc::vec::Vec;
use core::net::{IpAddr, SocketAddr};

const SIGNATURE: &[u8; 4] = b"RCmb";
const VERSION: u16 = 1;
const IP_BYTES: usize = 46;
/// So much of a message tells its length.
pub const PREFIX_BYTES: usize = 16;
pub const HEADER_BYTES: usize = 2256;
/// Of any message that carries no client's data.
const CONTROL_MAX_BYTES: usize = HEADER_BYTES + 512 * NODES_MAX;

/// By their numbers.
pub const KINDS: [&str; 11] =
    ["ping", "pong", "meet", "fail", "publish", "auth-req", "auth-ack", "update", "mfstart", "module", "publishshard"];

/// What a header or a rumour says of a node.
pub mod flag {
    pub const PRIMARY: u16 = 1;
    pub const REPLICA: u16 = 1 << 1;
    pub const SUSPECTED: u16 = 1 << 2;
    pub const FAILED: u16 = 1 << 3;
    pub const MYSELF: u16 = 1 << 4;
    pub const NO_ADDRESS: u16 = 1 << 6;
    pub const NO_FAILOVER: u16 = 1 << 9;
}

/// What a header says of its message.
pub mod mark {
    /// The sender holds writes for a failover, so its offset is final.
    pub const PAUSED: u8 = 1;
    /// Asks for a vote although the primary has not failed.
    pub const FORCED: u8 = 1 << 1;
    /// The sender reads extensions, and this message may have some.
    pub const EXTENSIONS: u8 = 1 << 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a malformed message: {0}")]
pub struct Malformed(&'static str);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    pub ip: Option<IpAddr>,
    /// For clients: that of TLS if the bus has TLS, or else the plain one.
    pub port: u16,
    /// The one of those that `port` is not, or 0.
    pub other_port: u16,
    pub bus_port: u16,
}

impl Address {
    pub fn bus(&self) -> Option<SocketAddr> {
        Some((self.ip?, self.bus_port).into())
    }
}

/// For a replica, the config epoch and the slots are its primary's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub sender: Name,
    pub address: Address,
    pub primary: Option<Name>,
    pub current_epoch: u64,
    pub config_epoch: u64,
    pub offset: u64,
    pub slots: Slots,
    pub flags: u16,
    pub is_down: bool,
    pub marks: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rumour {
    pub name: Name,
    pub address: Address,
    /// In seconds since 1970, or 0.
    pub pinged: u32,
    pub answered: u32,
    pub flags: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extension<'a> {
    Hostname(&'a str),
    HumanName(&'a str),
    Forgotten { name: Name, seconds: u64 },
    Shard(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Beat {
    Ping,
    Pong,
    Meet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    Heartbeat(Beat, Vec<Rumour>, Vec<Extension<'a>>),
    Fail(Name),
    Publish {
        is_sharded: bool,
        channel: &'a [u8],
        message: &'a [u8],
    },
    VoteRequest,
    Vote,
    Update {
        name: Name,
        config_epoch: u64,
        slots: Slots,
    },
    HandOver,
    /// Of a module, or of a later release.
    Other(u16),
}

impl Body<'_> {
    pub fn kind(&self) -> u16 {
        match *self {
            Self::Heartbeat(beat, ..) => beat as u16,
            Self::Fail(_) => 3,
            Self::Publish { is_sharded: false, .. } => 4,
            Self::VoteRequest => 5,
            Self::Vote => 6,
            Self::Update { .. } => 7,
            Self::HandOver => 8,
            Self::Publish { is_sharded: true, .. } => 10,
            Self::Other(kind) => kind,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<'a> {
    pub header: Header,
    pub body: Body<'a>,
}

/// Whether it can stand in a line of `CLUSTER NODES` and in a redirection.
pub fn is_hostname(text: &[u8]) -> bool {
    text.len() <= HOSTNAME_MAX_BYTES && text.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(byte))
}

type Read<T> = Result<T, Malformed>;

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, len: usize) -> Read<&'a [u8]> {
        self.0.split_off(..len).ok_or(Malformed("it is shorter than its contents"))
    }

    fn array<const N: usize>(&mut self) -> Read<&'a [u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("so many were taken"))
    }

    fn u16(&mut self) -> Read<u16> {
        self.array().map(|bytes| u16::from_be_bytes(*bytes))
    }

    fn u32(&mut self) -> Read<u32> {
        self.array().map(|bytes| u32::from_be_bytes(*bytes))
    }

    fn u64(&mut self) -> Read<u64> {
        self.array().map(|bytes| u64::from_be_bytes(*bytes))
    }

    /// It leaves room to count on from.
    fn epoch(&mut self) -> Read<u64> {
        Some(self.u64()?).filter(|&epoch| epoch < 1 << 62).ok_or(Malformed("an epoch is out of range"))
    }

    fn name(&mut self) -> Read<Name> {
        Name::parse(self.bytes(Name::BYTES)?).ok_or(Malformed("a node's id is not letters and digits"))
    }

    fn name_or_none(&mut self) -> Read<Option<Name>> {
        let bytes = self.bytes(Name::BYTES)?;
        (bytes != [0; Name::BYTES]).then(|| Reader(bytes).name()).transpose()
    }

    fn text(&mut self, len: usize) -> Read<&'a [u8]> {
        Ok(self.bytes(len)?.split(|&byte| byte == 0).next().unwrap_or_default())
    }

    /// Redis lets `cluster-announce-ip` be any text. One that is no address counts as none.
    fn ip(&mut self) -> Read<Option<IpAddr>> {
        Ok(str::from_utf8(self.text(IP_BYTES)?).ok().and_then(|text| text.parse().ok()))
    }

    fn rumour(&mut self) -> Read<Rumour> {
        let (name, pinged, answered, ip) = (self.name()?, self.u32()?, self.u32()?, self.ip()?);
        let (port, bus_port, flags, other_port, _) = (self.u16()?, self.u16()?, self.u16()?, self.u16()?, self.u16()?);
        Ok(Rumour { name, address: Address { ip, port, other_port, bus_port }, pinged, answered, flags })
    }

    /// `None` for one that Pavo has no use for.
    fn extension(&mut self) -> Read<Option<Extension<'a>>> {
        let (len, kind, _) = (self.u32()? as usize, self.u16()?, self.u16()?);
        if len < 8 || !len.is_multiple_of(8) {
            return Err(Malformed("an extension's length is not a multiple of 8"));
        }
        let mut contents = Reader(self.bytes(len - 8)?);
        let plain = |text: &'a [u8], is_good: bool| str::from_utf8(text).ok().filter(|_| is_good);
        Ok(match kind {
            0 => contents.text(len - 8).map(|text| plain(text, is_hostname(text)).map(Extension::Hostname))?,
            1 => contents.text(len - 8).map(|text| {
                let is_good = text.len() <= HOSTNAME_MAX_BYTES && text.iter().all(u8::is_ascii_graphic);
                plain(text, is_good).map(Extension::HumanName)
            })?,
            2 => Some(Extension::Forgotten { name: contents.name()?, seconds: contents.u64()? }),
            3 => contents.name().ok().map(Extension::Shard),
            _ => None,
        })
    }

    fn body(&mut self, kind: u16, rumours: u16, extensions: u16) -> Read<Body<'a>> {
        Ok(match kind {
            0..=2 => {
                let rumours = (0..rumours).map(|_| self.rumour()).collect::<Read<_>>()?;
                let extensions = (0..extensions).filter_map(|_| self.extension().transpose()).collect::<Read<_>>()?;
                Body::Heartbeat([Beat::Ping, Beat::Pong, Beat::Meet][usize::from(kind)], rumours, extensions)
            }
            3 => Body::Fail(self.name()?),
            4 | 10 => {
                let (channel_bytes, message_bytes) = (self.u32()? as usize, self.u32()? as usize);
                let (channel, message) = (self.bytes(channel_bytes)?, self.bytes(message_bytes)?);
                Body::Publish { is_sharded: kind == 10, channel, message }
            }
            5 => Body::VoteRequest,
            6 => Body::Vote,
            7 => Body::Update {
                config_epoch: self.epoch()?,
                name: self.name()?,
                slots: Slots::from_bytes(self.array()?),
            },
            8 => Body::HandOver,
            _ => self.bytes(self.0.len()).map(|_| Body::Other(kind))?,
        })
    }
}

/// The length of the message that begins so.
pub fn length(prefix: &[u8; PREFIX_BYTES]) -> Read<usize> {
    let mut input = Reader(prefix);
    let (signature, len, version, _, kind) = (input.array()?, input.u32()?, input.u16()?, input.u16()?, input.u16()?);
    match len as usize {
        _ if signature != SIGNATURE => Err(Malformed("it is not of Redis's cluster bus")),
        _ if version != VERSION => Err(Malformed("it is of an unknown version")),
        ..HEADER_BYTES => Err(Malformed("it is shorter than a header")),
        len if len > CONTROL_MAX_BYTES && kind != 4 && kind < 9 => Err(Malformed("it is too long for its kind")),
        len => Ok(len),
    }
}

fn put_text(out: &mut Vec<u8>, text: &[u8], len: usize) {
    out.extend_from_slice(text);
    out.resize(out.len() + len - text.len(), 0);
}

fn put_ip(out: &mut Vec<u8>, ip: Option<IpAddr>) {
    put_text(out, ip.map(|ip| ip.to_string()).unwrap_or_default().as_bytes(), IP_BYTES);
}

fn put_numbers(out: &mut Vec<u8>, numbers: &[u16]) {
    out.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
}

fn put_extension(out: &mut Vec<u8>, extension: &Extension<'_>) {
    let (kind, contents) = match extension {
        Extension::Hostname(text) => (0, [text.as_bytes(), &[0]].concat()),
        Extension::HumanName(text) => (1, [text.as_bytes(), &[0]].concat()),
        Extension::Forgotten { name, seconds } => (2, [&name.as_bytes()[..], &seconds.to_be_bytes()].concat()),
        Extension::Shard(name) => (3, name.as_bytes().into()),
    };
    let len = contents.len().next_multiple_of(8);
    out.extend((8 + len as u32).to_be_bytes());
    put_numbers(out, &[kind, 0]);
    put_text(out, &contents, len);
}

impl<'a> Message<'a> {
    pub fn parse(bytes: &'a [u8]) -> Read<Self> {
        if length(Reader(bytes).array()?)? != bytes.len() {
            return Err(Malformed("its length is not what it says"));
        }
        let input = &mut Reader(&bytes[10..]);
        let (port, kind, rumours) = (input.u16()?, input.u16()?, input.u16()?);
        let (current_epoch, config_epoch, offset) = (input.epoch()?, input.epoch()?, input.u64()?);
        let (sender, slots, primary) = (input.name()?, Slots::from_bytes(input.array()?), input.name_or_none()?);
        let (ip, extensions, _) = (input.ip()?, input.u16()?, input.bytes(30)?);
        let (other_port, bus_port, flags, &[state, marks, ..]) =
            (input.u16()?, input.u16()?, input.u16()?, input.array::<4>()?);
        if primary == Some(sender) {
            return Err(Malformed("its sender is its own primary"));
        }
        let body = input.body(kind, rumours, if marks & mark::EXTENSIONS != 0 { extensions } else { 0 })?;
        if !input.0.is_empty() {
            return Err(Malformed("it is longer than its contents"));
        }
        let (address, is_down) = (Address { ip, port, other_port, bus_port }, state != 0);
        let header =
            Header { sender, address, primary, current_epoch, config_epoch, offset, slots, flags, is_down, marks };
        Ok(Self { header, body })
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { header, body } = self;
        let (rumours, extensions, more_bytes) = match body {
            Body::Heartbeat(_, rumours, extensions) => (&rumours[..], &extensions[..], 104 * rumours.len() + 64),
            Body::Publish { channel, message, .. } => (&[][..], &[][..], 8 + channel.len() + message.len()),
            _ => (&[][..], &[][..], 0),
        };
        let mut bytes = Vec::with_capacity(HEADER_BYTES + more_bytes);
        let (out, address) = (&mut bytes, header.address);
        put_text(out, SIGNATURE, 8);
        put_numbers(out, &[VERSION, address.port, body.kind(), rumours.len() as u16]);
        out.extend([header.current_epoch, header.config_epoch, header.offset].into_iter().flat_map(u64::to_be_bytes));
        out.extend(header.sender.as_bytes());
        header.slots.write(out);
        put_text(out, header.primary.as_ref().map_or(&[], |name| name.as_bytes()), Name::BYTES);
        put_ip(out, address.ip);
        put_text(out, &(extensions.len() as u16).to_be_bytes(), 2 + 30);
        put_numbers(out, &[address.other_port, address.bus_port, header.flags]);
        out.extend([header.is_down.into(), header.marks, 0, 0]);
        for Rumour { name, address, pinged, answered, flags } in rumours {
            out.extend(name.as_bytes());
            out.extend([pinged, answered].into_iter().flat_map(|seconds| seconds.to_be_bytes()));
            put_ip(out, address.ip);
            put_numbers(out, &[address.port, address.bus_port, *flags, address.other_port, 0]);
        }
        extensions.iter().for_each(|extension| put_extension(out, extension));
        match body {
            Body::Fail(name) => out.extend(name.as_bytes()),
            Body::Publish { channel, message, .. } => {
                out.extend([channel, message].into_iter().flat_map(|part| (part.len() as u32).to_be_bytes()));
                [channel, message].into_iter().for_each(|part| out.extend_from_slice(part));
            }
            Body::Update { name, config_epoch, slots } => {
                out.extend(config_epoch.to_be_bytes().iter().chain(name.as_bytes()));
                slots.write(out);
            }
            _ => {}
        }
        let len = bytes.len() as u32;
        bytes[4..8].copy_from_slice(&len.to_be_bytes());
        bytes
    }
}
