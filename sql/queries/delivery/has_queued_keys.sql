-- Whether the tenant $1 has a row in the queue with an ordering key.
SELECT FROM hookline_internal.queue WHERE tenant_id = $1 AND ordering_key IS NOT NULL ORDER BY endpoint_id, ordering_key LIMIT 1
