CREATE VIEW hookline.endpoints AS
SELECT e.id, e.tenant_id, e.url, e.description, e.status, e.disabled_reason, e.event_types,
       CASE WHEN h.open_until IS NULL THEN 'closed' WHEN h.open_until > statement_timestamp() THEN 'open' ELSE 'half_open' END
           AS circuit_state,
       h.open_until AS circuit_open_until, coalesce(h.consecutive_failures, 0) AS consecutive_failures, h.failing_since,
       e.verified_at, e.filter, e.signing, e.auth_type, e.header_names, e.tls IS NOT NULL AS has_tls, e.timeout,
       e.retry_policy, e.rate_limit, e.max_in_flight, e.legacy_signature, e.metadata, e.disabled_at, e.created_at, e.updated_at,
       e.version, e.payload_mode, e.transform, e.batch, e.destination
FROM hookline_internal.endpoints e
LEFT JOIN hookline_internal.endpoint_health h ON h.tenant_id = e.tenant_id AND h.endpoint_id = e.id AND h.epoch = e.health_epoch;

CREATE FUNCTION hookline_internal.data_of(body text, enveloped boolean) RETURNS jsonb
LANGUAGE plpgsql IMMUTABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN CASE WHEN enveloped THEN body::jsonb -> 'data' ELSE body::jsonb END;
EXCEPTION WHEN data_exception OR feature_not_supported THEN
    -- Valid JSON that jsonb refuses, such as \u0000 or a character outside the database's encoding.
    RETURN NULL;
END
$$;

CREATE VIEW hookline.messages AS
SELECT id, tenant_id, event_type, subject, ordering_key, idempotency_key, body,
       hookline_internal.data_of(body, enveloped) AS data, created_at, deliver_at, erased_at, cancelled_at, traceparent,
       (SELECT v.name FROM hookline_internal.versions v WHERE v.rank = m.version) AS version
FROM hookline_internal.messages m;

-- The filter stands outside the union: only then can the planner merge the two tables in id order.
CREATE VIEW hookline_internal.deliveries AS
SELECT * FROM (
    SELECT id, message_id, endpoint_id, tenant_id, event_type, 'pending'::text AS status, attempts,
           due_at AS next_attempt_at, last_error, NULL::timestamptz AS completed_at, replay_of, created_at
    FROM hookline_internal.queue
    UNION ALL
    SELECT delivery_id, message_id, endpoint_id, tenant_id, event_type, status, attempts,
           NULL::timestamptz, error, ended_at, replay_of, created_at
    FROM hookline_internal.history
) open_and_ended
WHERE status IS NOT NULL;

CREATE VIEW hookline.deliveries AS
SELECT id, message_id, endpoint_id, tenant_id, event_type,
       CASE WHEN status = 'pending' AND id || ':' || attempts::text IN (SELECT unnest(hookline_internal.in_flight()))
            THEN 'delivering' ELSE status END AS status,
       attempts, next_attempt_at, last_error, completed_at, replay_of, created_at
FROM hookline_internal.deliveries;

CREATE VIEW hookline.attempts AS
SELECT id, delivery_id, message_id, endpoint_id, tenant_id, number, started_at, ended_at - started_at AS duration, url,
       status_code, error_kind, error, remote_addr, response_headers::jsonb AS response_headers,
       hookline_internal.readable(response_body) AS response_body, worker, response_body AS response_bytes, batch_id
FROM hookline_internal.history
WHERE number IS NOT NULL;

CREATE VIEW hookline.dead_letters AS
SELECT h.delivery_id AS id, h.message_id, h.endpoint_id, h.tenant_id, h.event_type, h.status, h.attempts,
       h.error AS last_error, h.ended_at AS completed_at, h.replay_of, h.created_at
FROM hookline_internal.history h
WHERE h.status = 'dead'
  AND NOT EXISTS (SELECT FROM hookline_internal.queue r WHERE r.replay_of = h.delivery_id)
  AND NOT EXISTS (SELECT FROM hookline_internal.history r WHERE r.replay_of = h.delivery_id);

CREATE VIEW hookline.settings AS
SELECT * FROM json_to_recordset(hookline_internal.effective_settings())
    AS setting (name text, value text, default_value text, description text);

