//! Notifications that a CPU has come online or gone offline.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::{
    io::Errno,
    net::{AddressFamily, RecvFlags, SocketFlags, SocketType, bind, netlink, recv, socket_with},
};

/// The multicast group of the kernel's own uevents, as opposed to udev's.
const KERNEL_EVENTS: u32 = 1;

/// A socket for the kernel's uevents. Without it, a change is noticed at the next drain.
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
    pub fn take_cpu_events(&self) -> bool {
        const ABOUT_A_CPU: &[u8] = b"@/devices/system/cpu/";
        let mut start = [0; 64];
        let mut cpus_changed = false;
        loop {
            match recv(&self.0, &mut start, RecvFlags::empty()) {
                Ok((length, _)) => {
                    cpus_changed |=
                        start[..length].windows(ABOUT_A_CPU.len()).any(|text| text == ABOUT_A_CPU)
                }
                Err(Errno::NOBUFS) => cpus_changed = true,
                Err(_) => return cpus_changed,
            }
        }
    }
}

impl AsFd for Hotplug {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
