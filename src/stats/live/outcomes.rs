//! Counts requests and endings by what one message says.

use super::ledger::{Ledger, ending_index};
use crate::catalog::{FailureReason, Numbering, Outcome, Role};
use crate::observation::{Level, Observation, Sender};
use crate::tracepoints::tracepoint;

/// Counts a request or an ending by itself, without the rest of its compilation.
pub fn count_unfollowed(
    message: &Observation,
    role: Role,
    numbering: &Numbering,
    ledger: &mut Ledger,
) {
    if role == Role::Request && message.sender == Sender::Client {
        *ledger
            .compilations
            .requested
            .entry(message.level.unwrap_or(Level::Unknown))
            .or_default() += 1;
    } else if let Some(outcome) = role.outcome(message.sender) {
        ledger.ending(ending_index(outcome, Level::Unknown)).count += 1;
        count_failure(message, role, false, numbering, ledger);
    }
}

pub fn count_failure(
    message: &Observation,
    role: Role,
    first_reply: bool,
    numbering: &Numbering,
    ledger: &mut Ledger,
) {
    let reason = match (role, message.status) {
        (Role::AotCacheFailure, _) => FailureReason::AotCache,
        (Role::Final(Outcome::Failure), Some(status)) => {
            numbering.failure_reason(status, first_reply)
        }
        (Role::Final(Outcome::Failure), None) => FailureReason::Unknown,
        _ => return,
    };
    *ledger.compilations.failures.entry(reason).or_default() += 1;
    match (reason, message.status.map(u8::try_from)) {
        (FailureReason::OtherStatus, Some(Ok(status))) => {
            *ledger.compilations.other_statuses.entry(status).or_default() += 1;
        }
        (FailureReason::VersionMismatch, _) => {
            let edition = numbering.edition().describe();
            tracepoint!(version_refused(format_args!("a client ({edition})")));
        }
        _ => {}
    }
}
