//! What the user has said about the network. DHCP and routers supply the rest.

use crate::assignment::is_host_in;
use crate::limits::{IPV6_MTU_MIN_BYTES, MTU_MAX_BYTES, MTU_MIN_BYTES, SERVERS_MAX};
use alloc::string::String;
use alloc::vec::Vec;
use core::net::IpAddr;
use smoltcp::wire::{IpAddress, IpCidr};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{name}={value} {problem}")]
pub struct SettingError {
    pub name: &'static str,
    value: String,
    problem: &'static str,
}

/// Where the address of one version of IP comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    Off,
    Automatic,
    /// An address and a gateway that have been checked against each other.
    Static(IpCidr, Option<IpAddress>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    pub(crate) ip4: Addressing,
    pub(crate) ip6: Addressing,
    pub mtu: Option<usize>,
    pub(crate) name_servers: Option<Vec<IpAddress>>,
}

/// The words for one version of IP.
struct Version {
    bits: u8,
    names: [&'static str; 2],
    automatic: &'static str,
    /// With the address, with the gateway, and with a gateway that has no address.
    problems: [&'static str; 3],
}

const IP4: Version = Version {
    bits: 32,
    names: ["ip", "gateway"],
    automatic: "dhcp",
    problems: [
        "is not a host's IPv4 address with a prefix, such as 192.168.1.20/24",
        "is not the IPv4 address of another host in the network that ip= gives",
        "needs ip=; DHCP names its own gateway",
    ],
};

const IP6: Version = Version {
    bits: 128,
    names: ["ip6", "gateway6"],
    automatic: "slaac",
    problems: [
        "is not a host's IPv6 address with a prefix, such as 2001:db8::20/64",
        "is not the IPv6 address of another host on the link or in the network that ip6= gives",
        "needs ip6=; routers name themselves",
    ],
};

fn refuse(name: &'static str, value: &str, problem: &'static str) -> SettingError {
    SettingError { name, value: value.into(), problem }
}

/// The items of a setting that is a list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\t']).filter(|item| !item.is_empty())
}

impl Version {
    fn address(&self, text: &str) -> Option<IpAddress> {
        text.parse::<IpAddr>().ok().filter(|address| address.is_ipv4() == (self.bits == 32)).map(Into::into)
    }

    fn parse(&self, [ip, gateway]: [Option<&str>; 2]) -> Result<Addressing, SettingError> {
        let bad_gateway = |text, problem: usize| refuse(self.names[1], text, self.problems[problem]);
        let Some(ip) = ip.filter(|ip| ![self.automatic, "auto", "no"].iter().any(|it| it.eq_ignore_ascii_case(ip)))
        else {
            let is_off = ip.is_some_and(|ip| ip.eq_ignore_ascii_case("no"));
            let addressing = if is_off { Addressing::Off } else { Addressing::Automatic };
            return gateway.map_or(Ok(addressing), |text| Err(bad_gateway(text, 2)));
        };
        let parse_cidr = || {
            let (address, prefix) = ip.split_once('/')?;
            let prefix = prefix.parse().ok().filter(|prefix| (1..=self.bits).contains(prefix))?;
            Some(IpCidr::new(self.address(address)?, prefix)).filter(|cidr| is_host_in(*cidr, cidr.address()))
        };
        let cidr = parse_cidr().ok_or_else(|| refuse(self.names[0], ip, self.problems[0]))?;
        // Clouds give a host a network of one address, whose router is on the link all the same.
        let is_near = |&gateway: &IpAddress| {
            let is_outside = cidr.prefix_len() == self.bits || crate::assignment::is_link_local(gateway);
            gateway != cidr.address() && is_host_in(if is_outside { IpCidr::new(gateway, 0) } else { cidr }, gateway)
        };
        let parse_gateway = |text| self.address(text).filter(is_near).ok_or_else(|| bad_gateway(text, 1));
        Ok(Addressing::Static(cidr, gateway.map(parse_gateway).transpose()?))
    }
}

impl Settings {
    pub const NAMES: [&str; 6] = ["ip", "gateway", "ip6", "gateway6", "mtu", "dns"];

