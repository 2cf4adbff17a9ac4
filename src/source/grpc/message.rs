//! Checks one `jitstat.v1.Message`.

use std::num::NonZeroU64;

use super::fields::{Field, MALFORMED, next_field};
use crate::catalog::{MAX_NAME_BYTES, MAX_TYPE_ID};
use crate::observation::{Level, Observation, Sender};
use crate::printable::quoted;

/// Also returns the type's name, if it has one. A test holds these field numbers to the generated code.
#[inline(always)]
pub fn read_message(mut input: &[u8]) -> Result<(Observation, Option<&str>), String> {
    let mut message = Observation::new(Sender::Client, 0, 0);
    let (mut sender, mut id, mut name, mut size, mut level) = (0, None, None, None, 0);
    while !input.is_empty() {
        match next_field(&mut input).ok_or(MALFORMED)? {
            (1, Field::Number(value)) => sender = value,
            (2, Field::Number(value)) => (id, name) = (Some(value), None),
            (3, Field::Bytes(value)) => (id, name) = (Some(0), Some(value)),
            (4, Field::Bytes(payload)) => size = Some(payload.len() as u64),
            (5, Field::Number(value)) => size = Some(value),
            (6, Field::Number(value)) => message.client = NonZeroU64::new(value),
            (7, Field::Number(value)) => message.connection = NonZeroU64::new(value),
            (8, Field::Number(value)) => message.time_us = Some(value),
            (9, Field::Number(value)) => level = value,
            (10, Field::Number(value)) => message.status = Some(value as u32),
            (tag @ 1..=10, _) => return Err(format!("field {tag} has the wrong wire type")),
            _ => {}
        }
    }
    message.sender = match sender {
        1 => Sender::Client,
        2 => Sender::Server,
        other => {
            return Err(format!(
                "sender is {}, but must be SENDER_CLIENT or SENDER_SERVER",
                other as i64
            ));
        }
    };
    message.type_id = match id.ok_or("it has no type; set type_id or type_name")? {
        id if id <= MAX_TYPE_ID.into() => id as u32,
        id => return Err(format!("type_id is {id}, but can be at most {MAX_TYPE_ID}")),
    };
    let size = size.ok_or("it has no size; set payload or declared_size")?;
    message.bytes = u32::try_from(size)
        .map_err(|_| format!("declared_size is {size}, but can be at most {}", u32::MAX))?;
    message.level = match level {
        0 => None,
        1..=7 => Some(Level::ALL[level as usize - 1]),
        other => return Err(format!("level is {}, which is not a Level", other as i64)),
    };
    let name = name.map(|name| {
        str::from_utf8(name).or(Err("type_name is not UTF-8".to_owned())).and_then(valid_name)
    });
    Ok((message, name.transpose()?))
}

pub fn valid_name(name: &str) -> Result<&str, String> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name),
        _ => {
            Err(format!("the type name {} must be 1 to {MAX_NAME_BYTES} bytes long", quoted(name)))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use prost::Message as _;

    use super::*;
    use crate::source::grpc::proto;
    use crate::source::grpc::proto::message::{Size, Type};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn reads_what_the_generated_code_writes(
            (server, id, name, bytes, as_payload) in any::<(bool, u16, Option<u8>, u16, bool)>(),
            (client, connection, time_us, status) in any::<(u64, u64, Option<u64>, Option<u32>)>(),
            level in 0..8_i32,
        ) {
            let (sender, name) = (if server { Sender::Server } else { Sender::Client }, name.map(|n| format!("é{n}")));
            let payload = Size::Payload(vec![7; bytes.into()].into());
            let encoded = proto::Message {
                sender: proto::Sender::from(sender).into(),
                r#type: Some(name.clone().map_or(Type::TypeId(id.into()), Type::TypeName)),
                size: Some(if as_payload { payload } else { Size::DeclaredSize(bytes.into()) }),
                client, connection, time_us, level, status,
            }.encode_to_vec();

            let (read, read_name) = read_message(&encoded).unwrap();
            prop_assert_eq!(read_name, name.as_deref());
            prop_assert!(name.is_some() || read.type_id == u32::from(id));
            prop_assert_eq!((read.sender, read.bytes, read.time_us, read.status), (sender, bytes.into(), time_us, status));
            prop_assert_eq!((read.client, read.connection), (NonZeroU64::new(client), NonZeroU64::new(connection)));
            let declared = proto::Level::try_from(level).unwrap().as_str_name().replace('_', "");
            prop_assert_eq!(declared, format!("LEVEL{}", read.level.map_or("unspecified", Level::name)).to_uppercase());
        }
    }
}
