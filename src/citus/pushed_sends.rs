//! Has Citus treat a `SELECT` that sends on other nodes as the write that it is, or refuses it.
//!
//! Outside `BEGIN`, Citus would commit it shard by shard. It prepares no node that has only read, and only warns if that
//! node's commit fails. And it computes a select list on each shard before it knows which rows are wanted.

use std::cell::Cell;

use pgrx::pg_sys::{self, CTEMaterialize, CmdType, Oid, Query, RTEKind};

use super::cluster::{self, Cluster};
use super::first_steps::FirstStep;
use super::queries::{Found, all_in, entries, parse};
use super::query;
use super::sending_functions::{self, may_send};
use super::tasks::{self, Scan};
use crate::pg::catalog::{self, Installation};
use crate::pg::nodes::items;
use crate::pg::value::Value;
use crate::pg::{report, spi, transaction};
use crate::policy::error::Code;

thread_local! {
    /// When the latest statement began that runs a delegated function here.
    static DELEGATED_AT: Cell<i64> = const { Cell::new(0) };
}

/// What is known of a query that calls a function which might send.
pub(super) struct Sends {
    /// All that it may come to call.
    functions: Vec<Oid>,
    /// How many of its calls lead to `send`.
    calls: usize,
    reads_shards: bool,
    is_delegated: bool,
}

fn count_sends(found: &Found) -> usize {
    found.functions().filter(may_send).count()
}

fn refuse(what: &str) -> ! {
    report::raise(&Code::NotSupported.error(
        format!("Citus cannot send safely from a SELECT {what}"),
        "Put that query in a MATERIALIZED WITH query, and call send on its rows.",
    ))
}

/// If one shard has all the rows of a query's `WITH`, Citus would take the rest of the query there too. Returns whether all of
/// that rest then runs here.
///
/// # Safety
/// `query` must be about to be planned.
unsafe fn keep_here_if_it_reads_only_with_queries(query: *mut Query) -> bool {
    // SAFETY: the caller has promised it, and the condition refers to nothing outside it.
    unsafe {
        let is_computed_first = |cte: &*mut pg_sys::CommonTableExpr| {
            (**cte).ctematerialized == CTEMaterialize::CTEMaterializeAlways
                || (*(**cte).ctequery.cast::<Query>()).commandType != CmdType::CMD_SELECT
        };
        let reads_more =
            entries(query).any(|(it, _)| [RTEKind::RTE_RELATION, RTEKind::RTE_SUBQUERY].contains(&it.rtekind));
        let with_queries = items((*query).cteList);
        if reads_more || !with_queries.iter().any(is_computed_first) {
            return false;
        }
        let on_a_local_table = (*(*parse("SELECT WHERE EXISTS (SELECT 1 FROM pg_catalog.pg_am)")).jointree).quals;
        (*(*query).jointree).quals = pg_sys::make_and_qual((*(*query).jointree).quals, on_a_local_table);
        (*query).hasSubLinks = true;
        with_queries.iter().all(is_computed_first)
    }
}

/// Citus plans the `SELECT` within any other write apart, so that comes here too.
///
/// # Safety
/// `query` must be about to be planned.
unsafe fn only_reads_on_nodes(query: *mut Query) -> bool {
    // SAFETY: the caller has promised it.
    unsafe {
        let is_local_target = |(entry, place): (&mut pg_sys::RangeTblEntry, i32)| {
            place == (*query).resultRelation && !cluster::has_any_of(&[entry.relid])
        };
        match (*query).commandType {
            CmdType::CMD_INSERT => entries(query).any(is_local_target),
            command => command == CmdType::CMD_SELECT,
        }
    }
}

