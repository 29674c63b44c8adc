//! The listener that clients connect to, in front of the port that QEMU forwards to the guest.
//!
//! QEMU listens with a backlog of 1, and Linux makes a connection that overflows it wait a second or more. So clients
//! queue here, and connections to QEMU are opened one at a time. Each direction of a connection has one buffer and
//! reads only when that is empty, so a slow reader holds back its own writer and nobody else.

use crate::limits::{
    ACCEPT_RETRY, BACKLOG_CONNECTIONS, CONNECT_RETRY, LINGER, ORPHAN_DISCARD_BYTES, ORPHAN_WAIT, RELAY_BUFFER_BYTES,
};
use anyhow::{Context, Result, bail};
use socket2::{Domain, Socket, Type};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::pin;
use std::thread;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

pub struct Front {
    listener: std::net::TcpListener,
    /// Bound but not listening: QEMU can still listen on its port, and Linux hands it to nobody else meanwhile.
    reservation: std::net::TcpListener,
}

impl Front {
    /// Takes the port that `flag` chooses. Clients that connect before [`Self::serve`] wait in its backlog.
    pub fn bind(ip: IpAddr, port: u16, flag: &str) -> Result<Self> {
        let address = SocketAddr::new(ip, port);
        let listener = match bound(address).and_then(|socket| socket.listen(BACKLOG_CONNECTIONS).map(|()| socket)) {
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => {
                bail!("--bind {ip} is not an address of this machine; give one that is, or 0.0.0.0 or :: for all")
            }
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                bail!("port {port} is in use; stop what listens there, or choose another with {flag}")
            }
            listener => listener.with_context(|| format!("cannot listen on port {port} of {ip}"))?,
        };
        listener.set_nonblocking(true)?;
        let reservation = bind_loopback(0).context("cannot find a free port for QEMU")?;
        Ok(Self { listener: listener.into(), reservation: reservation.into() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.listener.local_addr()
    }

    /// Where QEMU is to listen.
    pub fn backend(&self) -> io::Result<SocketAddr> {
        self.reservation.local_addr()
    }

    /// Relays connections on a thread of its own, until the process ends.
    pub fn serve(self) -> io::Result<()> {
        let backend = self.backend()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { TcpListener::from_std(self.listener) })?;
        thread::Builder::new().name("front".into()).spawn(move || runtime.block_on(accept(listener, backend)))?;
        Ok(())
    }
}

fn bind_loopback(port: u16) -> io::Result<Socket> {
    bound((Ipv4Addr::LOCALHOST, port).into())
}

fn bound(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        // So that `::` takes IPv4 too, whatever the host's default is.
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    Ok(socket)
}

