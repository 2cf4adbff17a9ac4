//! What a short snap length hides of TLS 1.3, in orders that the recordings do not have.

use super::*;

const ALERT: u32 = 2;
const TICKET: u32 = 233;

/// One packet with a record for each of `texts`, of which only the first header is captured.
fn send(sizer: &mut RecordSizer, sender: Sender, texts: &[u32]) {
    let [_, _, high, low] = (texts[0] + 17).to_be_bytes();
    let whole: u32 = texts.iter().map(|text| 5 + text + 17).sum();
    sizer.packet(sender, &[23, 3, 3, high, low], u64::from(whole - 5), None);
}

fn sizes(mut sizer: RecordSizer) -> Vec<EncryptedSize> {
    Sender::BOTH.into_iter().for_each(|sender| sizer.close(sender));
    sizer.messages.iter().map(|message| message.size).collect()
}

#[test]
fn a_hidden_alert_is_no_part_of_the_last_message() {
    for has_alerts in [true, false] {
        let (mut sizer, alert) =
            (RecordSizer::default(), Vec::from_iter(has_alerts.then_some(ALERT)));
        send(&mut sizer, Sender::Client, &[64]);
        send(&mut sizer, Sender::Server, &[&[16_384, 16_384, 400][..], &alert].concat());
        if has_alerts {
            send(&mut sizer, Sender::Client, &alert);
        }
        assert_eq!(sizes(sizer), [64, 33_168].map(EncryptedSize::Exact));
    }
}

#[test]
fn tickets_may_come_within_a_request_or_share_a_packet_with_its_reply() {
    let mut within = RecordSizer::default();
    send(&mut within, Sender::Client, &[16_384]);
    send(&mut within, Sender::Server, &[TICKET, TICKET]);
    send(&mut within, Sender::Client, &[40]);
    send(&mut within, Sender::Server, &[32]);
    let mut shared = RecordSizer::default();
    send(&mut shared, Sender::Client, &[16_384, 40]);
    send(&mut shared, Sender::Server, &[TICKET, TICKET, 32]);
    for sizer in [within, shared] {
        assert_eq!(sizes(sizer), [16_424, 32].map(EncryptedSize::Exact));
    }
}