impl Sends {
    /// The cheapest tests come first, as every query is asked. Nothing is left to read afterwards, as Citus would take the end
    /// of that query for the end of a delegated call.
    ///
    /// # Safety
    /// `query` must be about to be planned, and `found` of it.
    pub(super) unsafe fn before_planning(query: *mut Query, found: &Found) -> Option<Self> {
        let functions: Vec<_> = found.functions().filter(sending_functions::is_candidate).collect();
        // SAFETY: this reads a flag. While it is set, Citus's own script may be changing its tables.
        if functions.is_empty() || unsafe { pg_sys::creating_extension } || catalog::extension_oid().is_none() {
            return None;
        }
        Cluster::current()?;
        let (calls, tables) = (count_sends(found), found.tables().collect::<Vec<_>>());
        let reads_shards = calls > 0 && !tables.is_empty() && cluster::has_any_of(&tables);
        // SAFETY: the caller has promised it.
        unsafe {
            let is_outside_with = reads_shards && calls > count_sends(&all_in((*query).cteList));
            let is_kept_here = is_outside_with && keep_here_if_it_reads_only_with_queries(query);
            if reads_shards
                && !is_kept_here
                && let Some(version) = tasks::unknown_version()
                && only_reads_on_nodes(query)
            {
                refuse(&format!("on distributed tables, as Hookline does not know the plans of version {version}"));
            }
        }
        let has_forced_delegation =
            || !cluster::read(query!("is_delegated"), &[Value::array(&functions)], |_| ()).is_empty();
        let is_delegated = calls > 0 && Cluster::distributed().is_some() && has_forced_delegation();
        Some(Self { functions: sending_functions::all_reached_from(&functions), calls, reads_shards, is_delegated })
    }

    /// # Safety
    /// `scan` must be of a plan that has just been made.
    unsafe fn refuse_extra_sends(&self, scan: &Scan) {
        // SAFETY: the caller has promised it.
        unsafe {
            let on_nodes = &*scan.query();
            let lists = [all_in(on_nodes.targetList), all_in(on_nodes.havingQual)];
            let in_aggregates = lists.iter().flat_map(|list| &list.aggregates).map(|it| count_sends(&all_in(*it)));
            let (in_aggregates, in_lists) =
                (in_aggregates.sum::<usize>(), lists.iter().map(count_sends).sum::<usize>());
            if scan.is_limited {
                refuse("with LIMIT or OFFSET, as each shard would send for its own first rows");
            } else if scan.is_grouped
                && (on_nodes.hasAggs || !on_nodes.groupClause.is_null())
                && in_lists > in_aggregates
            {
                refuse("whose groups span shards, as each shard would send for its own part");
            } else if in_aggregates > self.calls {
                refuse("with this aggregate, as each row would be sent several times");
            }
        }
    }

    /// # Safety
    /// `plan` must have just been made of that query.
    pub(super) unsafe fn after_planning(self, plan: *mut pg_sys::PlannedStmt) {
        // SAFETY: the caller has promised it.
        unsafe {
            sending_functions::depend_on(plan, &self.functions);
            if self.reads_shards {
                for scan in tasks::scans_in(plan).iter().filter(|scan| count_sends(&all_in(scan.query())) > 0) {
                    if scan.has_several_tasks() {
                        self.refuse_extra_sends(scan);
                    }
                    if !scan.can_be_writes() {
                        refuse("with a repartitioned join, or on shards that it replicates");
                    }
                    scan.mark_as_writes();
                }
                FirstStep::BeginOnNodes.add_to(plan);
            } else if self.is_delegated && !tasks::is_of_citus(plan) {
                FirstStep::NoteDelegation.add_to(plan);
            }
        }
    }
}

/// Citus would commit a lone task at once, whatever became of the rest of the statement.
pub(super) fn begin_on_nodes() {
    // SAFETY: this reads the state of the current transaction.
    if !unsafe { pg_sys::IsTransactionBlock() } && !cluster::is_pushed_down() {
        transaction::as_role(Installation::current().owner, || spi::execute(query!("begin_on_nodes"), &[]));
    }
}

fn statement_began_at() -> i64 {
    // SAFETY: this reads the state of the current transaction.
    unsafe { pg_sys::GetCurrentStatementStartTimestamp() }
}

pub(super) fn note_delegation() {
    DELEGATED_AT.set(statement_began_at());
}

/// Whether Citus keeps this statement from Hookline's shards: another node has sent it, or it calls a function with
/// `force_delegation` on that function's own node.
pub fn is_cut_off() -> bool {
    cluster::is_pushed_down() || DELEGATED_AT.get() == statement_began_at()
}
