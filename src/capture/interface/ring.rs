//! A packet socket and the ring of blocks that it shares with the kernel (`TPACKET_V3`).
//!
//! All of the project's `unsafe` for interfaces is here.
#![allow(unsafe_code)]

use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use jitstat_core::time::Timestamp;
use libc::{c_int, socklen_t, tpacket_block_desc, tpacket_hdr_v1, tpacket3_hdr};
use pcap_parser::Linktype;
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use socket2::Socket;

use crate::capture::packet::{CapturePoint, Packet, PacketTime};

/// The kernel hands a block over when it is full, or after this long. It then wakes us once for all
/// the block's packets, which is what makes watching cheap.
pub const BLOCK_TIMEOUT: Duration = Duration::from_millis(25);
const BLOCK_HEADER: usize = offset_of!(tpacket_block_desc, hdr);

pub struct Ring {
    memory: NonNull<u8>,
    block_bytes: usize,
    blocks: usize,
    next: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread in particular.
unsafe impl Send for Ring {}

impl Ring {
    /// `block_bytes` is a multiple of the page size.
    pub fn new(socket: &Socket, block_bytes: usize, blocks: usize) -> io::Result<Self> {
        set_option(socket, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V3 as c_int))?;
        let request = libc::tpacket_req3 {
            tp_block_size: block_bytes as u32,
            tp_block_nr: blocks as u32,
            tp_frame_size: block_bytes as u32,
            tp_frame_nr: blocks as u32,
            tp_retire_blk_tov: BLOCK_TIMEOUT.as_millis() as u32,
            tp_sizeof_priv: 0,
            tp_feature_req_word: 0,
        };
        set_option(socket, libc::PACKET_RX_RING, &request)?;
        let (length, access) = (block_bytes * blocks, ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: a new mapping, at an address of the kernel's choice, replaces nothing.
        let memory =
            unsafe { mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, socket, 0)? };
        let memory = NonNull::new(memory.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(Self { memory, block_bytes, blocks, next: 0 })
    }

    /// Hands over the packets of the next block, if the kernel is done with it, and counts them.
    pub fn read_block(&mut self, mut take: impl FnMut(&Packet<'_>)) -> Option<u64> {
        // SAFETY: `next` is below `blocks`, so the block lies in the mapping. It starts on a page, so
        // its status is aligned, and both we and the kernel only read and write that word whole.
        let (start, status) = unsafe {
            let start = self.memory.add(self.next * self.block_bytes);
            let status = start.add(BLOCK_HEADER + offset_of!(tpacket_hdr_v1, block_status));
            (start, AtomicU32::from_ptr(status.cast().as_ptr()))
        };
        if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
            return None;
        }
        // SAFETY: the kernel leaves the block alone until the status is set back, below, and the
        // slice is not used past that.
        let block = unsafe { std::slice::from_raw_parts(start.as_ptr(), self.block_bytes) };
        let count = packets(block, &mut take);
        status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
        self.next = (self.next + 1) % self.blocks;
        Some(count.unwrap_or(0).into())
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and no borrow of it outlives `read_block`.
        let _ = unsafe { munmap(self.memory.as_ptr().cast(), self.block_bytes * self.blocks) };
    }
}

fn packets(block: &[u8], take: &mut impl FnMut(&Packet<'_>)) -> Option<u32> {
    let word = |at: usize| block.get(at..)?.first_chunk().copied().map(u32::from_ne_bytes);
    let count = word(BLOCK_HEADER + offset_of!(tpacket_hdr_v1, num_pkts))?;
    let mut at = word(BLOCK_HEADER + offset_of!(tpacket_hdr_v1, offset_to_first_pkt))? as usize;
    for _ in 0..count {
        let field = |offset| word(at + offset);
        let ip = block.get(at + offset_of!(tpacket3_hdr, tp_net)..)?.first_chunk()?;
        let bytes = block.get(at + usize::from(u16::from_ne_bytes(*ip))..)?;
        let seconds = u64::from(field(offset_of!(tpacket3_hdr, tp_sec))?);
        let micros = u64::from(field(offset_of!(tpacket3_hdr, tp_nsec))?) / 1000;
        take(&Packet {
            link: Linktype::RAW,
            // All of a host's interfaces are on one clock.
            point: CapturePoint::default(),
            time: PacketTime::exactly(Timestamp(seconds * 1_000_000 + micros)),
            bytes: bytes.get(..field(offset_of!(tpacket3_hdr, tp_snaplen))? as usize)?,
            length: field(offset_of!(tpacket3_hdr, tp_len))?,
        });
        at += field(offset_of!(tpacket3_hdr, tp_next_offset))? as usize;
    }
    Some(count)
}

/// Takes every protocol of the interface with this index, or of all with 0.
pub fn bind(socket: &Socket, index: u32) -> io::Result<()> {
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: (libc::ETH_P_ALL as u16).to_be(),
        sll_ifindex: index as c_int,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address) as socklen_t;
    // SAFETY: the kernel only reads `length` bytes of `address`.
    checked(unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) })
}

/// Spares senders the copy of each packet that the filter would throw away. Needs Linux 4.20.
pub fn ignore_outgoing(socket: &Socket) -> io::Result<()> {
    set_option(socket, libc::PACKET_IGNORE_OUTGOING, &(1 as c_int))
}

/// How many packets went into the ring since the last call, and how many found no room.
pub fn take_statistics(socket: &Socket) -> io::Result<(u64, u64)> {
    let mut counts = libc::tpacket_stats_v3 { tp_packets: 0, tp_drops: 0, tp_freeze_q_cnt: 0 };
    let mut length = size_of_val(&counts) as socklen_t;
    let (socket, place) = (socket.as_raw_fd(), (&raw mut counts).cast());
    // SAFETY: the kernel writes at most `length` bytes to `counts`, for which any bytes are valid.
    checked(unsafe {
        libc::getsockopt(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS, place, &mut length)
    })?;
    Ok((counts.tp_packets.wrapping_sub(counts.tp_drops).into(), counts.tp_drops.into()))
}

/// Such as `IFF_UP`.
pub fn interface_flags(socket: &Socket, name: &str) -> io::Result<c_int> {
    let flags = libc::__c_anonymous_ifr_ifru { ifru_newname: [0; libc::IFNAMSIZ] };
    let mut request = libc::ifreq { ifr_name: [0; libc::IFNAMSIZ], ifr_ifru: flags };
    for (place, byte) in request.ifr_name[..libc::IFNAMSIZ - 1].iter_mut().zip(name.bytes()) {
        *place = byte as libc::c_char;
    }
    // SAFETY: this request takes an `ifreq` whose name ends in a NUL, and fills in its flags.
    unsafe {
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS as _, &raw mut request))?;
        Ok(request.ifr_ifru.ifru_flags.into())
    }
}

fn set_option<T>(socket: &Socket, option: c_int, value: &T) -> io::Result<()> {
    let (place, length) = (std::ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: the kernel only reads `length` bytes of `value`.
    checked(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_PACKET, option, place, length)
    })
}

fn checked(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