-- Open deliveries, each with what keeps it from being sent, if anything does.
CREATE VIEW hookline_internal.holds AS
SELECT q.id, q.tenant_id, q.ctid AS place, coalesce(q.due_at, q.created_at) AS due_at,
       q.id || ':' || q.attempts::text IN (SELECT unnest(hookline_internal.in_flight())) AS delivering,
       CASE WHEN e.status <> 'enabled' THEN e.status
            WHEN e.verified_at IS NULL AND NOT q.is_test
                 AND (SELECT value::boolean FROM hookline.settings WHERE name = 'require_verified_endpoints') THEN 'unverified'
            WHEN q.due_at IS NULL THEN 'ordered'
            WHEN e.circuit_state <> 'closed' THEN 'circuit_open'
       END AS hold,
       e.rate_limit IS NOT NULL AS rate_limited
FROM hookline_internal.queue q
LEFT JOIN hookline.endpoints e ON e.id = q.endpoint_id AND e.tenant_id = q.tenant_id;

CREATE VIEW hookline.queue AS
SELECT fan_out.due AS undispatched, deliveries.due, fan_out.later + deliveries.later AS scheduled, deliveries.delivering,
       (SELECT count(*) FROM hookline.dead_letters) AS dead, least(fan_out.oldest, deliveries.oldest) AS oldest_due_at,
       deliveries.held, least(fan_out.oldest, deliveries.oldest_ready) AS oldest_ready_at
FROM (SELECT count(*) FILTER (WHERE is_due) AS due, count(*) FILTER (WHERE NOT is_due) AS later,
             min(due_at) FILTER (WHERE is_due) AS oldest
      FROM (SELECT due_at, NOT to_park OR due_at <= statement_timestamp() AS is_due FROM hookline_internal.outbox
            UNION ALL
            SELECT due_at, due_at <= statement_timestamp() FROM hookline_internal.scheduled) waiting) fan_out,
     (SELECT count(*) FILTER (WHERE is_due) AS due, count(*) FILTER (WHERE NOT is_due AND NOT delivering) AS later,
             count(*) FILTER (WHERE delivering) AS delivering, count(*) FILTER (WHERE is_due AND hold IS NOT NULL) AS held,
             min(due_at) FILTER (WHERE is_due) AS oldest,
             min(due_at) FILTER (WHERE is_due AND hold IS NULL AND NOT rate_limited) AS oldest_ready
      FROM (SELECT *, due_at <= statement_timestamp() AND NOT delivering AS is_due FROM hookline_internal.holds) queued) deliveries;

CREATE VIEW hookline.workers AS
SELECT * FROM json_to_recordset(hookline_internal.runtime() -> 'workers')
    AS worker (name text, pid integer, state text, started_at timestamptz, heartbeat_at timestamptz, in_flight bigint,
               dispatched bigint, attempted bigint, succeeded bigint, failed bigint, last_error text);

CREATE VIEW hookline.tenants AS
WITH RECURSIVE senders AS (
    -- One index probe for each tenant, however many messages it has.
    SELECT min(tenant_id) AS tenant_id FROM hookline_internal.messages
    UNION ALL
    SELECT (SELECT min(m.tenant_id) FROM hookline_internal.messages m WHERE m.tenant_id > s.tenant_id)
    FROM senders s WHERE s.tenant_id IS NOT NULL
)
SELECT t.tenant_id, e.endpoints, e.disabled_endpoints, e.failing_endpoints,
       (SELECT count(*) FROM hookline_internal.outbox o WHERE o.tenant_id = t.tenant_id) AS undispatched,
       (SELECT count(*) FROM hookline_internal.queue q WHERE q.tenant_id = t.tenant_id) AS pending,
       coalesce(d.dead, 0) AS dead,
       (SELECT m.created_at FROM hookline_internal.messages m WHERE m.tenant_id = t.tenant_id ORDER BY m.id DESC LIMIT 1)
           AS last_message_at
FROM (SELECT tenant_id FROM senders WHERE tenant_id IS NOT NULL UNION SELECT tenant_id FROM hookline_internal.endpoints) t
LEFT JOIN (SELECT tenant_id, count(*) AS dead FROM hookline.dead_letters GROUP BY tenant_id) d USING (tenant_id),
LATERAL (SELECT count(*) AS endpoints, count(*) FILTER (WHERE x.status = 'disabled') AS disabled_endpoints,
                count(*) FILTER (WHERE x.consecutive_failures > 0) AS failing_endpoints
         FROM hookline.endpoints x WHERE x.tenant_id = t.tenant_id) e;

CREATE VIEW hookline.operational_events AS
SELECT id, created_at, type, tenant_id, endpoint_id, data FROM hookline_internal.operational_events;

CREATE VIEW hookline.audit_log AS
SELECT id, created_at, role, actor, action, tenant_id, object_id, old_values, new_values FROM hookline_internal.audit_log;
