//! The bytes of each frame, and OpenJ9's way of reading them.

use std::io::{self, BufRead, ErrorKind};

use jitstat_core::wire::{ByteOrder, Frame};

/// A prime, so that bytes that are moved by a buffer's length do not match.
const NOISE_BYTES: usize = 65_521;
/// OpenJ9 fails a connection if its first read of a frame does not hold the length.
const FIRST_READ_BYTES: usize = 4;

/// Noise for the bodies of frames, so that any byte out of place shows.
pub struct Filler(Vec<u8>);

impl Filler {
    pub fn new(seed: u64) -> Self {
        let mut noise = vec![0; NOISE_BYTES];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        Self(noise)
    }

    /// Frames with different salts have different bodies.
    pub fn encode(&self, frame: &Frame, salt: u64, bytes: &mut Vec<u8>) {
        let length = frame.length as usize;
        let mut noise = &self.0[(salt % NOISE_BYTES as u64) as usize..];
        bytes.clear();
        while bytes.len() < length {
            bytes.extend_from_slice(&noise[..noise.len().min(length - bytes.len())]);
            noise = &self.0;
        }
        frame.encode_over(ByteOrder::Little, bytes);
    }
}

/// Reads one frame and compares it. Each `fill_buf` must stand for one read, or one TLS record.
pub fn receive(input: &mut (impl BufRead + ?Sized), expected: &[u8]) -> Result<(), String> {
    let (length, mut done) = (expected.len(), 0);
    while done < length {
        let piece = match input.fill_buf() {
            Ok([]) => Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            outcome => outcome,
        };
        let piece = piece
            .map_err(|error| format!("after {done} of its {length} bytes, {}", describe(&error)))?;
        let count = piece.len();
        if done == 0 && !(FIRST_READ_BYTES..=length).contains(&count) {
            return Err(format!(
                "the first read gave {count} bytes, where OpenJ9 needs {FIRST_READ_BYTES} to {length}"
            ));
        }
        let Some(wanted) = expected.get(done..done + count) else {
            return Err(format!(
                "{} bytes that were never sent came behind it",
                done + count - length
            ));
        };
        if piece != wanted {
            let same = piece.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
            return Err(format!("byte {} of its {length} was changed", done + same));
        }
        input.consume(count);
        done += count;
    }
    Ok(())
}

/// Checks that the peer closes with nothing more to say.
pub fn receive_end(input: &mut (impl BufRead + ?Sized)) -> Result<(), String> {
    match input.fill_buf() {
        Ok([]) => Ok(()),
        Ok(extra) => Err(format!("{} bytes came that were never sent", extra.len())),
        Err(error) if error.kind() == ErrorKind::Interrupted => receive_end(input),
        Err(error)
            if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) =>
        {
            Ok(())
        }
        Err(error) => Err(describe(&error)),
    }
}

pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        ErrorKind::WouldBlock | ErrorKind::TimedOut => "the wait timed out".to_owned(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
            "the connection was closed; the relay's log may say why".to_owned()
        }
        _ => jitstatd::tls::explain_io(error),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn reading_is_as_strict_as_openj9s() {
        let mut frame = Vec::new();
        Filler::new(1).encode(&Frame::plain(20, 100), 65_500, &mut frame);
        let read = |first: &[u8], second: &[u8]| {
            receive(&mut first.chain(second), &frame).err().unwrap_or_default()
        };
        let longer = [frame.as_slice(), &[0; 16]].concat();
        let mut changed = frame.clone();
        changed[99] ^= 1;

        assert_eq!(read(&frame, &[]), "");
        assert_eq!(read(&frame[..4], &frame[4..]), "");
        assert!(read(&frame[..3], &frame[3..]).starts_with("the first read gave 3 bytes"));
        assert!(read(&longer, &[]).starts_with("the first read gave 116 bytes"));
        assert!(read(&longer[..4], &longer[4..]).starts_with("16 bytes that were never sent"));
        assert_eq!(read(&changed[..50], &changed[50..]), "byte 99 of its 100 was changed");
        assert!(
            read(&frame[..50], &[])
                .starts_with("after 50 of its 100 bytes, the connection was closed")
        );
        assert!(receive_end(&mut &frame[..1]).is_err());
    }
}
