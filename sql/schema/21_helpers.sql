-- Steps that several public functions, and the worker, share.

CREATE FUNCTION hookline_internal.require(value anyelement, argument text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF value IS NULL THEN
        RAISE 'invalid_option: % must not be NULL', argument
            USING ERRCODE = 'null_value_not_allowed', HINT = format('Pass a value for %s.', argument);
    END IF;
END
$$;

CREATE FUNCTION hookline_internal.raise_not_found(kind text, id text, view_name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE 'not_found: there is no % %', kind, quote_literal(left(id, 80))
        USING ERRCODE = 'no_data_found', HINT = format('Look the id up in hookline.%s.', view_name);
END
$$;

-- The lock makes changes and repairs of one endpoint take turns, without stopping its deliveries.
CREATE FUNCTION hookline_internal.lock_endpoint(id text) RETURNS hookline_internal.endpoints
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    endpoint hookline_internal.endpoints;
BEGIN
    PERFORM hookline_internal.require(id, 'the endpoint id');
    SELECT * INTO endpoint FROM hookline_internal.endpoints e WHERE e.id = lock_endpoint.id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        PERFORM hookline_internal.raise_not_found('endpoint', id, 'endpoints');
    END IF;
    RETURN endpoint;
END
$$;

CREATE FUNCTION hookline_internal.tenant_changed(tenant_id text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- The worker's cursor counts on a transaction having its id before it draws from send_order.
    PERFORM pg_current_xact_id();
    INSERT INTO hookline_internal.changes (seq, tenant_id) VALUES (nextval('hookline_internal.send_order'), tenant_id);
    PERFORM hookline_internal.wake(tenant_id);
END
$$;

CREATE FUNCTION hookline_internal.audit(action text, tenant_id text, object_id text,
                                        old_values jsonb DEFAULT NULL, new_values jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO hookline_internal.audit_log (id, role, actor, action, tenant_id, object_id, old_values, new_values)
    VALUES (hookline_internal.new_id('aud'),
            coalesce(hookline_internal.writer_role(), nullif(current_setting('role'), 'none'), session_user::text),
            nullif(left(current_setting('hookline.actor', true), 255), ''),
            action, tenant_id, object_id, old_values, new_values);
END
$$;

-- An endpoint as readers may see it, which is what the audit log keeps.
CREATE FUNCTION hookline_internal.public_endpoint(id text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT to_jsonb(e) - '{id, tenant_id, created_at, updated_at, circuit_state, circuit_open_until,
                                   consecutive_failures, failing_since}'::text[]
            FROM hookline.endpoints e WHERE e.id = public_endpoint.id);
END
$$;

-- Audits what differs from `before`, and tells the worker. `replaced` names secret values that changed.
CREATE FUNCTION hookline_internal.endpoint_changed(action text, tenant_id text, id text, before jsonb,
                                                   replaced text[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    after jsonb := hookline_internal.public_endpoint(id);
    unchanged text[] := ARRAY(SELECT key FROM jsonb_each(after) WHERE value = before -> key);
BEGIN
    after := after - unchanged;
    IF replaced <> '{}' THEN
        after := after || jsonb_build_object('replaced', replaced);
    END IF;
    PERFORM hookline_internal.audit(action, tenant_id, id, before - unchanged, after);
    PERFORM hookline_internal.tenant_changed(tenant_id);
END
$$;

CREATE FUNCTION hookline_internal.emit(type text, tenant_id text, endpoint_id text, data jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    event_id text := hookline_internal.new_id('evt');
BEGIN
    -- Or a broken endpoint for operational events would feed itself.
    IF tenant_id = '$hookline' THEN
        RETURN;
    END IF;
    data := data || jsonb_build_object('event_id', event_id, 'tenant_id', tenant_id, 'endpoint_id', endpoint_id);
    INSERT INTO hookline_internal.operational_events (id, type, tenant_id, endpoint_id, data)
    VALUES (event_id, type, tenant_id, endpoint_id, data);
    PERFORM pg_notify('hookline_events', event_id);
    IF EXISTS (SELECT FROM hookline_internal.endpoints e WHERE e.tenant_id = '$hookline') THEN
        PERFORM hookline_internal.store_message('$hookline', type, data, tenant_id, NULL);
    END IF;
END
$$;

-- Queues new deliveries of these messages, in this order, behind all that the endpoint has.
CREATE FUNCTION hookline_internal.enqueue(endpoint hookline_internal.endpoints, message_ids text[], replay_of text[])
RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    delivery_ids text[];
BEGIN
    -- Keeps them from being pruned before this commits.
    PERFORM FROM hookline_internal.messages m WHERE m.id = ANY (message_ids) FOR KEY SHARE;
    WITH queued AS (
        INSERT INTO hookline_internal.queue (id, seq, created_at, due_at, attempts, body_bytes, is_test, tenant_id,
                                             endpoint_id, message_id, event_type, ordering_key, replay_of)
        SELECT hookline_internal.new_id('dlv'), nextval('hookline_internal.send_order'), clock_timestamp(),
               CASE WHEN m.ordering_key IS NULL THEN clock_timestamp() END, 0, m.body_bytes,
               m.only_endpoint IS NOT NULL, m.tenant_id, endpoint.id, m.id, m.event_type, m.ordering_key, wanted.replay_of
        FROM unnest(message_ids, enqueue.replay_of) WITH ORDINALITY wanted (message_id, replay_of, place)
        JOIN hookline_internal.messages m ON m.id = wanted.message_id AND m.tenant_id = endpoint.tenant_id
        ORDER BY wanted.place
        RETURNING id, ordering_key
    ), keys AS (
        INSERT INTO hookline_internal.chores (tenant_id, endpoint_id, ordering_key)
        SELECT DISTINCT endpoint.tenant_id, endpoint.id, q.ordering_key FROM queued q WHERE q.ordering_key IS NOT NULL
    )
    SELECT coalesce(array_agg(q.id), '{}') INTO delivery_ids FROM queued q;
    IF delivery_ids <> '{}' THEN
        PERFORM hookline_internal.tenant_changed(endpoint.tenant_id);
    END IF;
    RETURN delivery_ids;
END
$$;

CREATE FUNCTION hookline_internal.cancel_queued(tenant_id text, delivery_ids text[]) RETURNS bigint
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    cancelled bigint;
BEGIN
    WITH removed AS (
        DELETE FROM hookline_internal.queue q
        WHERE q.id = ANY (delivery_ids) AND q.tenant_id = cancel_queued.tenant_id
        RETURNING q.*
    ), keys AS (
        INSERT INTO hookline_internal.chores (tenant_id, endpoint_id, ordering_key)
        SELECT DISTINCT r.tenant_id, r.endpoint_id, r.ordering_key FROM removed r WHERE r.ordering_key IS NOT NULL
    )
    INSERT INTO hookline_internal.history (id, delivery_id, tenant_id, endpoint_id, message_id, event_type, replay_of,
                                           created_at, ended_at, attempts, status, error)
    SELECT hookline_internal.new_id('att'), r.id, r.tenant_id, r.endpoint_id, r.message_id, r.event_type, r.replay_of,
           r.created_at, clock_timestamp(), r.attempts, 'cancelled', r.last_error
    FROM removed r;
    GET DIAGNOSTICS cancelled = ROW_COUNT;
    RETURN cancelled;
END
$$;

CREATE VIEW hookline_internal.awaiting_fan_out AS
SELECT m.id, m.tenant_id FROM hookline_internal.messages m
WHERE EXISTS (SELECT FROM hookline_internal.outbox o WHERE o.tenant_id = m.tenant_id AND o.seq = m.seq)
   OR m.deliver_at IS NOT NULL AND (
          EXISTS (SELECT FROM hookline_internal.scheduled s
                  WHERE s.tenant_id = m.tenant_id AND s.due_at = m.deliver_at AND s.seq = m.seq)
       OR EXISTS (SELECT FROM hookline_internal.outbox o WHERE o.released AND o.message_id = m.id));
