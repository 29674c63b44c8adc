//! The stack under test, a plain smoltcp host, and the wire between them, on a clock that the test turns.

use pavo_api::memory::Budget;
use pavo_api::net::Network;
use pavo_api::runtime::{FiberBody, MachineStats, OutOfMemory};
use pavo_api::{FiberId, Instant, Runtime, cores};
use pavo_net::nic::{Frame, Mtu, Offload, Offloads, QueuePair, Receiver, Transmitter};
use pavo_net::{Nic, Settings, Stack};
use smoltcp::iface::{Config, Interface, SocketHandle, SocketSet};
use smoltcp::phy::{self, DeviceCapabilities};
use smoltcp::socket::tcp;
use smoltcp::wire::{EthernetAddress, IpCidr, Ipv4Packet, TcpPacket, checksum};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

pub const SERVER: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
pub const CLIENT: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
pub const SERVER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const CLIENT_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const PORT: u16 = 6379;
pub const MEMORY_BYTES: u64 = 128 << 20;
/// The time after [`start`], when the announcements are over.
pub const STARTED_MS: u64 = pavo_net::limits::ANNOUNCE_AGAIN_MS + 10;
const TCP_START: usize = 34;
const TRANSMIT_QUEUE_FRAMES: usize = 64;

thread_local! {
    static NOW_NS: Cell<u64> = const { Cell::new(0) };
    pub static UNPARKS: Cell<u32> = const { Cell::new(0) };
    pub static HEAP_BYTES: Cell<u64> = const { Cell::new(MEMORY_BYTES) };
    static MACHINE_BYTES: Cell<u64> = const { Cell::new(MEMORY_BYTES) };
    pub static CORES: Cell<usize> = const { Cell::new(1) };
    /// How many pairs of queues the next card has.
    pub static QUEUES: Cell<usize> = const { Cell::new(1) };
    /// A bit for each core whose halt has been ended.
    static WOKEN: Cell<u64> = const { Cell::new(0) };
    pub static WAKES: Cell<usize> = const { Cell::new(0) };
    /// A core that does not poll, as in a long command.
    pub static BUSY_CORE: Cell<Option<usize>> = const { Cell::new(None) };
    /// Other threads are the other cores, and the clock stands still.
    pub static ON_THREADS: Cell<bool> = const { Cell::new(false) };
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// The test is the only fiber. While it is parked, the world takes a step.
struct OneFiber;

impl Runtime for OneFiber {
    fn spawn(&self, _: &'static str, _: FiberBody) -> Result<FiberId, OutOfMemory> {
        Err(OutOfMemory)
    }
    fn cores(&self) -> usize {
        CORES.get()
    }
    fn wake_core(&self, core: usize) {
        WOKEN.set(WOKEN.get() | 1 << core);
        WAKES.set(WAKES.get() + 1);
    }
    fn current(&self) -> FiberId {
        FiberId(1)
    }
    fn park(&self, _: Option<Instant>) {
        step();
    }
    fn unpark(&self, _: FiberId) {
        UNPARKS.set(UNPARKS.get() + 1);
    }
    fn yield_now(&self) {}
    fn now(&self) -> Instant {
        Instant(NOW_NS.get())
    }
    fn unix_micros(&self) -> u64 {
        0
    }
    fn fill_random(&self, bytes: &mut [u8]) {
        fastrand::fill(bytes);
    }
    fn log(&self, _: std::fmt::Arguments<'_>) {}
    fn stats(&self) -> MachineStats {
        MachineStats { heap_available_bytes: HEAP_BYTES.get(), ..MachineStats::default() }
    }
    fn budget(&self) -> Arc<Budget> {
        Arc::new(Budget::new(MACHINE_BYTES.get()))
    }
}

#[derive(Default)]
pub struct Wire {
    pub to_server: VecDeque<Vec<u8>>,
    pub to_client: VecDeque<Vec<u8>>,
    /// Every frame that the server has sent.
    pub sent_frames: usize,
    pub flushes: usize,
    /// Of a thousand frames, how many are lost, and as many again damaged, repeated and overtaken.
    pub faults_per_mille: u32,
    /// The client is off the wire, and frames for it stay in `to_client`.
    pub unplugged: bool,
    /// The card vouches for every checksum, as vhost does for those that it has left unfinished.
    pub vouches: bool,
    pub card_is_full: bool,
    pub transmit_queue_is_long: bool,
    /// The queue on which the card last sent to each of the client's ports.
    pub flows: HashMap<u16, usize>,
    queues: usize,
}

fn port_at(frame: &[u8], at: usize) -> u16 {
    frame.get(at..at + 2).map_or(0, |port| u16::from_be_bytes([port[0], port[1]]))
}

impl Wire {
    /// The next frame for a queue. As on a tap, a connection that has sent nothing lately goes by a hash.
    fn next_for(&self, queue: usize) -> Option<usize> {
        if self.queues == 1 || queue >= self.queues {
            return (queue == 0 && !self.to_server.is_empty()).then_some(0);
        }
        let queue_of = |port| self.flows.get(&port).copied().unwrap_or(usize::from(port / 2 + 1) % self.queues);
        self.to_server.iter().position(|frame| queue_of(port_at(frame, TCP_START)) == queue)
    }
}

fn carry(queue: &mut VecDeque<Vec<u8>>, mut frame: Vec<u8>, faults_per_mille: u32) {
    match fastrand::u32(..1000).checked_div(faults_per_mille) {
        Some(0) => return,
        // ARP has no checksum.
        Some(1) if frame.len() > 42 => *fastrand::choice(&mut frame[14..]).unwrap() ^= 1 << fastrand::u8(..8),
        Some(2) => queue.push_back(frame.clone()),
        Some(3) => return queue.push_front(frame),
        _ => {}
    }
    queue.push_back(frame);
}

struct Half {
    queue: usize,
    wire: Arc<Mutex<Wire>>,
    frame: Vec<u8>,
    queued: Vec<Vec<u8>>,
}

impl Receiver for Half {
    fn receive(&mut self) -> Option<Frame<'_>> {
        let wire = &mut *self.wire.lock().unwrap();
        self.frame = wire.to_server.remove(wire.next_for(self.queue)?)?;
        Some(Frame { bytes: &self.frame, verified: wire.vouches })
    }
    fn refill(&mut self) {}
    fn remind(&mut self) {}
    fn arm(&mut self) -> bool {
        self.wire.lock().unwrap().next_for(self.queue).is_none()
    }
    fn disarm(&mut self) {}
}

/// Does what a device does for an [`Offload`].
fn finish(mut frame: Vec<u8>, offload: Offload) -> Vec<Vec<u8>> {
    if offload.segment_bytes == 0 {
        let tcp = &mut frame[offload.tcp_start.into()..];
        let sum = !checksum::data(tcp);
        tcp[Offload::CHECKSUM_OFFSET..][..2].copy_from_slice(&sum.to_be_bytes());
        return vec![frame];
    }
    let (header, payload) = frame.split_at(offload.header_bytes.into());
    let cut = |(index, part): (usize, &[u8])| {
        let offset = index * usize::from(offload.segment_bytes);
        let mut segment = [header, part].concat();
        let mut ip = Ipv4Packet::new_unchecked(&mut segment[14..]);
        ip.set_total_len((header.len() + part.len() - 14) as u16);
        ip.fill_checksum();
        let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
        tcp.set_seq_number(tcp.seq_number() + offset);
        tcp.set_fin(tcp.fin() && offset + part.len() == payload.len());
        tcp.fill_checksum(&SERVER.into(), &CLIENT.into());
        segment
    };
    payload.chunks(offload.segment_bytes.into()).enumerate().map(cut).collect()
}

impl Transmitter for Half {
    fn has_room(&mut self) -> bool {
        let wire = self.wire.lock().unwrap();
        (self.queued.len() < TRANSMIT_QUEUE_FRAMES || wire.transmit_queue_is_long) && !wire.card_is_full
    }
    fn buffer(&mut self, bytes: usize) -> &mut [u8] {
        assert!(self.has_room());
        self.frame = vec![0xee; bytes];
        &mut self.frame
    }
    fn send(&mut self, offload: Option<Offload>) {
        let frame = std::mem::take(&mut self.frame);
        match offload {
            Some(offload) => self.queued.extend(finish(frame, offload)),
            None => self.queued.push(frame),
        }
    }
    fn remind(&mut self) {}
    fn flush(&mut self) -> bool {
        let wire = &mut *self.wire.lock().unwrap();
        wire.flushes += 1;
        for frame in self.queued.drain(..) {
            assert!(frame.len() <= 1514);
            wire.sent_frames += 1;
            wire.flows.insert(port_at(&frame, TCP_START + 2), self.queue);
            carry(&mut wire.to_client, frame, wire.faults_per_mille);
        }
        true
    }
}

struct ClientPort<'a>(&'a mut Wire);
struct Received(Vec<u8>);

