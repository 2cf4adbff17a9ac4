//! Turns a stream's header into a numbering.

use std::collections::HashMap;
use std::sync::Arc;

use jitstat_core::catalog::{
    Edition, MAX_NAME_BYTES, MAX_TYPE_ID, Name, Naming, Numbering, Role, check_name, unnamed_id,
};
use jitstat_core::fmt::{self, quoted};
use parking_lot::Mutex;
use prost::Message as _;
use tonic::Status;

use super::proto::{self, header};

/// What a numbering takes for each name, beside its text.
const NAME_OVERHEAD: usize = 96;

/// With the bytes that it is taken to need.
type SizedNumbering = (Arc<Numbering>, usize);

/// The numberings of the open streams. Streams with equal headers share one.
pub struct HeaderCache {
    naming: Arc<Naming>,
    max_bytes: usize,
    /// By encoded header, each with its size in memory.
    numberings: Mutex<HashMap<Vec<u8>, SizedNumbering>>,
}

impl HeaderCache {
    pub fn new(naming: Arc<Naming>, max_bytes: usize) -> Self {
        Self { naming, max_bytes, numberings: Mutex::default() }
    }

    pub(super) fn numbering(&self, header: proto::Header) -> Result<Arc<Numbering>, Status> {
        let encoded = header.encode_to_vec();
        let mut numberings = self.numberings.lock();
        if let Some((numbering, _)) = numberings.get(&encoded) {
            return Ok(numbering.clone());
        }
        let roles = header.roles.len();
        let numbering = numbering(header, &self.naming)
            .map_err(|problem| Status::invalid_argument(format!("header: {problem}")))?;

        numberings.retain(|_, (numbering, _)| Arc::strong_count(numbering) > 1);
        let bytes = 2 * encoded.len() + NAME_OVERHEAD * (numbering.last_id() as usize + roles);
        let in_use: usize = numberings.values().map(|(_, bytes)| bytes).sum();
        if in_use > 0 && in_use + bytes > self.max_bytes {
            return Err(Status::resource_exhausted(format!(
                "the headers of the open streams would take more than {}; let streams send the same header, or raise --max-receive-memory",
                fmt::bytes(self.max_bytes as u64)
            )));
        }
        numberings.insert(encoded, (numbering.clone(), bytes));
        Ok(numbering)
    }
}

pub(super) fn check_type_name(name: &str) -> Result<(), String> {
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

fn numbering(header: proto::Header, naming: &Naming) -> Result<Arc<Numbering>, String> {
    let numbering = match header.numbering {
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

fn edition(proto::OpenJ9 { protocol, release, java }: proto::OpenJ9) -> Result<Edition, String> {
    let mut edition = Edition::default();
    let java = if java == 0 { String::new() } else { java.to_string() };
    for (key, value) in [("protocol", protocol), ("release", release), ("java", java)] {
        if !value.is_empty() {
            edition.set(key, &value).map_err(|problem| problem.to_string())?;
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
