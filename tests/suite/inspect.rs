//! `--inspect`: the cost of each method, and the queries that were asked before.

mod advice;
mod captures;
mod limits;
mod live;
mod one_type;
pub mod recording;
#[path = "../../jitstat-core/src/wire/tests/requests.rs"]
mod requests;