impl phy::Device for ClientPort<'_> {
    type RxToken<'a>
        = Received
    where
        Self: 'a;
    type TxToken<'a>
        = ClientPort<'a>
    where
        Self: 'a;

    fn receive(&mut self, _: smoltcp::time::Instant) -> Option<(Received, ClientPort<'_>)> {
        Some((Received(self.0.to_client.pop_front()?), ClientPort(self.0)))
    }
    fn transmit(&mut self, _: smoltcp::time::Instant) -> Option<ClientPort<'_>> {
        Some(ClientPort(self.0))
    }
    fn capabilities(&self) -> DeviceCapabilities {
        let mut capabilities = DeviceCapabilities::default();
        capabilities.max_transmission_unit = 1514;
        capabilities
    }
}

impl phy::RxToken for Received {
    fn consume<R, F: FnOnce(&[u8]) -> R>(self, parse: F) -> R {
        parse(&self.0)
    }
}

impl phy::TxToken for ClientPort<'_> {
    fn consume<R, F: FnOnce(&mut [u8]) -> R>(self, bytes: usize, build: F) -> R {
        let mut frame = vec![0; bytes];
        let result = build(&mut frame);
        carry(&mut self.0.to_server, frame, self.0.faults_per_mille);
        result
    }
}

struct World {
    stack: Stack,
    wire: Arc<Mutex<Wire>>,
    client: Interface,
    sockets: SocketSet<'static>,
    next_port: u16,
    /// When each halted core asked to be polled.
    due: Vec<Option<Instant>>,
}

