//! What a worker reads of endpoints.

use std::sync::Arc;
use std::time::Duration;

use pgrx::pg_sys::TransactionId;

use super::reads::by_place;
use crate::pg::record::RecordReader;
use crate::pg::spi;
use crate::pg::value::Value;
use crate::policy::delivery::circuit::Circuit;
use crate::policy::delivery::throttle::Throttle;
use crate::policy::endpoint::stored_options::EndpointRow;
use crate::store::{columns, query};

/// What the options without a size of their own take to read.
const LEAST_WEIGHT: usize = 1 << 10;
/// The stored size of the others may be a compressed one.
const EXPANSION: usize = 16;
/// Columns that delivery does not go by.
const UNUSED: &[&str] = &["metadata", "description", "updated_at"];

/// The transactions that wrote an endpoint's row and its connection's. What is read of it changes only with them.
pub type Revision = (TransactionId, Option<TransactionId>);

pub struct ListedEndpoint {
    pub id: Arc<str>,
    pub revision: Revision,
    /// A guess at the bytes of its row as JSON.
    pub weight: usize,
    pub circuit: Circuit,
}

fn throttle(row: &mut spi::Row) -> Option<Throttle> {
    let (asked_at, held_until, gap) = (row.nullable(), row.nullable(), row.nullable::<i64>());
    Some(Throttle { asked_at: asked_at?, held_until: held_until?, gap: Duration::from_micros(gap? as u64) })
}

fn listed(row: &mut spi::Row) -> ListedEndpoint {
    let count = |row: &mut spi::Row| row.nullable::<i32>().unwrap_or(0) as u32;
    ListedEndpoint {
        id: row.take(),
        revision: (row.take(), row.nullable()),
        weight: LEAST_WEIGHT + EXPANSION * count(row) as usize,
        circuit: Circuit {
            consecutive_failures: count(row),
            failing_since: row.nullable(),
            open_until: row.nullable(),
            failed_probes: count(row),
            failed_at: row.nullable(),
            throttle: throttle(row),
        },
    }
}

fn read_lists<T>(
    tenants: &[Arc<str>],
    most_rows: Option<i64>,
    most_bytes: i32,
    read: impl FnMut(usize, &mut spi::Row) -> T,
) -> Vec<Vec<T>> {
    let arguments = [Value::array(tenants), Value::of(most_rows), Value::of(most_bytes)];
    by_place(query!("delivery/list_endpoints"), tenants.len(), &arguments, read)
}

/// Each tenant's endpoints, oldest first.
pub fn list(tenants: &[Arc<str>]) -> Vec<Vec<ListedEndpoint>> {
    read_lists(tenants, None, 0, |_, row| listed(row))
}

/// What `read` makes of the same and their rows. None for a tenant whose endpoints weigh more than that, or have a destination.
pub fn list_light<T>(
    tenants: &[Arc<str>],
    most_weight: usize,
    read: impl Fn(&Arc<str>, ListedEndpoint, EndpointRow) -> T,
) -> Vec<Option<Vec<T>>> {
    // A list that is cut short weighs too much.
    let (most_rows, most_bytes) = (most_weight / LEAST_WEIGHT + 1, (most_weight - LEAST_WEIGHT) / EXPANSION);
    let (mut weights, mut records) = (vec![0; tenants.len()], RecordReader::without(UNUSED));
    let lists = read_lists(tenants, Some(most_rows as i64), most_bytes as i32, |place, row| {
        let (listed, whole) = (listed(row), row.value());
        weights[place] += listed.weight;
        (weights[place] <= most_weight && !whole.is_null())
            .then(|| read(&tenants[place], listed, records.read(whole, None, EndpointRow::from_columns)))
    });
    lists.into_iter().map(|list| list.into_iter().collect()).collect()
}

/// Endpoints by tenant and id. None for one that is gone.
pub fn rows(wanted: &[(Arc<str>, Arc<str>)]) -> Vec<Option<(Revision, EndpointRow)>> {
    let arguments = columns!(wanted, |(tenant, id)| [tenant, id]);
    let mut records = RecordReader::without(UNUSED);
    let read = |_, row: &mut spi::Row| {
        let (revision, connection) = ((row.take(), row.nullable()), Some(("connection", row.value())));
        (revision, records.read(row.value(), connection, EndpointRow::from_columns))
    };
    let found = by_place(query!("delivery/read_endpoints"), wanted.len(), &arguments, read);
    found.into_iter().map(|mut rows| rows.pop()).collect()
}
