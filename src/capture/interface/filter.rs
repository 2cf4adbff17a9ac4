//! The classic BPF program with which the kernel picks and cuts packets for us.
//!
//! It sees packets from their IP header on. BPF has no loops, so the code for one IP header and the
//! tunnel in it is repeated for each depth. X always holds the offset of the header at hand.

use etherparse::{EtherType, IpNumber};
use libc::{
    BPF_A, BPF_ABS, BPF_ADD, BPF_ALU, BPF_AND, BPF_B, BPF_H, BPF_IMM, BPF_IND, BPF_JA, BPF_JEQ,
    BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_LDX, BPF_LEN, BPF_LSH, BPF_MEM, BPF_MISC, BPF_RET,
    BPF_RSH, BPF_ST, BPF_TAX, BPF_TXA, BPF_W, BPF_X,
};
use socket2::SockFilter;

use crate::capture::packet::{
    BRIDGED_ETHERNET, ERSPAN, ERSPAN_III, ETHERNET_HEADER_BYTES, GENEVE_PORT, GRE_OPTIONS,
    GRE_SEQUENCE, MAX_NESTED_TUNNELS, UDP_HEADER_BYTES, VXLAN_PORTS,
};

/// Twice what the decoder reads of a message, since a short one may come before it in its packet.
pub const HEAD_BYTES: u32 = 256;
pub const WHOLE_PAYLOAD: u32 = 256 << 10;
const MAX_HEADER_BYTES: u32 = 512;
const SYN_FIN_RST: u32 = 0x07;
/// Places in the program's scratch memory.
const PROTOCOL: u32 = 0;
const FLAGS: u32 = 1;

pub struct PacketFilter {
    /// Whether to pass what could show a JITServer on another port.
    pub discovers: bool,
    /// How much of a TCP payload to keep.
    pub payload_bytes: u32,
}

impl PacketFilter {
    pub fn program(&self, ports: &[u16]) -> Vec<SockFilter> {
        let mut program = Assembler::default();
        program.ip_only();
        for depth in 0..=MAX_NESTED_TUNNELS {
            program.ip(depth);
        }
        program.tcp(ports, self.discovers);
        program.label(Jump::LaterFragment);
        program.load(BPF_MEM, PROTOCOL);
        let carriers =
            [IpNumber::TCP, IpNumber::UDP, IpNumber::GRE, IpNumber::IPV4, IpNumber::IPV6];
        program.if_any(carriers.map(|protocol| protocol.0), Jump::Pass);
        program.label(Jump::Ignore);
        program.emit(BPF_RET, 0);
        program.label(Jump::Pass);
        program.emit(BPF_MISC | BPF_TXA, 0);
        program.compute(BPF_ADD, self.payload_bytes);
        program.emit(BPF_RET | BPF_A, 0);
        program.link()
    }