fn with_world<R>(act: impl FnOnce(&mut World) -> R) -> R {
    WORLD.with_borrow_mut(|world| act(world.as_mut().unwrap()))
}

pub fn become_core(core: usize, count: usize) {
    CORES.set(count);
    cores::set_current(core);
    pavo_api::runtime::install(&OneFiber);
}

/// Goes on as a fiber of another core. The core that is left has a last round before it halts.
pub fn move_to_core(core: usize) {
    WOKEN.set(WOKEN.get() | 1 << cores::current());
    cores::set_current(core);
}

pub fn start_with(seed: u64, settings: &str, offloads: Offloads, memory_bytes: u64) -> Stack {
    fastrand::seed(seed);
    NOW_NS.set(0);
    become_core(0, CORES.get());
    let wire = Arc::new(Mutex::new(Wire { queues: QUEUES.get(), ..Wire::default() }));
    let half = |queue| Box::new(Half { queue, wire: wire.clone(), frame: Vec::new(), queued: Vec::new() });
    let queues = (0..QUEUES.get()).map(|queue| QueuePair { receiver: half(queue), transmitter: half(queue) }).collect();
    let (mtu, has_link, stop) = (Mtu { advised: None, most: 1500 }, Box::new(|| true), Box::new(|| {}));
    let nic = Nic { name: "test", mac: SERVER_MAC, offloads, mtu, has_link, stop, queues };
    MACHINE_BYTES.set(memory_bytes);
    let given = |name: &str| settings.split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    let stack = Stack::new(nic, Settings::parse(given).unwrap());
    let mut config = Config::new(EthernetAddress(CLIENT_MAC).into());
    config.random_seed = seed;
    let mut client = Interface::new(config, &mut ClientPort(&mut Wire::default()), smoltcp::time::Instant::ZERO);
    client.update_ip_addrs(|addresses| addresses.push(IpCidr::new(CLIENT.into(), 24)).unwrap());
    let (sockets, due) = (SocketSet::new(vec![]), vec![None; CORES.get()]);
    WORLD.set(Some(World { stack: stack.clone(), wire, client, sockets, next_port: 1024, due }));
    stack
}

pub const FIXED_ADDRESS: &str = "ip=10.0.0.2/24 gateway=10.0.0.1 ip6=no";

