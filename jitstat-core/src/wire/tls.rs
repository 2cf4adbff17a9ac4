//! Sizes the messages of a TLS connection from the lengths of its records, without any key.
//!
//! A message is one write, which TLS cuts into records of 16 KiB. So it ends at a shorter record, or
//! when the other end speaks. Its size is a multiple of 4, which no alert's or ticket's is.

use crate::observation::Sender;
use crate::time::Timestamp;

use super::frame::HEADER_BYTES as SMALLEST_MESSAGE;

const HEADER_BYTES: usize = 5;
/// Of plain text.
const FULL_RECORD: u32 = 16 << 10;
const LONGEST_RECORD: u32 = FULL_RECORD + 2048;

const CHANGE_CIPHER_SPEC: u8 = 20;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;

/// What a record adds to its plain text.
const OVERHEAD_1_3: u32 = 17;
const OVERHEAD_1_2_GCM: u32 = 24;
const OVERHEAD_1_2_CHACHA: u32 = 16;
/// The plain text that ends a handshake. In TLS 1.3 it depends on the cipher's hash.
const FINISHED_1_2: u32 = 16;
const FINISHED_1_3: [u32; 2] = [36, 52];
/// With the cipher that adds most. A hello is longer.
const LONGEST_FINISHED_RECORD_1_2: u32 = 96;
const ALERT_TEXT: u32 = 2;
/// OpenSSL sends two.
const MAX_TICKETS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EncryptedMessage {
    pub sender: Sender,
    pub size: EncryptedSize,
    /// When its last byte was seen.
    pub time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EncryptedSize {
    Exact(u32),
    /// The capture lacks the headers that would tell.
    Unseen,
    /// No message has it. The protocol is another, or the cipher pads its records.
    Impossible(u32),
}

/// Takes both directions of one connection, in any segmentation and from any point on.
#[derive(Debug, Default)]
pub struct RecordSizer {
    /// By sender.
    directions: [TlsDirection; 2],
    cipher: Cipher,
    tickets: u8,
    has_alerts: bool,
    /// Those that have ended, for the caller to take.
    pub messages: Vec<EncryptedMessage>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Cipher {
    #[default]
    Unknown,
    /// So many bytes to each record.
    Adds(u32),
    Pads,
}

#[derive(Debug, Default)]
struct TlsDirection {
    position: Position,
    in_handshake: bool,
    /// The content type of its latest record.
    previous: u8,
    /// Of the first ticket, until the next record.
    ticket_length: Option<u32>,
    /// The plain text of the message under way.
    message: u64,
    /// Some of that message's headers are missing.
    is_damaged: bool,
    has_closed: bool,
    time: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Position {
    #[default]
    Between,
    Header {
        bytes: [u8; HEADER_BYTES],
        held: usize,
    },
    Body {
        left: u32,
        content: Content,
    },
    /// So many bytes have gone by from the start of a header that the snap length cut off.
    Hidden(u64),
    /// Where records start is unknown.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    /// A part of the handshake, a ticket or an alert.
    Other,
    PartOfMessage,
    EndOfMessage,
}

/// Whether a packet starts with a record of TLS, as no frame and hardly any bytecode does.
#[inline]
pub fn starts_a_record(packet: &[u8]) -> bool {
    let is_usual = matches!(
        packet,
        [APPLICATION_DATA, 3, 3, ..]
            | [HANDSHAKE, 3, 1 | 3, ..]
            | [ALERT, 3, 3, 0, ..]
            | [CHANGE_CIPHER_SPEC, 3, 3, 0, 1, ..]
    );
    is_usual && read_header(packet).is_some()
}

/// The content type and the length.
#[inline]
pub(super) fn read_header(bytes: &[u8]) -> Option<(u8, u32)> {
    let &[kind @ CHANGE_CIPHER_SPEC..=APPLICATION_DATA, 3, 1..=4, high, low, ..] = bytes else {
        return None;
    };
    Some((kind, u16::from_be_bytes([high, low]).into())).filter(|&(_, it)| it <= LONGEST_RECORD)
}

impl RecordSizer {
    /// Takes the next `captured` bytes from `sender`, and the `uncaptured` ones after them.
    pub fn packet(
        &mut self,
        sender: Sender,
        mut captured: &[u8],
        uncaptured: u64,
        time: Option<Timestamp>,
    ) {
        let header = read_header(captured);
        if header.is_some() {
            self.realign(sender);
        }
        self.directions[sender].time = time;
        // Nearly every packet starts a record.
        if let (Some((kind, length)), Position::Between) =
            (header, self.directions[sender].position)
        {
            self.start_record(sender, kind, length);
            captured = &captured[HEADER_BYTES..];
        }
        while !captured.is_empty() {
            let taken = match self.directions[sender].position {
                Position::Between => self.take_header(sender, [0; HEADER_BYTES], 0, captured),
                Position::Header { bytes, held } => self.take_header(sender, bytes, held, captured),
                _ => self.pass(sender, captured.len() as u64) as usize,
            };
            captured = &captured[taken..];
        }
        let mut unseen = uncaptured;
        while unseen > 0 {
            unseen -= self.pass(sender, unseen);
        }
    }

    /// Passes over bytes that a capture lacks. Unlike the end of a packet, they may hold any
    /// number of messages.
    pub fn gap(&mut self, sender: Sender, mut missing: u64, time: Option<Timestamp>) {
        self.directions[sender].time = time;
        if let Position::Body { .. } = self.directions[sender].position {
            missing -= self.pass(sender, missing);
        }
        if missing > 0 {
            self.lose_position(sender);
        }
    }

    /// The sender has closed its side.
    pub fn close(&mut self, sender: Sender) {
        self.directions[sender].has_closed = true;
        if self.directions[sender.peer()].has_closed {
            self.end();
        }
    }

    /// Ends the messages under way, since no more bytes will come.
    pub fn end(&mut self) {
        let alert_bytes = HEADER_BYTES as u64 + u64::from(ALERT_TEXT + self.overhead());
        for sender in Sender::BOTH {
            // Both ends close with an alert or neither does, so one that was not seen is hidden.
            let has_alert = self.directions[sender].has_closed && self.has_alerts;
            if let (true, Position::Hidden(hidden)) =
                (has_alert, &mut self.directions[sender].position)
            {
                *hidden = hidden.saturating_sub(alert_bytes);
            }
            self.end_turn(sender);
        }
    }

    /// Ends the sender's message, as when its peer begins one.
    fn end_turn(&mut self, sender: Sender) {
        self.realign(sender);
        let direction = &mut self.directions[sender];
        match direction.position {
            Position::Between => {}
            // A ticket does not wait for its turn.
            Position::Body { content: Content::Other, .. } => return,
            Position::Header { .. } if sender == Sender::Server && direction.message == 0 => return,
            _ => {
                direction.position = Position::Between;
                direction.is_damaged = true;
            }
        }
        self.end_message(sender);
    }

    /// Returns how many of the bytes it took.
    fn take_header(
        &mut self,
        sender: Sender,
        mut bytes: [u8; HEADER_BYTES],
        held: usize,
        more: &[u8],
    ) -> usize {
        let taken = more.len().min(HEADER_BYTES - held);
        bytes[held..][..taken].copy_from_slice(&more[..taken]);
        if held + taken < HEADER_BYTES {
            self.directions[sender].position = Position::Header { bytes, held: held + taken };
        } else if let Some((kind, length)) = read_header(&bytes) {
            self.start_record(sender, kind, length);
        } else {
            self.lose_position(sender);
        }
        taken
    }

    /// Goes past bytes whose values tell nothing, up to the end of a record. Returns how many.
    fn pass(&mut self, sender: Sender, count: u64) -> u64 {
        let direction = &mut self.directions[sender];
        let held = match direction.position {
            Position::Body { left, content } => {
                let passed = count.min(left.into());
                self.continue_record(sender, left - passed as u32, content);
                return passed;
            }
            Position::Hidden(before) => {
                direction.position = Position::Hidden(before.saturating_add(count));
                return count;
            }
            Position::Lost => return count,
            Position::Between => 0,
            Position::Header { held, .. } => held as u64,
        };
        let rest_of_header = HEADER_BYTES as u64 - held;
        match direction.ticket_length {
            // The second ticket is as long as the first, and a message may follow in its packet.
            Some(length) if count >= rest_of_header + u64::from(length) => {
                self.start_record(sender, APPLICATION_DATA, length);
                rest_of_header
            }
            _ => {
                direction.position = Position::Hidden(held.saturating_add(count));
                self.end_turn(sender.peer());
                count
            }
        }
    }

    fn lose_position(&mut self, sender: Sender) {
        let direction = &mut self.directions[sender];
        direction.position = Position::Lost;
        direction.is_damaged = true;
        let client = &mut self.directions[Sender::Client];
        let is_sending = client.message > 0 || matches!(client.position, Position::Hidden(_));
        if sender == Sender::Server && self.tickets < MAX_TICKETS && is_sending {
            // What is missing may be a ticket, after which the request goes on.
            client.is_damaged = true;
        } else {
            self.end_turn(sender.peer());
        }
    }

    /// The sender's next byte starts a record.
    #[inline]
    fn realign(&mut self, sender: Sender) {
        match self.directions[sender].position {
            Position::Hidden(hidden) => self.take_hidden(sender, hidden),
            Position::Lost => self.directions[sender].position = Position::Between,
            _ => {}
        }
    }

    /// They were whole records, and all but the last of them full.
    #[cold]
    fn take_hidden(&mut self, sender: Sender, mut hidden: u64) {
        let direction = &mut self.directions[sender];
        direction.position = Position::Between;
        let is_finished = hidden.checked_sub(HEADER_BYTES as u64).is_some_and(is_finished_1_3);
        if direction.in_handshake && !is_finished {
            return;
        }
        let full = HEADER_BYTES as u64 + u64::from(FULL_RECORD + self.overhead());
        while hidden > HEADER_BYTES as u64 && hidden <= u32::MAX.into() {
            let record = hidden.min(full);
            hidden -= record;
            let content =
                self.classify(sender, APPLICATION_DATA, record as u32 - HEADER_BYTES as u32);
            self.continue_record(sender, 0, content);
        }
        self.directions[sender].is_damaged |= hidden > 0;
    }

    fn start_record(&mut self, sender: Sender, kind: u8, length: u32) {
        if self.directions[sender.peer()].in_handshake {
            self.realign(sender.peer());
        }
        let content = self.classify(sender, kind, length);
        if content != Content::Other {
            self.end_turn(sender.peer());
        }
        self.continue_record(sender, length, content);
    }

    fn continue_record(&mut self, sender: Sender, left: u32, content: Content) {
        self.directions[sender].position =
            if left > 0 { Position::Body { left, content } } else { Position::Between };
        if left == 0 && content == Content::EndOfMessage {
            self.end_message(sender);
        }
    }

    /// Also adds the record's plain text to its message.
    fn classify(&mut self, sender: Sender, kind: u8, length: u32) -> Content {
        let is_data = self.follow_handshake(sender, kind, length);
        self.directions[sender].previous = kind;
        // In TLS 1.3, and where a header is hidden, only its length shows an alert.
        let is_alert = kind == ALERT || length == ALERT_TEXT + self.overhead();
        self.has_alerts |= is_alert;
        if !is_data || is_alert {
            return Content::Other;
        }
        if self.cipher == Cipher::Unknown {
            // Sizes are multiples of 4, which tells 1.3 from 1.2. AES-GCM is OpenSSL's first choice.
            let fits = |overhead: &u32| length % 4 == overhead % 4;
            let overhead = [OVERHEAD_1_3, OVERHEAD_1_2_GCM].into_iter().find(fits);
            self.cipher = overhead.map_or(Cipher::Unknown, Cipher::Adds);
        }
        let text = length.saturating_sub(self.overhead());
        let direction = &mut self.directions[sender];
        direction.ticket_length = None;
        if direction.message == 0 && !text.is_multiple_of(4) {
            if text < SMALLEST_MESSAGE as u32 {
                return Content::Other;
            }
            if sender == Sender::Server && self.tickets < MAX_TICKETS {
                self.tickets += 1;
                direction.ticket_length = (self.tickets == 1).then_some(length);
                return Content::Other;
            }
        }
        if sender == Sender::Server {
            self.tickets = MAX_TICKETS;
        }
        direction.message = direction.message.saturating_add(text.into());
        // A proxy may cut a message anywhere.
        let may_end = direction.message.is_multiple_of(4) || direction.is_damaged;
        if text < FULL_RECORD && may_end { Content::EndOfMessage } else { Content::PartOfMessage }
    }

    /// Returns whether the record is application data. TLS 1.3 gives that type to most of its
    /// handshake too, up to the client's Finished.
    fn follow_handshake(&mut self, sender: Sender, kind: u8, length: u32) -> bool {
        let TlsDirection { in_handshake, previous, .. } = self.directions[sender];
        match kind {
            ALERT => return false,
            APPLICATION_DATA if !in_handshake => return true,
            APPLICATION_DATA => {}
            _ => {
                let is_encrypted = kind == HANDSHAKE && previous == CHANGE_CIPHER_SPEC;
                if is_encrypted && length <= LONGEST_FINISHED_RECORD_1_2 {
                    self.cipher = match length.saturating_sub(FINISHED_1_2) {
                        overhead @ (OVERHEAD_1_2_GCM | OVERHEAD_1_2_CHACHA) => {
                            Cipher::Adds(overhead)
                        }
                        _ => Cipher::Pads,
                    };
                }
                self.set_in_handshake(true);
                return false;
            }
        }
        let is_1_3 = match self.cipher {
            // In TLS 1.2 the client's data comes first, and never right after it has changed ciphers.
            Cipher::Unknown => {
                sender == Sender::Server
                    || previous == CHANGE_CIPHER_SPEC
                    || !length.is_multiple_of(4)
            }
            cipher => cipher == Cipher::Adds(OVERHEAD_1_3),
        };
        if !is_1_3 {
            self.set_in_handshake(false);
            return true;
        }
        self.cipher = Cipher::Adds(OVERHEAD_1_3);
        let client = &mut self.directions[Sender::Client];
        match sender {
            Sender::Client if is_finished_1_3(length.into()) => self.set_in_handshake(false),
            Sender::Client => {}
            Sender::Server if client.previous == APPLICATION_DATA => {
                // The client's Finished was missed, so its request passed for more of the handshake.
                client.is_damaged = true;
                self.set_in_handshake(false);
                return true;
            }
            // For a capture that lacks the client's side.
            Sender::Server => {
                self.directions[sender].in_handshake = !is_finished_1_3(length.into())
            }
        }
        false
    }

    fn set_in_handshake(&mut self, in_handshake: bool) {
        self.directions.iter_mut().for_each(|direction| direction.in_handshake = in_handshake);
    }

    fn overhead(&self) -> u32 {
        match self.cipher {
            Cipher::Adds(overhead) => overhead,
            Cipher::Unknown | Cipher::Pads => OVERHEAD_1_3,
        }
    }

    fn end_message(&mut self, sender: Sender) {
        let direction = &mut self.directions[sender];
        let bytes = std::mem::take(&mut direction.message);
        let is_possible =
            |bytes: &u32| bytes.is_multiple_of(4) && *bytes >= SMALLEST_MESSAGE as u32;
        let size = match u32::try_from(bytes).ok().filter(is_possible) {
            _ if std::mem::take(&mut direction.is_damaged) => EncryptedSize::Unseen,
            _ if bytes == 0 => return,
            Some(bytes) if self.cipher != Cipher::Pads => EncryptedSize::Exact(bytes),
            _ => EncryptedSize::Impossible(bytes as u32),
        };
        self.messages.push(EncryptedMessage { sender, size, time: direction.time });
    }
}

fn is_finished_1_3(length: u64) -> bool {
    FINISHED_1_3.iter().any(|&text| u64::from(text + OVERHEAD_1_3) == length)
}
