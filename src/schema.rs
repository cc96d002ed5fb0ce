//! Hands the hand-written schema to `cargo pgrx`, which would otherwise generate an empty install script.

use pgrx::extension_sql_file;

extension_sql_file!("../sql/schema/00_schemas_and_roles.sql", name = "schemas_and_roles");
extension_sql_file!("../sql/schema/01_error_codes.sql", name = "error_codes", requires = ["schemas_and_roles"]);
extension_sql_file!("../sql/schema/10_tables.sql", name = "tables", requires = ["error_codes"]);
extension_sql_file!("../sql/schema/11_payload_tables.sql", name = "payload_tables", requires = ["tables"]);
extension_sql_file!("../sql/schema/12_inbox_tables.sql", name = "inbox_tables", requires = ["payload_tables"]);
extension_sql_file!("../sql/schema/19_storage.sql", name = "storage", requires = ["inbox_tables"]);
extension_sql_file!("../sql/schema/20_library.sql", name = "library", requires = ["storage"]);
extension_sql_file!("../sql/schema/21_helpers.sql", name = "helpers", requires = ["library"]);
extension_sql_file!("../sql/schema/22_user_functions.sql", name = "user_functions", requires = ["helpers"]);
extension_sql_file!("../sql/schema/30_send.sql", name = "send", requires = ["user_functions"]);
extension_sql_file!("../sql/schema/31_endpoints.sql", name = "endpoints", requires = ["send"]);
extension_sql_file!("../sql/schema/32_endpoint_status.sql", name = "endpoint_status", requires = ["endpoints"]);
extension_sql_file!("../sql/schema/33_repair.sql", name = "repair", requires = ["endpoint_status"]);
extension_sql_file!("../sql/schema/34_erasure.sql", name = "erasure", requires = ["repair"]);
extension_sql_file!("../sql/schema/35_control.sql", name = "control", requires = ["erasure"]);
extension_sql_file!("../sql/schema/36_catalog.sql", name = "catalog", requires = ["control"]);
extension_sql_file!("../sql/schema/37_versions.sql", name = "versions", requires = ["catalog"]);
extension_sql_file!("../sql/schema/38_watches.sql", name = "watches", requires = ["versions"]);
extension_sql_file!("../sql/schema/40_views.sql", name = "views", requires = ["watches"]);
extension_sql_file!("../sql/schema/41_health.sql", name = "health", requires = ["views"]);
extension_sql_file!("../sql/schema/42_explain.sql", name = "explain", requires = ["health"]);
extension_sql_file!("../sql/schema/43_view_comments.sql", name = "view_comments", requires = ["explain"]);
extension_sql_file!("../sql/schema/44_stats.sql", name = "stats", requires = ["view_comments"]);
extension_sql_file!("../sql/schema/50_inbox_sources.sql", name = "inbox_sources", requires = ["stats"]);
extension_sql_file!("../sql/schema/51_inbox_work.sql", name = "inbox_work", requires = ["inbox_sources"]);
extension_sql_file!("../sql/schema/52_inbox_views.sql", name = "inbox_views", requires = ["inbox_work"]);
extension_sql_file!("../sql/schema/53_inbox_upkeep.sql", name = "inbox_upkeep", requires = ["inbox_views"]);
extension_sql_file!("../sql/schema/70_estimates.sql", name = "estimates", requires = ["inbox_upkeep"]);
extension_sql_file!("../sql/schema/71_metrics.sql", name = "metrics", requires = ["estimates"]);
extension_sql_file!("../sql/schema/72_pruning.sql", name = "pruning", requires = ["metrics"]);
extension_sql_file!("../sql/schema/90_privileges.sql", name = "privileges", requires = ["pruning"]);

#[cfg(test)]
mod tests {
    #[test]
    fn every_schema_file_is_listed_in_name_order() {
        let directory = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/sql/schema")).unwrap();
        let mut present: Vec<_> = directory.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        present.sort();
        let listed: Vec<_> =
            include_str!("schema.rs").split('"').filter_map(|text| text.strip_prefix("../sql/schema/")).collect();
        assert_eq!(listed[..listed.len() - 1], present);
    }
}
