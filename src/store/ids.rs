//! Ids: a prefix and a ULID.

use std::cell::Cell;

use ulid::Ulid;

use crate::pg::scope;
use crate::pg::transaction::now;
use crate::policy::time::Time;

const SHARD_BITS: u128 = 0x7f;

thread_local! {
    static LAST: Cell<u128> = const { Cell::new(0) };
}

pub fn new_ulid() -> u128 {
    new_ulid_at(now())
}

/// Rises within a process, also within a millisecond.
pub fn new_ulid_at(now: Time) -> u128 {
    new_ulid_in(scope::shard().map(|shard| shard.number), now)
}

/// Its last bits name the shard, so that a search for it can begin there.
pub fn new_ulid_in(shard: Option<u8>, now: Time) -> u128 {
    let fresh = Ulid::from_parts((now.0 / 1000) as u64, rand::random()).0;
    let next = after(LAST.get(), fresh, (fresh as u32).into());
    LAST.set(shard.map_or(next, |shard| (next | SHARD_BITS) + 1 + u128::from(shard)));
    LAST.get()
}

pub fn likely_shard(id: &str) -> Option<u8> {
    ulid_of(id).map(|ulid| (ulid & SHARD_BITS) as u8)
}

/// `fresh`, unless the clock has not yet passed `earlier`.
fn after(earlier: u128, fresh: u128, step: u64) -> u128 {
    if fresh > earlier { fresh } else { earlier + 1 + u128::from(step) }
}

/// The step is long, as many may follow ids that are close together, and only chance keeps those apart.
pub fn new_ulid_after(earlier: u128) -> u128 {
    after(earlier, new_ulid(), rand::random())
}

pub fn format_id(prefix: &str, ulid: u128) -> String {
    [prefix, "_", Ulid(ulid).array_to_str(&mut [0; ulid::ULID_LEN])].concat()
}

pub fn new_id(prefix: &str) -> String {
    format_id(prefix, new_ulid())
}

/// No id that was made by then sorts after this.
pub fn above_all_until(prefix: &str, time: Time) -> String {
    format_id(prefix, Ulid::from_parts((time.0 / 1000 + 1).max(0) as u64, 0).0)
}

pub fn ulid_of(id: &str) -> Option<u128> {
    Ulid::from_string(id.split_once('_')?.1).ok().map(|ulid| ulid.0)
}

/// When it was made, to the millisecond.
pub fn time_of(id: &str) -> Option<Time> {
    ulid_of(id).map(|ulid| Time(Ulid(ulid).timestamp_ms() as i64 * 1000))
}
