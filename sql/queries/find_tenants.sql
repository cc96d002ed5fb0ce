-- The next $3 tenants after $1 that have rows in the outbox or, with $2, any work at all. One probe for each.
WITH RECURSIVE found (tenant_id) AS (
    SELECT $1 COLLATE "C"
    UNION ALL
    SELECT least((SELECT min(tenant_id) FROM hookline_internal.outbox WHERE tenant_id > f.tenant_id),
                 CASE WHEN $2 THEN least(
                     (SELECT min(tenant_id) FROM hookline_internal.queue WHERE tenant_id > f.tenant_id),
                     (SELECT min(tenant_id) FROM hookline_internal.scheduled WHERE tenant_id > f.tenant_id),
                     (SELECT min(tenant_id) FROM hookline_internal.chores WHERE tenant_id > f.tenant_id)) END)
    FROM found f WHERE f.tenant_id IS NOT NULL
)
SELECT tenant_id FROM found WHERE tenant_id > $1 LIMIT $3
