//! Checks the batches of one `Record` stream, and counts them.

use std::num::NonZeroU64;
use std::sync::Arc;

use jitstat_core::catalog::{
    Edition, MAX_NAME_BYTES, MAX_TYPE_ID, Name, Naming, Numbering, Role, check_name, unnamed_id,
};
use jitstat_core::fmt::quoted;
use jitstat_core::observation::{Level, Method, Observation, Sender, Source};
use jitstat_core::recorder::{Feed, Origin, Recorder};
use jitstat_core::time::Timestamp;
use jitstat_core::wire::digest;
use strum::VariantArray;

use super::proto::message::{Size, Type};
use super::proto::{self, RecordRequest, header};

/// The other end of one `Record` stream. Dropping it closes the connections that it reported.
pub struct Reporter {
    recorder: Arc<Recorder>,
    naming: Arc<Naming>,
    address: Option<String>,
    /// Opened by the first batch.
    feed: Option<Feed>,
}

impl Reporter {
    pub fn new(recorder: Arc<Recorder>, naming: Arc<Naming>, address: Option<String>) -> Self {
        Self { recorder, naming, address, feed: None }
    }

    /// Counts the whole batch, or none of it and says what is wrong.
    pub fn record(&mut self, batch: &RecordRequest, now: Timestamp) -> Result<(), String> {
        for (message, number) in batch.messages.iter().zip(1..) {
            check(message).map_err(|problem| format!("message {number}: {problem}"))?;
        }
        let feed = self.feed(batch.header.as_ref())?;

        // Only now that the batch is good may its names become types. The namer may hold the
        // recorder's lock, so it moves into the closure, and is gone before the batch is counted.
        let mut type_named = feed.type_namer();
        let observe = move |message| observation(message, &mut type_named);
        let observations: Vec<_> = batch.messages.iter().map(observe).collect();
        feed.record_received(&observations, now);
        Ok(())
    }

    /// Leaves its compilations in flight, where dropping it would count them as lost.
    pub(super) fn leave_open(self) {
        if let Some(feed) = self.feed {
            feed.leave_open();
        }
    }

    fn feed(&mut self, header: Option<&proto::Header>) -> Result<&mut Feed, String> {
        match &mut self.feed {
            Some(_) if header.is_some() => {
                Err("only a stream's first request may have a header; open another stream".into())
            }
            Some(feed) => Ok(feed),
            unopened => {
                let numbering = numbering(header.unwrap_or(&Default::default()), &self.naming)
                    .map_err(|problem| format!("header: {problem}"))?;
                let origin =
                    Origin { source: Source::Grpc, numbering, address: self.address.clone() };
                Ok(unopened.insert(self.recorder.feed(origin)))
            }
        }
    }
}

fn check(message: &proto::Message) -> Result<(), String> {
    if message.sender() == proto::Sender::Unspecified {
        let sender = message.sender;
        return Err(format!("sender is {sender}, but must be SENDER_CLIENT or SENDER_SERVER"));
    }
    match &message.r#type {
        None => return Err("it has no type; set type_id or type_name".into()),
        Some(Type::TypeId(..=MAX_TYPE_ID)) => {}
        Some(Type::TypeId(id)) => {
            return Err(format!("type_id is {id}, but can be at most {MAX_TYPE_ID}"));
        }
        Some(Type::TypeName(name)) => check_type_name(name)?,
    }
    match size(message) {
        None => Err("it has no size; set payload or declared_size".into()),
        Some(size) if size > u32::MAX.into() => {
            Err(format!("declared_size is {size}, but can be at most {}", u32::MAX))
        }
        Some(_) => Ok(()),
    }
}

fn size(message: &proto::Message) -> Option<u64> {
    message.size.as_ref().map(|size| match size {
        Size::Payload(payload) => payload.len() as u64,
        Size::DeclaredSize(size) => *size,
    })
}