async fn accept(listener: TcpListener, backend: SocketAddr) {
    loop {
        let pair = async { io::Result::Ok((listener.accept().await?.0, connect(backend).await?)) };
        match pair.await {
            Ok((client, guest)) => drop(tokio::spawn(relay(client, guest))),
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

/// On loopback a handshake either completes within the call or was dropped, so waiting for one is pointless.
async fn connect(backend: SocketAddr) -> io::Result<TcpStream> {
    loop {
        if let Ok(outcome) = timeout(CONNECT_RETRY, TcpStream::connect(backend)).await {
            return outcome;
        }
    }
}

async fn relay(mut client: TcpStream, mut guest: TcpStream) -> io::Result<()> {
    let _ = exchange_until_end(&mut client, &mut guest).await;
    drop(client);
    // To close with replies unread would reset the connection, and QEMU's network stack aborts the whole process if a
    // reset finds its buffer full of requests. So the guest is left to end it: on our half-close, or, if it has much
    // more to say, on its stall timeout.
    guest.shutdown().await?;
    let mut replies = (&mut guest).take(ORPHAN_DISCARD_BYTES);
    if tokio::io::copy(&mut replies, &mut tokio::io::sink()).await? == ORPHAN_DISCARD_BYTES {
        timeout(ORPHAN_WAIT, guest.ready(Interest::ERROR)).await??;
    }
    Ok(())
}

async fn exchange_until_end(client: &mut TcpStream, guest: &mut TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    guest.set_nodelay(true)?;
    let ((from_client, to_client), (from_guest, to_guest)) = (client.split(), guest.split());
    let mut requests = pin!(pump(from_client, to_guest));
    let mut replies = pin!(pump(from_guest, to_client));
    tokio::select! {
        ended = &mut requests => match ended {
            // A client that has only stopped sending is owed every reply.
            Ok(()) => replies.await,
            // A guest that hung up may have said why.
            Err(_) => timeout(LINGER, replies).await?,
        },
        ended = &mut replies => {
            ended?;
            // Closing with requests unread would reset the connection, and drop replies that are still on their way.
            timeout(LINGER, requests).await?
        }
    }
}

/// Copies until the source ends, then passes the end on.
async fn pump(mut source: ReadHalf<'_>, mut sink: WriteHalf<'_>) -> io::Result<()> {
    let mut buffer = Vec::with_capacity(RELAY_BUFFER_BYTES);
    while source.read_buf(&mut buffer).await? != 0 {
        sink.write_all(&buffer).await?;
        buffer.clear();
    }
    sink.shutdown().await
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::net::{Shutdown, TcpStream};
    use std::sync::OnceLock;
    use std::time::Duration;

    /// A front whose backend listens as QEMU does, and gives each connection to `serve` on a thread.
    fn front(serve: fn(TcpStream)) -> SocketAddr {
        let front = Front::bind(Ipv4Addr::LOCALHOST.into(), 0, "--port").unwrap();
        let backend = bind_loopback(front.backend().unwrap().port()).unwrap();
        backend.listen(1).unwrap();
        thread::spawn(move || {
            while let Ok((stream, _)) = backend.accept() {
                thread::spawn(move || serve(stream.into()));
            }
        });
        let address = front.address().unwrap();
        front.serve().unwrap();
        address
    }

    fn echo(stream: TcpStream) {
        let _ = io::copy(&mut &stream, &mut &stream);
    }

    fn exchange(mut stream: &TcpStream, request: &[u8]) -> Vec<u8> {
        stream.write_all(request).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).unwrap();
        reply
    }

    #[test]
    fn a_burst_of_connections_is_answered() {
        let address = front(echo);
        let clients: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
        for (number, client) in clients.iter().enumerate() {
            assert_eq!(exchange(client, &number.to_le_bytes()), number.to_le_bytes());
        }
    }

    #[test]
    fn a_reply_that_comes_long_after_a_half_close_arrives() {
        let address = front(|mut stream| {
            let mut request = Vec::new();
            stream.read_to_end(&mut request).unwrap();
            thread::sleep(LINGER + Duration::from_millis(200));
            stream.write_all(&request).unwrap();
        });
        let request: Vec<u8> = (0..1_000_000_u32).flat_map(u32::to_le_bytes).collect();
        assert!(exchange(&TcpStream::connect(address).unwrap(), &request) == request);
    }

    #[test]
    fn a_client_that_vanishes_never_resets_the_backend() {
        static LAST_WRITE: OnceLock<ErrorKind> = OnceLock::new();
        let address = front(|mut stream| {
            stream.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
            let failure = std::iter::repeat_with(|| stream.write_all(&[0; 1 << 16])).find_map(Result::err);
            LAST_WRITE.set(failure.unwrap().kind()).unwrap();
        });
        TcpStream::connect(address).unwrap().read_exact(&mut [0]).unwrap();
        assert_eq!(*LAST_WRITE.wait(), ErrorKind::WouldBlock);
    }

    #[test]
    fn a_client_that_never_reads_is_held_back_alone() {
        let address = front(echo);
        let mut deaf = TcpStream::connect(address).unwrap();
        deaf.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
        let mebibyte = vec![0; 1 << 20];
        assert!((0..1024).any(|_| deaf.write_all(&mebibyte).is_err()), "a gibibyte was buffered");
        assert_eq!(exchange(&TcpStream::connect(address).unwrap(), b"ping"), b"ping");
    }
}