pub fn start() -> (Stack, Box<dyn pavo_api::net::Listener>) {
    let stack = start_with(1, FIXED_ADDRESS, Offloads::None, MEMORY_BYTES);
    let listener = stack.listen(PORT).unwrap();
    run_for_ms(STARTED_MS);
    wire(|wire| (wire.sent_frames, wire.flushes) = (0, 0));
    (stack, listener)
}

pub fn now_ms() -> u64 {
    NOW_NS.get() / 1_000_000
}

impl World {
    /// As in the kernel, a halted core runs only when it is woken, by its queue of the card, or at the time it
    /// asked for. So a timer or a wake-up that the stack forgot is missed.
    fn run_core(&mut self, core: usize, has_fiber: bool, now: Instant) -> bool {
        let interrupted = self.wire.lock().unwrap().next_for(core).is_some();
        let is_due = self.due[core].is_some_and(|due| due <= now);
        if BUSY_CORE.get() == Some(core) || !(has_fiber || interrupted || is_due || WOKEN.get() & 1 << core != 0) {
            return false;
        }
        WOKEN.set(WOKEN.get() & !(1 << core));
        cores::set_current(core);
        let moved = self.stack.prepare_halt().is_some_and(|due| due <= now) && self.stack.poll(now);
        self.due[core] = self.stack.prepare_halt();
        moved
    }
}

/// Runs both hosts until the wire is still, or else moves the clock a millisecond.
pub fn step() {
    assert!(now_ms() < 3_600_000, "stuck");
    with_world(|world| {
        let (now, here) = (Instant(NOW_NS.get()), cores::current());
        let mut moved = false;
        for core in 0..if ON_THREADS.get() { 1 } else { CORES.get() } {
            moved |= world.run_core(core, core == here, now);
        }
        if QUEUES.get() > 1 && WOKEN.get() != 0 {
            // Strays go by way of core 0.
            (0..CORES.get()).for_each(|core| moved |= world.run_core(core, false, now));
        }
        cores::set_current(here);
        let wire = &mut *world.wire.lock().unwrap();
        if !wire.unplugged {
            let now = smoltcp::time::Instant::from_micros(now.0 as i64 / 1000);
            world.client.poll(now, &mut ClientPort(wire), &mut world.sockets);
        }
        moved |= !wire.to_server.is_empty();
        if !ON_THREADS.get() {
            NOW_NS.set(now.0 + if moved { 20_000 } else { 1_000_000 });
        }
    });
    if ON_THREADS.get() {
        std::thread::yield_now();
    }
}

pub fn run_for_ms(span: u64) {
    let end = now_ms() + span;
    while now_ms() < end {
        step();
    }
}

pub fn wire<R>(act: impl FnOnce(&mut Wire) -> R) -> R {
    with_world(|world| act(&mut world.wire.lock().unwrap()))
}

#[derive(Clone, Copy)]
pub struct Client(SocketHandle);

impl Client {
    pub fn connect(port: u16) -> Self {
        let from = with_world(|world| {
            world.next_port += 1;
            world.next_port
        });
        Self::connect_from(from, port)
    }

    pub fn connect_from(from: u16, port: u16) -> Self {
        let buffer = || tcp::SocketBuffer::new(vec![0; 32 << 10]);
        let mut socket = tcp::Socket::new(buffer(), buffer());
        with_world(|world| {
            socket.connect(world.client.context(), (SERVER, port), from).unwrap();
            Self(world.sockets.add(socket))
        })
    }

    pub fn listen(port: u16) -> Self {
        let buffer = || tcp::SocketBuffer::new(vec![0; 32 << 10]);
        let mut socket = tcp::Socket::new(buffer(), buffer());
        socket.listen(port).unwrap();
        with_world(|world| Self(world.sockets.add(socket)))
    }

    pub fn with<R>(self, act: impl FnOnce(&mut tcp::Socket<'static>) -> R) -> R {
        with_world(|world| act(world.sockets.get_mut(self.0)))
    }

    pub fn state(self) -> tcp::State {
        self.with(|socket| socket.state())
    }

    pub fn send(self, bytes: &[u8]) -> usize {
        self.with(|socket| socket.send_slice(bytes).unwrap_or(0))
    }

    pub fn receive(self) -> Vec<u8> {
        self.with(|socket| {
            let mut bytes = vec![0; socket.recv_queue()];
            let _ = socket.recv_slice(&mut bytes);
            bytes
        })
    }
}