    /// A few instructions, which pass every IP packet with room for any headers before its payload.
    pub fn passing_all(&self) -> Vec<SockFilter> {
        let mut program = Assembler::default();
        program.ip_only();
        program.label(Jump::Ip);
        program.emit(BPF_RET, self.payload_bytes + MAX_HEADER_BYTES);
        program.label(Jump::Ignore);
        program.emit(BPF_RET, 0);
        program.link()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Jump {
    Ip,
    Ipv6,
    Ipv6Options,
    Ipv6Fragment,
    Transport,
    Udp,
    Gre,
    ErspanIii,
    Mirrored,
    Geneve,
    Vxlan,
    ByType,
    /// Just past an optional step.
    Over,
    Tcp,
    KnownPort,
    LaterFragment,
    Ignore,
    Pass,
}

/// The parts of the program.
impl Assembler {
    fn ip_only(&mut self) {
        let ancillary = |field| (libc::SKF_AD_OFF + field) as u32;
        self.emit(BPF_LDX | BPF_IMM, 0);
        // Loopback shows each packet twice: as it is sent, and as it is received.
        self.load(BPF_ABS, ancillary(libc::SKF_AD_PKTTYPE));
        self.unless(BPF_JEQ, libc::PACKET_OUTGOING.into(), Jump::Over);
        self.load(BPF_ABS, ancillary(libc::SKF_AD_HATYPE));
        self.if_any([libc::ARPHRD_LOOPBACK], Jump::Ignore);
        // One that leaves with its VLAN tag in it has the tag's protocol, but starts after the tag.
        self.load(BPF_ABS, ancillary(libc::SKF_AD_PROTOCOL));
        self.if_any([EtherType::VLAN_TAGGED_FRAME.0, EtherType::PROVIDER_BRIDGING.0], Jump::Ip);
        self.label(Jump::Over);
        self.load(BPF_ABS, ancillary(libc::SKF_AD_PROTOCOL));
        self.emit(BPF_ST, PROTOCOL);
        self.ip_by_type();
    }

    fn ip_by_type(&mut self) {
        self.load(BPF_MEM, PROTOCOL);
        self.if_any([EtherType::IPV4.0, EtherType::IPV6.0], Jump::Ip);
        self.jump(Jump::Ignore);
    }

    fn ip(&mut self, depth: usize) {
        self.label(Jump::Ip);
        self.field(BPF_B, 0);
        self.compute(BPF_RSH, 4);
        self.when(BPF_JEQ, 6, Jump::Ipv6);
        self.unless(BPF_JEQ, 4, Jump::Ignore);
        self.store(BPF_B, 9, PROTOCOL);
        self.field(BPF_H, 6);
        self.when(BPF_JSET, 0x1fff, Jump::LaterFragment);
        self.field(BPF_B, 0);
        self.skip_words(0x0f, 0);
        self.jump(Jump::Transport);

        self.label(Jump::Ipv6);
        self.store(BPF_B, 6, PROTOCOL);
        self.skip(40);
        self.load(BPF_MEM, PROTOCOL);
        let options = [
            IpNumber::IPV6_HEADER_HOP_BY_HOP,
            IpNumber::IPV6_ROUTE_HEADER,
            IpNumber::IPV6_DESTINATION_OPTIONS,
        ];
        for _ in 0..2 {
            self.if_any(options.map(|protocol| protocol.0), Jump::Ipv6Options);
            self.jump(Jump::Ipv6Fragment);
            self.label(Jump::Ipv6Options);
            self.store(BPF_B, 0, PROTOCOL);
            self.field(BPF_B, 1);
            self.compute(BPF_LSH, 1);
            self.skip_words(0x1ff, 8);
            self.load(BPF_MEM, PROTOCOL);
        }
        self.label(Jump::Ipv6Fragment);
        self.unless(BPF_JEQ, IpNumber::IPV6_FRAGMENTATION_HEADER.0.into(), Jump::Transport);
        self.store(BPF_B, 0, PROTOCOL);
        self.field(BPF_H, 2);
        self.when(BPF_JSET, 0xfff8, Jump::LaterFragment);
        self.skip(8);

        self.label(Jump::Transport);
        self.load(BPF_MEM, PROTOCOL);
        self.if_any([IpNumber::TCP.0], Jump::Tcp);
        if depth < MAX_NESTED_TUNNELS { self.tunnel() } else { self.jump(Jump::Ignore) }
    }

    fn tunnel(&mut self) {
        self.if_any([IpNumber::UDP.0], Jump::Udp);
        self.if_any([IpNumber::GRE.0], Jump::Gre);
        self.if_any([IpNumber::IPV4.0, IpNumber::IPV6.0], Jump::Ip);
        self.jump(Jump::Ignore);

        let udp = UDP_HEADER_BYTES as u32;
        self.label(Jump::Udp);
        self.field(BPF_H, 2);
        self.if_any(VXLAN_PORTS, Jump::Vxlan);
        self.if_any([GENEVE_PORT], Jump::Geneve);
        self.jump(Jump::Ignore);

        self.label(Jump::Vxlan);
        self.load(BPF_IMM, BRIDGED_ETHERNET.0.into());
        self.emit(BPF_ST, PROTOCOL);
        self.skip(udp + 8);
        self.jump(Jump::ByType);

        self.label(Jump::Geneve);
        self.store(BPF_H, udp + 2, PROTOCOL);
        self.field(BPF_B, udp);
        self.skip_words(0x3f, udp + 8);
        self.jump(Jump::ByType);

        self.label(Jump::Gre);
        self.store(BPF_H, 2, PROTOCOL);
        self.store(BPF_B, 0, FLAGS);
        self.skip(4);
        for option in GRE_OPTIONS {
            self.load(BPF_MEM, FLAGS);
            self.unless(BPF_JSET, option.into(), Jump::Over);
            self.skip(4);
            self.label(Jump::Over);
        }
        self.erspan();

        self.label(Jump::ByType);
        let headers =
            [(BRIDGED_ETHERNET, ETHERNET_HEADER_BYTES as u32), (EtherType::VLAN_TAGGED_FRAME, 4)];
        for (kind, length) in headers {
            self.load(BPF_MEM, PROTOCOL);
            self.unless(BPF_JEQ, kind.0.into(), Jump::Over);
            self.store(BPF_H, length - 2, PROTOCOL);
            self.skip(length);
            self.label(Jump::Over);
        }
        self.ip_by_type();
    }

    /// Skips the header of a mirror, if GRE carries one.
    fn erspan(&mut self) {
        self.load(BPF_MEM, PROTOCOL);
        self.if_any([ERSPAN_III.0], Jump::ErspanIii);
        self.unless(BPF_JEQ, ERSPAN.0.into(), Jump::ByType);
        self.load(BPF_MEM, FLAGS);
        self.unless(BPF_JSET, GRE_SEQUENCE.into(), Jump::Mirrored);
        self.skip(8);
        self.jump(Jump::Mirrored);

        self.label(Jump::ErspanIii);
        self.field(BPF_B, 11);
        self.compute(BPF_LSH, 1);
        self.skip_words(0x02, 12);

        self.label(Jump::Mirrored);
        self.load(BPF_IMM, BRIDGED_ETHERNET.0.into());
        self.emit(BPF_ST, PROTOCOL);
    }

    fn tcp(&mut self, ports: &[u16], discovers: bool) {
        self.label(Jump::Tcp);
        for port_at in [0, 2] {
            self.field(BPF_H, port_at);
            self.if_any(ports.iter().copied(), Jump::KnownPort);
        }
        if discovers {
            self.flags_or_payload();
            // A length below 16 MiB that is a multiple of 4, in either byte order.
            self.field(BPF_W, 0);
            self.when(BPF_JEQ, 0, Jump::Ignore);
            self.unless(BPF_JSET, 0x0300_00ff, Jump::Over);
            self.when(BPF_JSET, 0xff00_0003, Jump::Ignore);
            self.label(Jump::Over);
            // Then protocol 1.x, or no version and no configuration.
            self.field(BPF_W, 4);
            self.unless(BPF_JEQ, 0, Jump::Over);
            self.field(BPF_W, 8);
            self.when(BPF_JEQ, 0, Jump::Pass);
            self.jump(Jump::Ignore);
            self.label(Jump::Over);
            self.compute(BPF_AND, 0xff00_00ff);
            self.if_any([0x0000_0001_u32, 0x0100_0000], Jump::Pass);
        }
        self.jump(Jump::Ignore);

        // A bare acknowledgement says nothing that the next message will not.
        self.label(Jump::KnownPort);
        self.flags_or_payload();
        self.load(BPF_LEN, 0);
        self.when(BPF_JGT | BPF_X, 0, Jump::Pass);
        self.jump(Jump::Ignore);
    }

    /// Passes what opens or closes a connection, and else moves on to the payload.
    fn flags_or_payload(&mut self) {
        self.field(BPF_B, 13);
        self.when(BPF_JSET, SYN_FIN_RST, Jump::Pass);
        self.field(BPF_B, 12);
        self.compute(BPF_RSH, 4);
        self.skip_words(0x0f, 0);
    }
}

/// Writes classic BPF, whose jumps all go forward. A jump goes to the next place that has its label,
/// so labels may be used again.
#[derive(Default)]
struct Assembler {
    code: Vec<Instruction>,
    unresolved: Vec<(usize, Jump)>,
}

struct Instruction {
    code: u32,
    skip_if_true: u8,
    skip_if_false: u8,
    constant: u32,
}

impl Assembler {
    fn emit(&mut self, code: u32, constant: u32) {
        self.code.push(Instruction { code, skip_if_true: 0, skip_if_false: 0, constant });
    }

    fn load(&mut self, mode: u32, constant: u32) {
        self.emit(BPF_LD | mode, constant);
    }

    /// A packet that ends before the field is ignored.
    fn field(&mut self, size: u32, at: u32) {
        self.load(size | BPF_IND, at);
    }

    fn store(&mut self, size: u32, at: u32, place: u32) {
        self.field(size, at);
        self.emit(BPF_ST, place);
    }

    fn compute(&mut self, operation: u32, constant: u32) {
        self.emit(BPF_ALU | operation, constant);
    }

    fn skip(&mut self, bytes: u32) {
        self.load(BPF_IMM, bytes);
        self.advance();
    }

    /// Skips as many words as A has within the mask, and some bytes more.
    fn skip_words(&mut self, mask: u32, bytes: u32) {
        self.compute(BPF_AND, mask);
        self.compute(BPF_LSH, 2);
        self.compute(BPF_ADD, bytes);
        self.advance();
    }

    fn advance(&mut self) {
        self.compute(BPF_ADD | BPF_X, 0);
        self.emit(BPF_MISC | BPF_TAX, 0);
    }

    /// A conditional jump reaches only 255 instructions, so it just skips or takes a long one.
    fn when(&mut self, test: u32, constant: u32, target: Jump) {
        let code = BPF_JMP | test;
        self.code.push(Instruction { code, skip_if_true: 0, skip_if_false: 1, constant });
        self.jump(target);
    }

    fn unless(&mut self, test: u32, constant: u32, target: Jump) {
        let code = BPF_JMP | test;
        self.code.push(Instruction { code, skip_if_true: 1, skip_if_false: 0, constant });
        self.jump(target);
    }

    fn if_any(&mut self, values: impl IntoIterator<Item: Into<u32>>, target: Jump) {
        for value in values {
            self.when(BPF_JEQ, value.into(), target);
        }
    }

    fn jump(&mut self, target: Jump) {
        self.unresolved.push((self.code.len(), target));
        self.emit(BPF_JMP | BPF_JA, 0);
    }

    fn label(&mut self, label: Jump) {
        for (at, _) in self.unresolved.extract_if(.., |(_, target)| *target == label) {
            self.code[at].constant = (self.code.len() - at - 1) as u32;
        }
    }

    fn link(self) -> Vec<SockFilter> {
        debug_assert!(self.unresolved.is_empty());
        let encode = |it: Instruction| {
            SockFilter::new(it.code as u16, it.skip_if_true, it.skip_if_false, it.constant)
        };
        self.code.into_iter().map(encode).collect()
    }
}