    /// `given` has the value of each of [`Self::NAMES`] that is set.
    pub fn parse<'a>(given: impl Fn(&str) -> Option<&'a str>) -> Result<Self, SettingError> {
        let (ip4, mut ip6) = (IP4.parse(IP4.names.map(&given))?, IP6.parse(IP6.names.map(&given))?);
        let parse_mtu = |text: &str| match text.parse() {
            Ok(MTU_MIN_BYTES..IPV6_MTU_MIN_BYTES) if matches!(ip6, Addressing::Static(..)) => {
                Err(refuse("mtu", text, "is below 1280, which IPv6 needs"))
            }
            Ok(mtu @ MTU_MIN_BYTES..=MTU_MAX_BYTES) => Ok(mtu),
            _ => Err(refuse("mtu", text, "is not a number of bytes from 576 to 9216")),
        };
        let mtu = given("mtu").map(parse_mtu).transpose()?;
        if mtu.is_some_and(|mtu| mtu < IPV6_MTU_MIN_BYTES) {
            ip6 = Addressing::Off;
        }
        if (ip4, ip6) == (Addressing::Off, Addressing::Off) {
            return Err(refuse("ip", "no", "leaves no address, since IPv6 is off too"));
        }
        let parse_servers = |text: &str| {
            let server = |item: &str| item.parse::<IpAddr>().ok().map(IpAddress::from).filter(IpAddress::is_unicast);
            let servers = items(text).map(server).collect::<Option<Vec<_>>>();
            let problem = "is not a list of up to four addresses, such as 192.168.1.1,192.168.1.2";
            servers.filter(|servers| servers.len() <= SERVERS_MAX).ok_or_else(|| refuse("dns", text, problem))
        };
        Ok(Self { ip4, ip6, mtu, name_servers: given("dns").map(parse_servers).transpose()? })
    }

    pub fn uses_dhcp(&self) -> bool {
        self.ip4 == Addressing::Automatic
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Settings, &'static str> {
        let given = |name: &str| line.split(';').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        Settings::parse(given).map_err(|error| error.name)
    }

    #[test]
    fn usable_settings_are_accepted() {
        assert!(parse("").unwrap().uses_dhcp());
        assert_eq!(parse("ip=DHCP;ip6=auto"), parse(""));
        assert_eq!(parse("dns=10.0.0.1, fd00::1"), parse("dns=10.0.0.1 fd00::1"));
        assert_eq!(parse("mtu=1000").unwrap().ip6, Addressing::Off);
        for line in [
            "ip=10.0.0.2/24;gateway=10.0.0.1",
            "ip=10.0.0.0/31;gateway=10.0.0.1",
            "ip=10.0.0.2/32;gateway=172.31.1.1",
            "ip=no;ip6=fd00::2/64;gateway6=fe80::1",
            "ip6=fd00::2/64;gateway6=fd00::1;mtu=9000",
        ] {
            assert!(parse(line).is_ok(), "{line}");
        }
    }

    #[test]
    fn the_setting_at_fault_is_named() {
        let cases: [(&str, &str, &[&str]); 7] = [
            ("", "ip", &["", "10.0.0.2", "10.0.0.2/33", "10.0.0.2/0", "10.0.0.255/24", "224.0.0.1/8", "fd00::1/8"]),
            ("ip=10.0.0.2/24", "gateway", &["", "router", "10.0.1.1", "10.0.0.2", "10.0.0.255", "fe80::1"]),
            ("", "gateway", &["10.0.0.1"]),
            ("", "ip6", &["fd00::2", "fd00::2/129", "ff02::1/64", "::1/128", "10.0.0.2/24"]),
            ("ip6=fd00::2/64", "gateway6", &["fd01::1", "fd00::2", "10.0.0.1"]),
            ("ip6=fd00::2/64", "mtu", &["1279", "9217", "large"]),
            ("", "dns", &["resolver", "0.0.0.0", "1.0.0.1,1.0.0.2,1.0.0.3,1.0.0.4,1.0.0.5"]),
        ];
        for (others, name, values) in cases {
            values.iter().for_each(|value| assert_eq!(parse(&alloc::format!("{others};{name}={value}")), Err(name)));
        }
        assert_eq!(parse("ip=no;ip6=no"), Err("ip"));
    }
}
