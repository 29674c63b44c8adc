//! The file volume and the sockets.

use pavo_api::net::{Interest, NetError, Network};
use pavo_api::{Class, DeviceError, Mapping, PageNo, ReadError};
use pavo_hosted::{Access, FileVolume, HostNetwork};
use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::Arc;

const MEMORY_BYTES: u64 = 1 << 27;

#[test]
fn a_volume_has_one_writer_and_a_read_only_one_reports_damage_and_changes_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("volume");
    pavo_hosted::run(MEMORY_BYTES, || {
        let mapping = Mapping::new(Arc::new(FileVolume::open_or_create(&path, 16 << 12).unwrap()));
        (1..4).for_each(|page| mapping.put(PageNo(page), Class(0), &[page as u8; _]).unwrap());
        mapping.discard(PageNo(3), 1).unwrap();
        mapping.sync().unwrap();
        assert_eq!(mapping.read(PageNo(2), |bytes| bytes[0]), Ok(2));
        assert_eq!(mapping.read(PageNo(16), |_| ()), Err(ReadError::OutOfRange(PageNo(16))));
        for access in [Access::ReadOnly, Access::ReadWrite] {
            assert_eq!(FileVolume::open(&path, access).err().unwrap().kind(), ErrorKind::ResourceBusy);
        }
    });
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[2 << 12] ^= 1;
    std::fs::write(&path, &bytes).unwrap();
    pavo_hosted::run(MEMORY_BYTES, || {
        let mapping = Mapping::new(Arc::new(FileVolume::open(&path, Access::ReadOnly).unwrap()));
        assert_eq!(mapping.read(PageNo(1), |bytes| bytes[0]), Ok(1));
        assert_eq!(mapping.read(PageNo(2), |_| ()), Err(ReadError::Checksum(PageNo(2))));
        let changes = [mapping.put(PageNo(5), Class(0), &[0; _]), mapping.discard(PageNo(1), 1), mapping.sync()];
        assert_eq!(changes, [Err(DeviceError::ReadOnly); 3]);
    });
    assert!(std::fs::read(&path).unwrap() == bytes);
}

#[test]
fn interleaved_blocks_are_written_together_and_are_readable_at_any_time() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("volume");
    let pages = || (0..100).flat_map(|index| [3, 200, 450].map(|start| PageNo(start + index)));
    let is_right = |mapping: &Mapping, page: PageNo| mapping.read(page, |bytes| bytes[7]) == Ok(page.0 as u8);
    let mapping = Mapping::new(Arc::new(FileVolume::open_or_create(&path, 600 << 12).unwrap()));
    for page in pages() {
        mapping.put(page, Class(0), &[page.0 as u8; _]).unwrap();
        assert!(mapping.is_resident(page));
        assert!(page.0 % 50 != 10 || is_right(&mapping, page));
    }
    assert!(mapping.stats().writes < 20);
    drop(mapping);
    let mapping = Mapping::new(Arc::new(FileVolume::open(&path, Access::ReadOnly).unwrap()));
    assert!(pages().all(|page| is_right(&mapping, page)));
}

#[test]
fn a_fiber_echoes_more_than_the_socket_buffers_hold() {
    let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
    let sent: Vec<u8> = (0..16 << 20).map(|index: u32| (index % 251) as u8).collect();
    let ((sender, receiver), copy) = (std::sync::mpsc::channel(), sent.clone());
    pavo_hosted::run(MEMORY_BYTES, || {
        let network = HostNetwork(address.ip());
        let mut listener = network.listen(address.port()).unwrap();
        assert_eq!(network.listen(address.port()).err(), Some(NetError::PortInUse(address.port())));
        std::thread::spawn(move || {
            let (mut socket, mut echoed) = (TcpStream::connect(address).unwrap(), Vec::new());
            socket.write_all(&copy).unwrap();
            socket.shutdown(Shutdown::Write).unwrap();
            socket.read_to_end(&mut echoed).unwrap();
            sender.send(echoed).unwrap();
        });
        let (mut stream, mut held, mut buffer) = (listener.accept().unwrap(), Vec::new(), [0; 65536]);
        loop {
            match stream.read(&mut buffer) {
                Ok(0) => break,
                Ok(len) => held.extend(&buffer[..len]),
                Err(NetError::WouldBlock) => stream.wait(Interest::Read, None),
                Err(error) => panic!("{error}"),
            }
        }
        let mut rest = &held[..];
        while !rest.is_empty() {
            match stream.write(rest) {
                Ok(len) => rest = &rest[len..],
                Err(NetError::WouldBlock) => stream.wait(Interest::Write, None),
                Err(error) => panic!("{error}"),
            }
        }
    });
    assert!(receiver.recv().unwrap() == sent);
}

#[test]
fn connecting_reaches_a_listener_and_is_refused_without_one() {
    pavo_hosted::run(64 << 20, || {
        let network = HostNetwork(Ipv4Addr::LOCALHOST.into());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let deadline = pavo_api::runtime().now() + std::time::Duration::from_secs(60);
        let stream = network.connect(address, deadline).unwrap();
        assert_eq!(listener.accept().unwrap().1, stream.local_address());
        drop(listener);
        assert_eq!(network.connect(address, deadline).err(), Some(NetError::Refused));
    });
}
