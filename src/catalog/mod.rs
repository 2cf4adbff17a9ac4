//! Message names and roles, by OpenJ9 release.

mod edition;
mod naming;
mod numbering;
mod releases;
mod role;
mod type_list;

use std::sync::Arc;

pub use edition::{Edition, Protocol};
pub use naming::Naming;
pub use numbering::Numbering;
pub use releases::{Release, UnknownRelease};
pub use role::{FailureReason, Outcome, Role};
pub use type_list::{TypeList, TypeListError};

/// The name of a message type. It comes from users, so it is untrusted text.
pub type Name = Arc<str>;

pub const MAX_NAME_BYTES: usize = 256;

/// The largest id that a frame can carry.
pub const MAX_TYPE_ID: u32 = u16::MAX as u32;

/// What stands for the name of an id that has none.
pub fn unnamed(id: u32) -> Name {
    format!("#{id:04}").into()
}

/// The id in a name made by [`unnamed`].
pub fn unnamed_id(name: &str) -> Option<u32> {
    let digits = name.strip_prefix('#')?;
    digits.parse::<u16>().ok().map(u32::from)
}

/// The family of a type: `VM` for `VM_getVMInfo`.
pub fn family(name: &str) -> Option<&str> {
    let (prefix, _) = name.split_once('_')?;
    // `get_params_to_construct_TR_j9method` has underscores but no family.
    (!prefix.is_empty() && prefix != "get").then_some(prefix)
}
