//! The names of message types.

use std::sync::Arc;

/// The name of a message type. It comes from users, so it is untrusted text.
pub type Name = Arc<str>;

/// The row that counts the types past the limit.
pub const OVERFLOW_TYPE: &str = "(overflow)";

pub const MAX_NAME_BYTES: usize = 256;

/// The largest id that a frame can carry.
pub const MAX_TYPE_ID: u32 = u16::MAX as u32;

/// What stands for the name of an id that has none.
pub fn unnamed(id: u32) -> Name {
    format!("#{id:04}").into()
}

/// The id in a name made by [`unnamed`].
pub fn unnamed_id(name: &str) -> Option<u32> {
    let id = name.strip_prefix('#')?.parse::<u16>().ok()?.into();
    (*unnamed(id) == *name).then_some(id)
}

/// Refuses a name that would pass for a row of our own.
pub fn check_name(name: &str) -> Result<(), String> {
    if name == OVERFLOW_TYPE {
        return Err(format!(
            "the name {name} is kept for the types past --max-types; choose another"
        ));
    }
    Ok(())
}

/// The family of a type: `VM` for `VM_getVMInfo`.
pub fn family(name: &str) -> Option<&str> {
    let (prefix, _) = name.split_once('_')?;
    // `get_params_to_construct_TR_j9method` has underscores but no family.
    (!prefix.is_empty() && prefix != "get").then_some(prefix)
}
