//! Sets up network interfaces, through system calls that have no safe wrapper. Each takes any IPv4 socket.

#![allow(unsafe_code)]

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd};

pub fn raise(socket: BorrowedFd<'_>, name: &str) -> io::Result<()> {
    configure(socket, name, libc::SIOCSIFFLAGS, |interface| {
        interface.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    })
}

pub fn set_address(socket: BorrowedFd<'_>, name: &str, address: Ipv4Addr, mask: Ipv4Addr) -> io::Result<()> {
    [(libc::SIOCSIFADDR, address), (libc::SIOCSIFNETMASK, mask)].into_iter().try_for_each(|(request, value)| {
        configure(socket, name, request, |interface| interface.ifr_ifru.ifru_addr = socket_address(value))
    })
}

pub fn add_default_route(socket: BorrowedFd<'_>, router: Ipv4Addr) -> io::Result<()> {
    // SAFETY: `rtentry` holds only integers and raw pointers, for which zero is valid.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    [route.rt_dst, route.rt_genmask] = [socket_address(Ipv4Addr::UNSPECIFIED); 2];
    (route.rt_gateway, route.rt_flags) = (socket_address(router), libc::RTF_UP | libc::RTF_GATEWAY);
    // SAFETY: this request reads one `rtentry`, whose pointers are null.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCADDRT, &route) })
}

fn configure(
    socket: BorrowedFd<'_>,
    name: &str,
    request: libc::Ioctl,
    fill: impl FnOnce(&mut libc::ifreq),
) -> io::Result<()> {
    // SAFETY: `ifreq` holds only integers and raw pointers, for which zero is valid.
    let mut interface: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in interface.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *slot = byte as libc::c_char;
    }
    fill(&mut interface);
    // SAFETY: the requests made above each read one `ifreq`, whose name ends in NUL.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), request, &interface) })
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    // A `sockaddr_in` has two bytes of port before its address.
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(|byte| byte as libc::c_char));
    libc::sockaddr { sa_family: libc::AF_INET as libc::sa_family_t, sa_data }
}

fn checked(result: libc::c_int) -> io::Result<()> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;
    use std::os::fd::AsFd;
    use std::process::Command;

    use super::*;

    /// The restricted network of `vm` mode has no router, so no guest covers this.
    #[test]
    fn a_default_route_makes_other_networks_reachable() {
        const INSIDE: &str = "STRONGROOM_TEST_OWN_NETWORK";
        if std::env::var_os(INSIDE).is_none() {
            let mut again = Command::new("unshare");
            again.arg("-Urn").arg(std::env::current_exe().unwrap()).arg("a_default_route").env(INSIDE, "1");
            let output = again.output().unwrap();
            return assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
        }
        let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
        raise(socket.as_fd(), "lo").unwrap();
        set_address(socket.as_fd(), "lo:0", Ipv4Addr::new(10, 1, 0, 4), Ipv4Addr::new(255, 255, 255, 0)).unwrap();
        assert_eq!(socket.connect("192.0.2.1:9").unwrap_err().kind(), io::ErrorKind::NetworkUnreachable);
        add_default_route(socket.as_fd(), Ipv4Addr::new(10, 1, 0, 1)).unwrap();
        socket.connect("192.0.2.1:9").unwrap();
    }
}
