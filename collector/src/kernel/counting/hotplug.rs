//! Hearing at once that a CPU has come or gone.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::{
    io::Errno,
    net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, netlink, recv, socket_with},
};

/// The multicast group of the kernel's own device events, as against udev's.
const KERNEL_EVENTS: u32 = 1;

/// The kernel's device events. Without them, a change is noticed at the next drain.
#[derive(Debug)]
pub struct Hotplug(OwnedFd);

impl Hotplug {
    pub fn listen() -> Option<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let socket = socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            flags,
            Some(netlink::KOBJECT_UEVENT),
        )
        .ok()?;
        bind(&socket, &netlink::SocketAddrNetlink::new(0, KERNEL_EVENTS)).ok()?;
        Some(Self(socket))
    }

    /// Takes the waiting events, and says whether one may have been about a CPU.
    pub fn has_news(&self) -> bool {
        const ABOUT_A_CPU: &[u8] = b"@/devices/system/cpu/";
        let (mut start, mut news) = ([0; 64], false);
        loop {
            match recv(&self.0, &mut start, RecvFlags::empty()) {
                Ok((length, _)) => {
                    news |=
                        start[..length].windows(ABOUT_A_CPU.len()).any(|text| text == ABOUT_A_CPU)
                }
                Err(Errno::NOBUFS) => news = true,
                Err(_) => return news,
            }
        }
    }
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