/// For a message that has passed [`check`].
fn observation(message: &proto::Message, mut type_named: impl FnMut(&str) -> u32) -> Observation {
    Observation {
        sender: match message.sender() {
            proto::Sender::Server => Sender::Server,
            _ => Sender::Client,
        },
        type_id: match &message.r#type {
            Some(Type::TypeName(name)) => type_named(name),
            Some(Type::TypeId(id)) => *id,
            None => 0,
        },
        bytes: size(message).unwrap_or_default() as u32,
        client: NonZeroU64::new(message.client),
        connection: NonZeroU64::new(message.connection),
        time: message.time_us.map(Timestamp),
        level: match message.level {
            0 => None,
            level @ 1..=7 => Some(Level::VARIANTS[level as usize - 1]),
            _ => Some(Level::Unknown),
        },
        request: None,
        is_null: false,
        unloads: false,
        status: message.status,
        method: (!message.method.is_empty()).then(|| Method::named(&message.method).into()),
        digest: message.key.as_deref().map(digest),
        arguments: None,
    }
}

fn numbering(header: &proto::Header, naming: &Naming) -> Result<Arc<Numbering>, String> {
    let numbering = match &header.numbering {
        Some(header::Numbering::Openj9(openj9)) => naming.declared(&edition(openj9)?),
        Some(header::Numbering::TypeNames(list)) => own_numbering(&list.names)?,
        None if header.roles.is_empty() => naming.declared(&Edition::default()),
        None => own_numbering(&[])?,
    };
    if header.roles.is_empty() {
        return Ok(numbering);
    }
    let roles = header.roles.iter().map(|(name, &number)| role(name, number));
    Ok(Arc::new(numbering.with_roles(roles.collect::<Result<Vec<_>, _>>()?)))
}

fn edition(openj9: &proto::OpenJ9) -> Result<Edition, String> {
    let mut edition = Edition::default();
    let java = if openj9.java == 0 { String::new() } else { openj9.java.to_string() };
    for (key, value) in
        [("protocol", &openj9.protocol), ("release", &openj9.release), ("java", &java)]
    {
        if !value.is_empty() {
            edition.set(key, value).map_err(|problem| problem.to_string())?;
        }
    }
    Ok(edition)
}

fn own_numbering(names: &[String]) -> Result<Arc<Numbering>, String> {
    if names.len() > MAX_TYPE_ID as usize + 1 {
        return Err(format!("{} names are more than type_id can number", names.len()));
    }
    let name = |name: &String| match name.as_str() {
        "" => Ok(None),
        name => check_declared_name(name).map(|()| Some(Name::from(name))),
    };
    let names = names.iter().map(name).collect::<Result<_, _>>()?;
    Ok(Arc::new(Numbering::of(Edition::default(), names)))
}

fn role(name: &str, number: i32) -> Result<(Name, Role), String> {
    check_declared_name(name)?;
    let Some((_, role)) = proto::ROLES.into_iter().find(|&(role, _)| role as i32 == number) else {
        return Err(format!("the role of {} is {number}, which is not a Role", quoted(name)));
    };
    Ok((name.into(), role))
}

fn check_type_name(name: &str) -> Result<(), String> {
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
        return Err(format!(
            "the type name {} must be 1 to {MAX_NAME_BYTES} bytes long",
            quoted(name)
        ));
    }
    check_name(name)
}

fn check_declared_name(name: &str) -> Result<(), String> {
    match unnamed_id(name) {
        Some(id) => Err(format!("the name {name} is kept for the type id {id}; choose another")),
        None => check_type_name(name),
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::*;

    fn read(message: proto::Message) -> Observation {
        observation(&message, |_| 0)
    }

    #[test]
    fn each_level_of_the_api_keeps_its_name() {
        for level in 0..8 {
            let read = read(proto::Message { level, ..Default::default() }).level;
            let declared = proto::Level::try_from(level).unwrap().as_str_name().replace('_', "");
            let read = format!("LEVEL{}", read.map_or("unspecified", Level::name));
            assert_eq!(read.to_uppercase(), declared);
        }
    }

    #[test]
    fn a_method_is_kept_and_only_equal_keys_have_equal_digests() {
        let keyed = |key: Option<&'static str>| {
            let (method, key) = ("A.b()V".into(), key.map(Bytes::from));
            read(proto::Message { method, key, ..Default::default() })
        };
        assert_eq!(keyed(None).method.as_deref(), Some(&Method::named("A.b()V")));
        assert_eq!(read(proto::Message::default()).method, None);
        let [none, empty, a, again, b] =
            [None, Some(""), Some("a"), Some("a"), Some("b")].map(|key| keyed(key).digest);
        assert!(none.is_none() && empty.is_some() && a == again && a != b && a != empty);
    }
}
