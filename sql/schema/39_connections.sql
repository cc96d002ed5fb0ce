CREATE FUNCTION hookline.create_connection(name text, type text, config jsonb, credentials jsonb DEFAULT NULL) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_create_connection';
COMMENT ON FUNCTION hookline.create_connection IS
    'Creates or replaces a broker or cloud account for endpoints to deliver to. Superusers only. Returns whether anything changed.';

CREATE FUNCTION hookline.update_connection(name text, changes jsonb) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_update_connection';
COMMENT ON FUNCTION hookline.update_connection IS
    'Replaces type, config or credentials; JSON null clears the credentials. Superusers only. Returns whether anything changed.';

CREATE FUNCTION hookline.drop_connection(name text) RETURNS boolean
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_drop_connection';
COMMENT ON FUNCTION hookline.drop_connection IS
    'Removes a connection that no endpoint uses. Superusers only. Returns whether there was one.';

CREATE FUNCTION hookline.test_connection(name text) RETURNS TABLE (ok boolean, error text)
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'hookline_test_connection';
COMMENT ON FUNCTION hookline.test_connection IS 'Connects and logs in, and says what is wrong if that fails. It publishes nothing.';

CREATE VIEW hookline.connections AS
SELECT c.name, c.type, c.config, c.credential_names,
       (SELECT count(*) FROM hookline_internal.endpoints e WHERE e.destination ->> 'connection' = c.name COLLATE "default") AS endpoints,
       c.created_at, c.updated_at
FROM hookline_internal.connections c;
COMMENT ON VIEW hookline.connections IS 'The brokers and cloud accounts that endpoints can deliver to.';
COMMENT ON COLUMN hookline.connections.name IS 'What an endpoint''s destination calls it.';
COMMENT ON COLUMN hookline.connections.type IS 'sqs, sns, eventbridge, s3, pubsub, servicebus, kafka, rabbitmq, nats or redis.';
COMMENT ON COLUMN hookline.connections.config IS 'Where it is. Certificates and keys show only as "tls": true.';
COMMENT ON COLUMN hookline.connections.credential_names IS 'The keys of its credentials.';
COMMENT ON COLUMN hookline.connections.endpoints IS 'How many endpoints use it.';
COMMENT ON COLUMN hookline.connections.created_at IS 'When it was created.';
COMMENT ON COLUMN hookline.connections.updated_at IS 'When it last changed.';

-- A connection as the audit log keeps it.
CREATE FUNCTION hookline_internal.public_connection(name text) RETURNS jsonb
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT jsonb_build_object('type', c.type, 'config', c.config, 'credential_names', c.credential_names)
            FROM hookline_internal.connections c WHERE c.name = public_connection.name);
END
$$;

-- `replaced` names the secret values that changed.
CREATE FUNCTION hookline_internal.save_connection(action text, document jsonb, replaced text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given hookline_internal.connections := jsonb_populate_record(NULL::hookline_internal.connections, document);
    before jsonb := hookline_internal.public_connection(given.name);
BEGIN
    INSERT INTO hookline_internal.connections (name, type, config, credentials, tls, credential_names)
    VALUES (given.name, given.type, given.config, given.credentials, given.tls, given.credential_names)
    ON CONFLICT (name) DO UPDATE
    SET type = excluded.type, config = excluded.config, credentials = excluded.credentials, tls = excluded.tls,
        credential_names = excluded.credential_names, updated_at = excluded.updated_at;
    PERFORM hookline_internal.audit(action, NULL, given.name, before,
                                    hookline_internal.public_connection(given.name) || jsonb_build_object('replaced', replaced));
    PERFORM hookline_internal.tenant_changed(users.tenant_id)
    FROM (SELECT DISTINCT e.tenant_id FROM hookline_internal.endpoints e
          WHERE e.destination ->> 'connection' = given.name COLLATE "default") users;
END
$$;

CREATE FUNCTION hookline_internal.remove_connection(name text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM hookline_internal.audit('drop_connection', NULL, name, hookline_internal.public_connection(name));
    DELETE FROM hookline_internal.connections c WHERE c.name = remove_connection.name;
END
$$;

-- Ends deliveries in the transaction of the function that took them. The caller has locked their rows.
CREATE FUNCTION hookline_internal.record_function_success(tenant_id text, delivery_ids text[], started_at timestamptz,
                                                          label text, batch_id text, worker text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    has_successors boolean;
BEGIN
    WITH removed AS (
        DELETE FROM hookline_internal.queue q
        WHERE q.id = ANY (delivery_ids) AND q.tenant_id = record_function_success.tenant_id
        RETURNING q.*
    ), logged AS (
        INSERT INTO hookline_internal.history (id, delivery_id, tenant_id, endpoint_id, message_id, event_type, replay_of,
                                               created_at, started_at, ended_at, number, attempts, status, url, batch_id, worker)
        SELECT hookline_internal.new_id('att'), r.id, r.tenant_id, r.endpoint_id, r.message_id, r.event_type, r.replay_of,
               r.created_at, started_at, clock_timestamp(), r.attempts + 1, r.attempts + 1, 'succeeded', label, batch_id, worker
        FROM removed r
    ), keys AS (
        INSERT INTO hookline_internal.chores (tenant_id, endpoint_id, ordering_key)
        SELECT DISTINCT r.tenant_id, r.endpoint_id, r.ordering_key FROM removed r WHERE r.ordering_key IS NOT NULL
        RETURNING 1
    )
    SELECT EXISTS (SELECT FROM keys) INTO has_successors;
    IF has_successors THEN
        PERFORM hookline_internal.tenant_changed(tenant_id);
    END IF;
END
$$;
