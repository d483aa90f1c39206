//! The value of `--listen`.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs as _},
    str::FromStr,
};

use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, listen, socket_with, sockopt};

#[derive(Clone, Copy)]
pub struct Address(pub SocketAddr);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let port = |text: &str| text.parse::<u16>().ok();
        let everywhere =
            text.strip_prefix(':').and_then(port).map(|port| (Ipv6Addr::UNSPECIFIED, port).into());
        let loopback = port(text).map(|port| (Ipv4Addr::LOCALHOST, port).into());
        // IPv4 first, as `localhost` is to most scrapers.
        let full = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
        let address = everywhere.or(loopback).or_else(full).map(Self);
        address.ok_or("write an address and a port, such as 127.0.0.1:9783, [::1]:9783 or :9783")
    }
}

impl Address {
    /// `[::]` takes both families, whatever `net.ipv6.bindv6only` says, or IPv4 if there is no
    /// other.
    pub fn bind(self) -> io::Result<TcpListener> {
        if self.0.ip() != Ipv6Addr::UNSPECIFIED {
            return TcpListener::bind(self.0);
        }
        let Ok(socket) =
            socket_with(AddressFamily::INET6, SocketType::STREAM, SocketFlags::CLOEXEC, None)
        else {
            return TcpListener::bind((Ipv4Addr::UNSPECIFIED, self.0.port()));
        };
        sockopt::set_ipv6_v6only(&socket, false)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        bind(&socket, &self.0)?;
        listen(&socket, 128)?;
        Ok(socket.into())
    }
}
