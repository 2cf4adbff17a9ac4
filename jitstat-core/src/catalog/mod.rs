//! Message names and roles, by OpenJ9 release.

mod edition;
mod name;
mod naming;
mod numbering;
mod protocol;
mod releases;
mod role;
pub mod status;
mod type_list;

pub use edition::Edition;
pub use name::{
    MAX_NAME_BYTES, MAX_TYPE_ID, Name, OVERFLOW_TYPE, check_name, family, unnamed, unnamed_id,
};
pub use naming::Naming;
pub use numbering::Numbering;
pub use protocol::Protocol;
pub use releases::{Release, UnknownRelease};
pub use role::{FailureReason, Outcome, Role};
pub use type_list::{TypeList, TypeListError};
