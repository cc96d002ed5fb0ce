//! One batch of a broadcast.

use crate::pg::shmem::wake;
use crate::policy::error::Result;
use crate::store::jobs::broadcast::{self, Broadcast};
use crate::store::jobs::{BATCH_BYTES, Job, Progress};
use crate::store::messages::{self, Checked, Event};

const BATCH_TENANTS: usize = 2000;

pub fn run_batch(job: &Job) -> Result<()> {
    let (broadcast, version) = Broadcast::of(job);
    let event = Event { checked: Some(Checked { version }), ..broadcast.event(&job.id) };
    let body = messages::check(&event)?;
    let most = (BATCH_BYTES / body.len()).clamp(1, BATCH_TENANTS);
    let tenants = broadcast::next_tenants(job, &body, most as i32);
    let Some((last, _)) = tenants.last() else { return Ok(()) };
    let mut progress = Progress { examined: tenants.len() as i64, ..Progress::default() };
    let wanted = tenants.iter().filter(|(_, is_wanted)| *is_wanted);
    for stored in messages::store_all(&wanted.map(|(tenant_id, _)| Event { tenant_id, ..event }).collect::<Vec<_>>()) {
        *if stored?.is_duplicate { &mut progress.skipped } else { &mut progress.queued } += 1;
    }
    wake::leave_tenants_to_sweep();
    let mut place = job.place();
    place["tenant"] = last.as_str().into();
    job.note_progress(&place, &progress);
    Ok(())
}
