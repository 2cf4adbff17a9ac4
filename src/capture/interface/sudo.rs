//! Gives root up once the packet socket is open, in favour of the user who ran sudo.

use std::env;
use std::ffi::CString;

use nix::unistd::{Gid, Uid, User, geteuid, initgroups, setgid, setgroups, setuid};

use crate::capture::Caller;

/// `None` if this is not root, or nobody else ran sudo.
pub fn become_caller() -> anyhow::Result<Option<Caller>> {
    let id = |variable| env::var(variable).ok()?.parse::<u32>().ok();
    let Some(uid) = id("SUDO_UID").map(Uid::from_raw) else { return Ok(None) };
    if uid.is_root() || !geteuid().is_root() {
        return Ok(None);
    }
    let user = User::from_uid(uid)?;
    let gid = id("SUDO_GID").map(Gid::from_raw).or(user.as_ref().map(|user| user.gid));
    let gid = gid.ok_or_else(|| anyhow::anyhow!("SUDO_GID is not set"))?;
    match &user {
        Some(user) => initgroups(&CString::new(user.name.as_str())?, gid)?,
        None => setgroups(&[gid])?,
    }
    setgid(gid)?;
    setuid(uid)?;
    Ok(Some(match user {
        Some(User { name, dir, .. }) => Caller { name, home: dir },
        None => Caller { name: uid.to_string(), home: "/".into() },
    }))
}
