//! The records of a TLS connection, in any segmentation, cut short and with gaps.
#![no_main]

use jitstat_core::observation::Sender;
use jitstat_core::wire::{EncryptedMessage, EncryptedSize, RecordSizer};
use libfuzzer_sys::arbitrary::{self, Arbitrary};

#[derive(Debug, Arbitrary)]
enum Action<'a> {
    Packet {
        bytes: &'a [u8],
        uncaptured: u16,
    },
    /// A valid header, which random bytes would seldom reach, and some of its record.
    Record {
        kind: u8,
        length: u16,
        is_long: bool,
        sent: Option<u16>,
    },
    Gap(u32),
    Close,
}

/// Returns the messages, and how many bytes went by.
fn size(steps: &[(bool, Action<'_>)]) -> (Vec<EncryptedMessage>, u64) {
    let (mut sizer, mut passed) = (RecordSizer::default(), 0);
    for (from_server, action) in steps {
        let sender = Sender::BOTH[usize::from(*from_server)];
        match *action {
            Action::Packet { bytes, uncaptured } => {
                sizer.packet(sender, bytes, uncaptured.into(), None);
                passed += bytes.len() as u64 + u64::from(uncaptured);
            }
            Action::Record { kind, length, is_long, sent } => {
                let length = if is_long { 16_384 + length % 32 } else { length % 256 };
                let ([high, low], sent) = (length.to_be_bytes(), sent.unwrap_or(length).into());
                sizer.packet(sender, &[20 + kind % 4, 3, 3, high, low], sent, None);
                passed += 5 + sent;
            }
            Action::Gap(missing) => {
                sizer.gap(sender, missing.into(), None);
                passed += u64::from(missing);
            }
            Action::Close => sizer.close(sender),
        }
    }
    sizer.end();
    (sizer.messages, passed)
}

libfuzzer_sys::fuzz_target!(|steps: Vec<(bool, Action<'_>)>| {
    let (messages, passed) = size(&steps);
    let mut sized = 0;
    for message in messages {
        if let EncryptedSize::Exact(bytes) = message.size {
            assert!(bytes >= 16 && bytes % 4 == 0, "no message has {bytes} bytes");
            sized += u64::from(bytes);
        }
    }
    assert!(sized <= passed, "{passed} bytes gave messages of {sized}");
});
