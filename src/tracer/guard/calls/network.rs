//! Lets native code make TCP connections only within the run, and puts the files of Unix sockets in
//! the overlay. The hook's dry_network.py checks what Python sends, and calls the `gpumem_`
//! functions here.

use std::cell::Cell;
use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr, UdpSocket};

use gpumem_protocol::guard::{HOSTS, PORTS};

use super::{Text, bytes};
use crate::changes;
use crate::lookup::Name;
use crate::places::places;
use crate::system::{
    AT_FDCWD, ECONNREFUSED, EEXIST, ENAMETOOLONG, Errno, File, O_CREAT, Result, join, lstat,
};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOL_SOCKET: c_int = 1;
const SO_TYPE: c_int = 3;
const SOCK_STREAM: c_int = 1;
const EADDRINUSE: Errno = Errno(98);
const LONGEST_UNIX_ADDRESS: usize = 110;

thread_local! {
    /// The hook is connecting a socket whose requests it will check.
    static IS_CHECKED: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C" {
    fn getsockname(socket: c_int, address: &mut [u8; 128], length: &mut u32) -> c_int;
    fn getpeername(socket: c_int, address: &mut [u8; 128], length: &mut u32) -> c_int;
}

fn ip_address(address: &[u8]) -> Option<SocketAddr> {
    let ip = match u16::from_ne_bytes(*address.first_chunk()?) {
        AF_INET => IpAddr::from(*address.get(4..)?.first_chunk::<4>()?),
        AF_INET6 => IpAddr::from(*address.get(8..)?.first_chunk::<16>()?).to_canonical(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*address.get(2..)?.first_chunk()?)))
}

/// Returns `None` for other sockets, and for Unix sockets that have no file.
fn unix_name(address: &[u8]) -> Option<Name<'_>> {
    let path = address.strip_prefix(&AF_UNIX.to_ne_bytes())?.split(|&byte| byte == 0).next()?;
    (!path.is_empty()).then_some(Name { folder: AT_FDCWD, path, follows: true })
}

fn unix_address(path: &[u8]) -> Result<Vec<u8>> {
    let address = [&AF_UNIX.to_ne_bytes(), path].concat();
    if address.len() > LONGEST_UNIX_ADDRESS { Err(ENAMETOOLONG) } else { Ok(address) }
}

fn end_of(
    socket: c_int,
    ask: unsafe extern "C" fn(c_int, &mut [u8; 128], &mut u32) -> c_int,
) -> Option<SocketAddr> {
    let mut address = [0; 128];
    // SAFETY: both functions write no more than the length that they are given.
    unsafe { ask(socket, &mut address, &mut 128) };
    ip_address(&address)
}

fn record_path(folder: &str, name: &[u8]) -> Vec<u8> {
    join(&join(&places().scratch, folder), name)
}

fn record(folder: &str, name: &[u8]) {
    let name: Vec<u8> = name.iter().copied().filter(|&byte| byte != b'/').take(255).collect();
    let _ = File::open(&record_path(folder, &name), O_CREAT);
}

/// Only this machine's own addresses can be bound.
fn is_within_run(address: SocketAddr) -> bool {
    lstat(&record_path(PORTS, address.port().to_string().as_bytes())).is_ok()
        && UdpSocket::bind((address.ip(), 0)).is_ok()
}

/// Connecting any other kind sends nothing, and is how programs find their own address.
fn is_stream(socket: c_int) -> bool {
    let (mut kind, mut length) = (SOCK_STREAM, size_of::<c_int>() as u32);
    // SAFETY: the option is an integer, and that is the length given.
    let _ =
        unsafe { next!(getsockopt(socket, SOL_SOCKET, SO_TYPE, &raw mut kind, &raw mut length)) };
    kind == SOCK_STREAM
}

/// # Safety
/// `address` must be null, or have `length` bytes that outlive the result.
unsafe fn given<'a>(address: *const u8, length: u32) -> &'a [u8] {
    if address.is_null() {
        return &[];
    }
    // SAFETY: the caller gives the same guarantee.
    unsafe { std::slice::from_raw_parts(address, length as usize) }
}

replace! {
    bind (socket: c_int, address: *const u8, length: u32) -> c_int {
        let call = |address: &[u8]| next!(bind(socket, address.as_ptr(), address.len() as u32));
        let address = given(address, length);
        let Some(name) = unix_name(address) else { return call(address) };
        changes::create(Name { follows: false, ..name }, |path| call(&unix_address(path)?))
            .map_err(|error| if error == EEXIST { EADDRINUSE } else { error })
    }
    listen (socket: c_int, backlog: c_int) -> c_int {
        next!(listen(socket, backlog))?;
        if let Some(address) = end_of(socket, getsockname) {
            record(PORTS, address.port().to_string().as_bytes());
        }
        Ok(0)
    }
    // A client that is ahead of the run's own server gets the error after which it would try again.
    connect (socket: c_int, address: *const u8, length: u32) -> c_int {
        let call = |address: &[u8]| next!(connect(socket, address.as_ptr(), address.len() as u32));
        let address = given(address, length);
        if let Some(entry) = unix_name(address).map(Name::redirected).transpose()?.flatten() {
            return call(&unix_address(&entry.location())?);
        }
        match ip_address(address) {
            Some(peer) if !IS_CHECKED.get() && is_stream(socket) && !is_within_run(peer) => {
                record(HOSTS, peer.to_string().as_bytes());
                Err(ECONNREFUSED)
            }
            _ => call(address),
        }
    }
    gpumem_set_checked (is_checked: c_int) -> c_int {
        Ok(IS_CHECKED.replace(is_checked != 0).into())
    }
    gpumem_leaves_run (socket: c_int) -> c_int {
        Ok(end_of(socket, getpeername).is_some_and(|peer| !is_within_run(peer)).into())
    }
    gpumem_record_host (host: Text) -> c_int {
        record(HOSTS, bytes(host));
        Ok(0)
    }
}
