//! Why packets cannot be read.

use std::io;

#[derive(Debug, thiserror::Error)]
pub enum CaptureError {
    #[error("it is empty; if tcpdump feeds it, see what tcpdump said")]
    Empty,
    #[error("it is not a pcap or pcapng capture; tcpdump writes one with -w")]
    NotACapture,
    #[error(
        "it is the text that tcpdump or tshark prints, which lacks the packets' contents; capture with -w FILE"
    )]
    PrintedText,
    #[error(
        "it is a capture that went through a terminal, which turned each LF into CR LF; capture again without -t in `docker exec`, `kubectl exec` or `ssh`"
    )]
    ThroughTerminal,
    #[error("other text comes before the capture in it; keep tcpdump's stderr apart, without 2>&1")]
    TextInFront,
    #[error(
        "its link type is {0}, which cannot be read; capture on an Ethernet, loopback or raw IP interface, or with -i any"
    )]
    LinkType(String),
    #[error("no JITServer message was found: {0}")]
    NothingFound(String),
    #[error("its packets have no dates, so give --from and --to as offsets, like 90s")]
    NoDates,
    #[error("{0}")]
    Unreadable(io::Error),
    #[error("{0}: {1}")]
    InFile(String, Box<Self>),
}
