-- This runs with the caller's rights while it turns data into JSON, as send does.
CREATE OR REPLACE FUNCTION hookline.broadcast(event_type text, data anycompatible, idempotency_key text DEFAULT NULL,
                                              deliver_at timestamptz DEFAULT NULL, tenants text[] DEFAULT NULL) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_broadcast';
COMMENT ON FUNCTION hookline.broadcast IS
    'Sends an event to each tenant, or each of those named, that has an endpoint for it. Returns a job id.';

CREATE OR REPLACE FUNCTION hookline_internal.add_broadcast(event_type text, payload text, key text, due_at timestamptz, tenants text[])
RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' AS $$
DECLARE
    new_id text := hookline_internal.new_id('job');
    earlier_id text;
    asked jsonb := jsonb_build_object('event_type', event_type, 'deliver_at', due_at, 'tenants', cardinality(tenants));
BEGIN
    IF cardinality(tenants) > 1000000 OR EXISTS (SELECT FROM unnest(tenants) t WHERE (length(t) BETWEEN 1 AND 255) IS NOT TRUE) THEN
        RAISE 'invalid_send: tenants must have at most 1,000,000 ids, each of 1 to 255 characters and not NULL'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Leave tenants out to reach them all.';
    END IF;
    -- This repeats only if the earlier job fails, or is pruned, between the two statements.
    LOOP
        INSERT INTO hookline_internal.jobs (id, kind, idempotency_key, deliver_at, arguments, data, place)
        VALUES (new_id, 'broadcast', key, due_at, asked, payload,
                jsonb_build_object('tenant', '', 'version', (SELECT max(v.rank) FROM hookline_internal.versions v)))
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT j.id INTO earlier_id FROM hookline_internal.jobs j WHERE j.idempotency_key = key AND j.outcome IS DISTINCT FROM 'failed';
        IF FOUND THEN
            RETURN earlier_id;
        END IF;
    END LOOP;
    INSERT INTO hookline_internal.job_tenants (job_id, tenant_id) SELECT DISTINCT new_id, t COLLATE "C" FROM unnest(tenants) t;
    PERFORM hookline_internal.audit('broadcast', NULL, new_id, NULL, asked);
    PERFORM hookline_internal.wake(NULL);
    RETURN new_id;
END
$$;

-- Whether the worker has room for more of a broadcast's tenants, as it keeps the name of each that waits in the outbox.
-- Until a vacuum, the index has an entry for each that has gone, so the job's place notes which it has left `behind`.
CREATE OR REPLACE FUNCTION hookline_internal.may_broadcast_go_on(job_id text, place jsonb) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    most CONSTANT integer := 4000;
    behind text COLLATE "C" := coalesce(place ->> 'behind', '');
    passed text COLLATE "C" := place ->> 'tenant';
    waiting text[] := ARRAY(SELECT o.tenant_id FROM hookline_internal.outbox o
                            WHERE o.tenant_id > behind AND o.tenant_id <= passed ORDER BY o.tenant_id LIMIT most);
BEGIN
    IF cardinality(waiting) < most THEN
        behind := coalesce(waiting[1], passed);
    ELSE
        -- One tenant's backlog must not hold the job up.
        behind := (SELECT waiting[min(n)] FROM generate_series(1, most - 100, 100) n WHERE waiting[n] = waiting[n + 100]);
    END IF;
    IF behind IS NULL THEN
        RETURN false;
    END IF;
    UPDATE hookline_internal.jobs j SET place = j.place || jsonb_build_object('behind', behind) WHERE j.id = job_id;
    RETURN true;
END
$$;

-- The next tenants, each with whether an endpoint of it takes this body. No rows means that the batch has ended.
CREATE OR REPLACE FUNCTION hookline_internal.broadcast_page(job_id text, body text, most integer)
RETURNS TABLE (tenant text, is_wanted boolean)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    job record;
    page text[];
    -- For most tenants, the rows that name them already tell that they take it.
    is_sure boolean[];
BEGIN
    SELECT j.place, j.place ->> 'tenant' AS after, j.arguments ->> 'event_type' AS event_type, j.arguments ->> 'tenants' IS NOT NULL AS has_list
    INTO job FROM hookline_internal.jobs j WHERE j.id = broadcast_page.job_id;
    IF NOT hookline_internal.may_broadcast_go_on(job_id, job.place) THEN
        PERFORM hookline_internal.note_wait(job_id, 'the fan-out of earlier messages', least_doublings => 3);
        RETURN;
    ELSIF job.has_list THEN
        page := ARRAY(SELECT t.tenant_id FROM hookline_internal.job_tenants t
                      WHERE t.job_id = broadcast_page.job_id AND t.tenant_id > job.after AND t.tenant_id <> '$hookline' ORDER BY 1 LIMIT most);
    ELSE
        SELECT coalesce(array_agg(t.id), '{}'), array_agg(t.takes) INTO page, is_sure
        FROM (SELECT e.tenant_id, bool_or(e.filter IS NULL AND (e.event_types IS NULL AND e.channels IS NULL OR hookline_internal.mismatch(
                         e.event_types, NULL, job.event_type, NULL, e.channels, NULL, NULL, NULL) IS NULL))
              FROM (SELECT x.tenant_id, x.event_types, x.filter, x.channels FROM hookline_internal.endpoints x
                    WHERE x.tenant_id > job.after AND x.tenant_id <> '$hookline' ORDER BY 1 LIMIT most) e
              GROUP BY 1 ORDER BY 1) t (id, takes);
    END IF;
    PERFORM hookline_internal.end_job(job_id, 'succeeded') WHERE page = '{}';
    RETURN QUERY
    SELECT p.id, p.takes IS TRUE OR EXISTS (
        SELECT FROM (SELECT e.filter, row_number() OVER () AS place FROM hookline_internal.endpoints e
                     WHERE e.tenant_id = p.id
                       AND hookline_internal.mismatch(e.event_types, NULL, job.event_type, NULL, e.channels, NULL, e.id, NULL) IS NULL) c
        -- Further filters are left to the fan-out, where they cost only their own tenant's time.
        WHERE c.filter IS NULL OR c.place > 16 OR hookline_internal.mismatch(NULL, c.filter, job.event_type, body, NULL, NULL, NULL, NULL) IS NULL)
    FROM unnest(page, is_sure) p (id, takes);
END
$$;
