//! Marks the tasks of a Citus plan as writes, as Citus itself does for a distributed function. It has no API for this.

use std::ffi::{CStr, c_int, c_void};
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, List, NodeTag, Oid, Query};

use super::cluster::Cluster;
use crate::pg::caller;
use crate::pg::nodes::items;

/// The major versions of Citus whose structures begin like those below.
const KNOWN_VERSIONS: RangeInclusive<u32> = 12..=14;
const READ_TASK: c_int = 1;
const MODIFY_TASK: c_int = 6;

#[repr(C)]
struct CitusNode {
    node: pg_sys::ExtensibleNode,
    tag: c_int,
}

#[repr(C)]
struct ScanState {
    state: pg_sys::CustomScanState,
    has_begun: bool,
    begin: *const c_void,
    plan: *mut DistributedPlan,
}

#[repr(C)]
struct DistributedPlan {
    node: CitusNode,
    id: u64,
    level: c_int,
    expects_results: bool,
    job: *mut Job,
}

#[repr(C)]
struct Job {
    node: CitusNode,
    id: u64,
    query: *mut Query,
    tasks: *mut List,
}

#[repr(C)]
struct Task {
    node: CitusNode,
    kind: c_int,
    job_id: u64,
    id: u32,
    query: TaskQuery,
    query_count: c_int,
    table: Oid,
    shard_id: u64,
    placements: *mut List,
}

#[repr(C)]
struct TaskQuery {
    kind: c_int,
    data: *mut c_void,
}

/// The version of Citus, unless its plans are known.
pub(super) fn unknown_version() -> Option<String> {
    let injected = cfg!(feature = "fault-injection").then(|| caller::setting("fault.citus_version")).flatten();
    let version = injected.or_else(|| caller::setting("citus.version")).unwrap_or_default();
    let major = version.split('.').next().and_then(|major| major.parse().ok());
    (!major.is_some_and(|major| KNOWN_VERSIONS.contains(&major))).then_some(version)
}

/// Where a plan has the nodes run a query.
#[derive(Clone, Copy)]
pub(super) struct Scan {
    job: *mut Job,
    /// This node then keeps only some of the rows.
    pub is_limited: bool,
    /// This node then joins the shards' groups.
    pub is_grouped: bool,
}

/// # Safety
/// `plan` must be a part of a plan.
unsafe fn as_scan(plan: *mut pg_sys::Plan) -> Option<*mut pg_sys::CustomScan> {
    let scan = plan.cast::<pg_sys::CustomScan>();
    // SAFETY: the tag says that it is such a scan.
    let name =
        unsafe { ((*plan).type_ == NodeTag::T_CustomScan).then(|| CStr::from_ptr((*(*scan).methods).CustomName)) };
    (name == Some(c"Citus Adaptive")).then_some(scan)
}

/// # Safety
/// `scan` must be from `as_scan`. The result is null if Citus could not make the plan, or its version is unknown.
unsafe fn job_of(scan: *mut pg_sys::CustomScan) -> *mut Job {
    if unknown_version().is_some() {
        return null_mut();
    }
    // SAFETY: its first private item is the plan, in a known version.
    unsafe { (*items::<DistributedPlan>((*scan).custom_private)[0]).job }
}

/// # Safety
/// `plan` must be null or a part of a plan.
unsafe fn scans_under(plan: *mut pg_sys::Plan, above: Scan) -> Vec<Scan> {
    // SAFETY: the caller has promised it, and each cast follows the tag.
    unsafe {
        let Some(node) = plan.as_ref() else { return Vec::new() };
        if let Some(job) = as_scan(plan).map(|scan| job_of(scan)) {
            return if job.is_null() { Vec::new() } else { vec![Scan { job, ..above }] };
        }
        let above = match node.type_ {
            NodeTag::T_SubqueryScan => return scans_under((*plan.cast::<pg_sys::SubqueryScan>()).subplan, above),
            NodeTag::T_Limit => Scan { is_limited: true, ..above },
            NodeTag::T_Agg | NodeTag::T_Group => Scan { is_limited: false, is_grouped: true, ..above },
            _ => above,
        };
        [scans_under(node.lefttree, above), scans_under(node.righttree, above)].concat()
    }
}

/// # Safety
/// `plan` must outlive the result.
pub(super) unsafe fn scans_in(plan: *mut pg_sys::PlannedStmt) -> Vec<Scan> {
    // SAFETY: the caller has promised it.
    unsafe { scans_under((*plan).planTree, Scan { job: null_mut(), is_limited: false, is_grouped: false }) }
}

/// # Safety
/// `plan` must be a plan.
pub(super) unsafe fn is_of_citus(plan: *mut pg_sys::PlannedStmt) -> bool {
    // SAFETY: the caller has promised it.
    unsafe { as_scan((*plan).planTree).is_some() }
}

/// For a plan whose shard depends on a parameter, Citus makes the task as the plan starts, in a copy.
///
/// # Safety
/// `query` must have just been started.
pub(super) unsafe fn mark_late_task(query: *mut pg_sys::QueryDesc) {
    // SAFETY: the state of such a scan begins like that in a known version, as `job_of` has shown.
    unsafe {
        let state = (*query).planstate;
        if as_scan((*state).plan).and_then(|scan| job_of(scan).as_ref()).is_some_and(|job| job.tasks.is_null()) {
            let job = (*(*state.cast::<ScanState>()).plan).job;
            items::<Task>((*job).tasks).into_iter().for_each(|task| (*task).mark_as_write());
        }
    }
}

impl Scan {
    /// As the nodes will run it.
    pub(super) fn query(&self) -> *mut Query {
        // SAFETY: the job is not null, and its plan outlives this.
        unsafe { (*self.job).query }
    }

    fn tasks(&self) -> Vec<*mut Task> {
        // SAFETY: as above.
        unsafe { items((*self.job).tasks) }
    }

    pub(super) fn has_several_tasks(&self) -> bool {
        self.tasks().len() > 1
    }

    pub(super) fn can_be_writes(&self) -> bool {
        // SAFETY: the tasks are of a plan that outlives this.
        let is_fit =
            |task: &*mut Task| unsafe { (**task).kind != READ_TASK || (**task).has_shard() && !(**task).has_copies() };
        !self.has_several_tasks() || self.tasks().iter().all(is_fit)
    }

    pub(super) fn mark_as_writes(&self) {
        // SAFETY: the tasks are this plan's own, and nothing else refers to them meanwhile.
        self.tasks().into_iter().for_each(|task| unsafe { (*task).mark_as_write() });
    }
}

impl Task {
    fn has_shard(&self) -> bool {
        self.shard_id != 0
    }

    fn has_copies(&self) -> bool {
        // SAFETY: this is a list of pointers.
        unsafe { items::<c_void>(self.placements).len() > 1 }
    }

    fn mark_as_write(&mut self) {
        let runs_here = || !self.has_shard() || self.has_copies() && Cluster::current().is_some_and(|it| it.is_listed);
        if self.kind == READ_TASK && !runs_here() {
            // A write would run on every copy of a reference table.
            // SAFETY: the list is copied, as Citus may share it, and a plan that is kept gets a copy of that.
            self.placements = unsafe { pg_sys::list_truncate(pg_sys::list_copy(self.placements), 1) };
            self.kind = MODIFY_TASK;
        }
    }
}
