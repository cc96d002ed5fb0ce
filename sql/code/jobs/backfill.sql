-- These only build the queries that read a user's table. The job's process runs them, as the table's owner.

CREATE OR REPLACE FUNCTION hookline.backfill(endpoint_id text, source regclass) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_backfill';
COMMENT ON FUNCTION hookline.backfill IS
    'Sends the tenant''s present rows of a watched table that you own to this endpoint alone. Returns a job id.';

-- Why the table cannot be read for that tenant, or NULL.
CREATE OR REPLACE FUNCTION hookline_internal.backfill_problem(source regclass, tenant text) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    watch hookline_internal.watches := (SELECT w FROM hookline_internal.watches w WHERE w.source = backfill_problem.source);
BEGIN
    RETURN CASE WHEN watch.source IS NULL THEN 'is not watched'
                WHEN watch.tenant_id <> tenant OR tenant = '$hookline' THEN 'is not watched for the endpoint''s tenant'
                WHEN num_nonnulls(watch.tenant_id, watch.tenant_column) = 0 THEN 'has lost its tenant column'
                WHEN hookline_internal.primary_key(source) IS NULL THEN 'has no primary key' END;
END
$$;

CREATE OR REPLACE FUNCTION hookline_internal.primary_key(source regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT string_agg(quote_ident(a.attname), ', ' ORDER BY k.place)
            FROM pg_constraint p, unnest(p.conkey) WITH ORDINALITY k (attnum, place), pg_attribute a
            WHERE p.conrelid = source AND p.contype = 'p' AND a.attrelid = source AND a.attnum = k.attnum);
END
$$;

CREATE OR REPLACE FUNCTION hookline_internal.add_backfill(caller oid, endpoint_id text, source regclass) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    endpoint hookline_internal.endpoints := hookline_internal.lock_endpoint_in_its_store(endpoint_id);
    problem text := hookline_internal.backfill_problem(source, endpoint.tenant_id);
    job_id text;
BEGIN
    PERFORM hookline_internal.check_own_table(source, caller);
    IF problem IS NOT NULL THEN
        RAISE 'invalid_option: % %', source, problem
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Pass a table of hookline.watched_tables that has a primary key.';
    ELSIF endpoint.status = 'disabled' THEN
        RAISE 'invalid_option: the endpoint is disabled, so it would miss the changes to these rows'
            USING ERRCODE = 'invalid_parameter_value', HINT = 'Call hookline.enable_endpoint first.';
    END IF;
    job_id := hookline_internal.add_job('backfill', endpoint, jsonb_build_object('source', source), source);
    PERFORM hookline_internal.audit('backfill', endpoint.tenant_id, endpoint.id, NULL, jsonb_build_object('job_id', job_id, 'source', source));
    RETURN job_id;
END
$$;

-- Returns the table, locked against changes to its definition. NULL means that the batch has ended.
CREATE OR REPLACE FUNCTION hookline_internal.begin_backfill_batch(job_id text) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job hookline_internal.jobs := (SELECT j FROM hookline_internal.jobs j WHERE j.id = job_id);
    endpoint hookline_internal.endpoints := CASE WHEN hookline_internal.is_distributed() OR hookline_internal.is_citus_table(job.source)
                                                 THEN hookline_internal.spread_endpoint_of(job) ELSE hookline_internal.lock_job_endpoint(job) END;
    problem text;
    ready record;
    reason text;
BEGIN
    IF endpoint.id IS NULL THEN
        RETURN NULL;
    ELSIF EXISTS (SELECT FROM pg_class c WHERE c.oid = job.source) THEN
        EXECUTE format('LOCK TABLE %s IN ROW SHARE MODE', job.source);
    END IF;
    problem := coalesce(hookline_internal.backfill_problem(job.source, job.tenant_id),
                        CASE WHEN job.place ->> 'key' <> hookline_internal.primary_key(job.source) THEN 'has another primary key now' END);
    IF problem IS NOT NULL THEN
        PERFORM hookline_internal.end_job(job.id, 'failed', format('%s %s', job.arguments ->> 'source', problem));
        RETURN NULL;
    END IF;
    -- Until a vacuum, the indexes have an entry for each snapshot that has gone. `seq_from` and `due_from` step over those.
    SELECT o.count AS in_outbox, q.count AS in_queue, coalesce(o.seq, hookline_internal.next_number()) AS seq_from,
           least(o.due_at, q.due_at, now()) AS due_from INTO ready
    FROM (SELECT count(*), min(r.seq) AS seq, min(r.due_at) AS due_at
          FROM (SELECT x.seq, x.due_at FROM hookline_internal.outbox x
                WHERE x.tenant_id = job.tenant_id AND x.seq >= coalesce((job.place ->> 'seq_from')::bigint, 0) ORDER BY x.seq LIMIT 1501) r) o,
         (SELECT count(*), min(r.due_at) AS due_at
          FROM (SELECT x.due_at FROM hookline_internal.queue x
                WHERE x.tenant_id = job.tenant_id AND x.endpoint_id = job.endpoint_id AND x.is_test IS NULL AND x.due_at <= now()
                  AND x.due_at >= CASE WHEN (job.place ->> 'due_from')::timestamptz <= now() THEN (job.place ->> 'due_from')::timestamptz ELSE 'epoch' END
                ORDER BY x.is_test, x.due_at LIMIT 2001) r) q;
    UPDATE hookline_internal.jobs j SET place = j.place || jsonb_build_object('seq_from', ready.seq_from, 'due_from', ready.due_from)
    WHERE j.id = job.id;
    -- A row's next change waits behind its snapshot, so snapshots are made only shortly before they can go.
    reason := CASE
        WHEN endpoint.status = 'disabled' THEN 'the endpoint, which is disabled'
        WHEN ready.in_outbox > 1500 THEN 'the fan-out of earlier messages'
        WHEN ready.in_outbox + ready.in_queue > 2000 THEN 'the endpoint, to take what is queued'
        WHEN job.place IS NULL AND hookline_internal.has_writer_from_before(job.source, job.started_at)
        THEN 'an earlier transaction that has written to the table' END;
    PERFORM hookline_internal.note_wait(job.id, reason) WHERE reason IS NOT NULL;
    RETURN CASE WHEN reason IS NULL THEN job.source END;
END
$$;

-- `exact` is true for the tenant's rows. `indexed` is true for those and maybe more, and is there only if an index can answer it.
CREATE OR REPLACE FUNCTION hookline_internal.tenant_conditions(source regclass, tenant text, OUT exact text, OUT indexed text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT CASE WHEN w.tenant_column IS NULL THEN 'true'
                ELSE format('t.%I::text COLLATE "C" OPERATOR(pg_catalog.=) %L::text', w.tenant_column, tenant) END,
           (SELECT format('t.%I = %L::%s', w.tenant_column, tenant, l.literal_type)
            FROM hookline_internal.column_type(w.source, w.tenant_column) c,
                 (VALUES ('{text, varchar}'::regtype[], 'text', ''), ('{bpchar}', 'bpchar', ''), ('{int2, int4, int8}', 'int8', '^-?[0-9]{1,18}$'),
                         ('{uuid}', 'uuid', '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$')) l (types, literal_type, pattern)
            WHERE c.type = ANY (l.types) AND tenant COLLATE "C" ~ l.pattern AND EXISTS (
                SELECT FROM pg_index i JOIN pg_attribute a ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
                WHERE i.indrelid = w.source AND a.attname = w.tenant_column AND i.indisvalid AND i.indpred IS NULL))
    INTO exact, indexed FROM hookline_internal.watches w WHERE w.source = tenant_conditions.source;
END
$$;

-- The parts of a query that reads the job's table by its key, and who runs it with which search_path. The job's place has
-- the key of the row that it goes on `after`, or else of the one that is `next`. `bound` is that key.
CREATE OR REPLACE FUNCTION hookline_internal.backfill_key(job hookline_internal.jobs)
RETURNS TABLE (rows text, owner text, columns text, descending text, aliases text, of_page text, equalities text, as_json text,
               bound text, last text, path text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT format('%s %s t', CASE WHEN c.relkind = 'r' THEN 'ONLY' END, job.source), pg_get_userbyid(c.relowner)::text COLLATE "default",
           string_agg(format('t.%I', a.attname), ', ' ORDER BY k.place),
           string_agg(format('t.%I DESC', a.attname), ', ' ORDER BY k.place),
           string_agg('k' || k.place, ', ' ORDER BY k.place),
           string_agg('p.k' || k.place, ', ' ORDER BY k.place),
           string_agg(format('%L || quote_literal(p.k%s)', format('t.%I = ', a.attname), k.place), $q$ || ' AND ' || $q$ ORDER BY k.place),
           -- As in a subject, so that erasure knows them. The types that JSON spells otherwise can also read that.
           format('to_json(ARRAY[%s])', string_agg(format(
               CASE WHEN (hookline_internal.column_type(job.source, a.attname)).type = ANY ('{bool, timestamp, timestamptz}'::regtype[])
                    THEN 'to_json(p.k%s) #>> ''{}''' ELSE 'format(''%%s'', p.k%s)' END, k.place), ', ' ORDER BY k.place)),
           string_agg(format('%L::%s', coalesce(job.place -> 'after', job.place -> 'next') ->> k.place::integer - 1, type.name), ', ' ORDER BY k.place),
           string_agg(format('%L::%s', job.place -> 'last' ->> k.place::integer - 1, type.name), ', ' ORDER BY k.place),
           -- The operators of a type such as citext are beside its operator class.
           concat_ws(', ', 'pg_catalog', string_agg(o.opcnamespace::regnamespace::text, ', '), 'pg_temp')
    FROM pg_class c, pg_constraint p JOIN pg_index i ON i.indexrelid = p.conindid, unnest(p.conkey) WITH ORDINALITY k (attnum, place),
         pg_attribute a, format_type(a.atttypid, a.atttypmod) type (name), pg_opclass o
    WHERE c.oid = job.source AND p.conrelid = job.source AND p.contype = 'p' AND a.attrelid = job.source AND a.attnum = k.attnum
      AND o.oid = i.indclass[k.place - 1]
    GROUP BY c.relkind, c.relowner;
END
$$;

-- The query gives one key as JSON, if there is any: the `last`, or the nearest that is `above` or `below` the job's place.
CREATE OR REPLACE FUNCTION hookline_internal.backfill_key_query(job_id text, which text, OUT query text, OUT owner text, OUT path text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job hookline_internal.jobs := (SELECT j FROM hookline_internal.jobs j WHERE j.id = job_id);
    tenant record := hookline_internal.tenant_conditions(job.source, job.tenant_id);
    key record := hookline_internal.backfill_key(job);
BEGIN
    query := format('SELECT %s FROM (SELECT %s FROM %s WHERE %s AND %s ORDER BY %s LIMIT 1) p (%s)',
                    key.as_json, key.columns, key.rows, coalesce(tenant.indexed, 'true'),
                    format(CASE which WHEN 'above' THEN '(%s) > (%s)' WHEN 'below' THEN '(%s) < (%s)' ELSE 'true' END, key.columns, key.bound),
                    CASE which WHEN 'above' THEN key.columns ELSE key.descending END, key.aliases);
    owner := key.owner;
    path := key.path;
END
$$;

-- The query gives a row's key as JSON, its place among the rows that were read, whether it is the tenant's, and then, unless
-- it is locked or has just changed, true, these columns and the key's.
CREATE OR REPLACE FUNCTION hookline_internal.backfill_query(job_id text, columns text[], most integer, is_after_lock boolean,
                                                            OUT query text, OUT owner text, OUT path text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job hookline_internal.jobs := (SELECT j FROM hookline_internal.jobs j WHERE j.id = job_id);
    tenant record := hookline_internal.tenant_conditions(job.source, job.tenant_id);
    -- Without an index, a batch may pass over this many rows of other tenants.
    most_read integer := CASE WHEN tenant.exact = 'true' OR tenant.indexed IS NOT NULL THEN most ELSE 20000 END;
    key record := hookline_internal.backfill_key(job);
    rows text := key.rows;
    page text;
    wanted text;
    locking text;
BEGIN
    owner := key.owner;
    path := key.path;
    page := format('
        SELECT * FROM (SELECT *, row_number() OVER () AS place
                       FROM (SELECT (%1$s) IS TRUE, %2$s FROM %3$s WHERE %4$s ORDER BY %2$s LIMIT %5$s) r (is_theirs, %6$s)) n
        WHERE is_theirs OR place = %5$s LIMIT %7$s',
        tenant.exact, key.columns, rows,
        concat_ws(' AND ', tenant.indexed, format('(%s) <= (%s)', key.columns, key.last),
                  format(CASE WHEN job.place ? 'after' THEN '(%s) > (%s)' WHEN job.place ? 'next' THEN '(%s) >= (%s)' END, key.columns, key.bound)),
        most_read, key.aliases,
        -- To get a row that is seldom free it must wait its turn, and it may do so only while it holds no other.
        CASE WHEN is_after_lock THEN 1 ELSE most END);
    wanted := concat_ws(', ', (SELECT string_agg(format('t.%I', c.name), ', ' ORDER BY c.place) FROM unnest(columns) WITH ORDINALITY c (name, place)),
                        key.columns);
    locking := concat('FOR SHARE', CASE WHEN NOT is_after_lock THEN ' SKIP LOCKED' END);
    -- Citus locks only in one shard at a time. So this gives, for each row, the query that gives it as described.
    IF hookline_internal.is_citus_table(job.source) THEN
        query := format($q$SELECT format('SELECT %%L::json, %%s::bigint, %%L::boolean', %s, p.place, p.is_theirs)
                                  || CASE WHEN p.is_theirs THEN %L || %s || %L ELSE '' END FROM (%s) p ORDER BY p.place$q$,
                        key.as_json, format(', true, %s FROM %s WHERE ', wanted, rows), key.equalities, format(' AND %s %s', tenant.exact, locking), page);
        RETURN;
    END IF;
    -- The count makes it read the whole page before it locks a row.
    query := format('SELECT %s, p.place, p.is_theirs, locked.*, p.size FROM (SELECT *, count(*) OVER () AS size FROM (%s) w) p
                     LEFT JOIN LATERAL (SELECT true, %s FROM %s WHERE p.is_theirs AND (%s) = (%s) AND %s %s) locked ON true',
                    key.as_json, page, wanted, rows, key.columns, key.of_page, tenant.exact, locking);
END
$$;

-- Runs backfill_key_query.
CREATE OR REPLACE FUNCTION hookline_internal.find_backfill_key(job_id text, source regclass, which text) RETURNS jsonb
LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'hookline_find_backfill_key';

-- Names the same place by the row on its other side, so that the job neither repeats nor skips a row.
CREATE OR REPLACE FUNCTION hookline_internal.rename_backfill_place(job hookline_internal.jobs) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    is_after boolean := job.place ? 'after';
    other jsonb;
BEGIN
    other := hookline_internal.find_backfill_key(job.id, job.source, CASE WHEN is_after THEN 'above' ELSE 'below' END);
    UPDATE hookline_internal.jobs j
    SET place = j.place - 'after' - 'next' || jsonb_strip_nulls(jsonb_build_object(CASE WHEN is_after THEN 'next' ELSE 'after' END, other))
    WHERE j.id = job.id;
    PERFORM hookline_internal.end_job(job.id, 'succeeded') WHERE is_after AND other IS NULL;
-- The erasure must not fail with it. The error's text may quote the key.
EXCEPTION WHEN OTHERS THEN
    PERFORM hookline_internal.end_job(job.id, 'failed', format('the row at its place was erased, and reading the table then failed with SQLSTATE %s', SQLSTATE));
END
$$;

CREATE OR REPLACE FUNCTION hookline_internal.is_key_of(key jsonb, source regclass, spellings text[]) RETURNS boolean
LANGUAGE sql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $$
    SELECT hookline_internal.stored_subject(w.event_prefix || ':' || array_to_string(ARRAY(SELECT jsonb_array_elements_text(key)), ',')) = ANY (spellings)
    FROM hookline_internal.watches w WHERE w.source = is_key_of.source
$$;

-- Takes a subject's key out of the places of open backfills. Another tenant's may have passed over its row, but a confined
-- role must not even lock that job. One that loses its last key finds it anew.
CREATE OR REPLACE FUNCTION hookline_internal.erase_backfill_keys(tenants text[], spellings text[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job hookline_internal.jobs;
BEGIN
    FOR job IN
        SELECT * FROM hookline_internal.jobs j
        WHERE j.outcome IS NULL AND j.kind = 'backfill' AND (j.tenant_id = ANY (tenants) OR hookline_internal.only_tenant() IS NULL)
          AND (hookline_internal.is_key_of(j.place -> 'last', j.source, spellings)
               OR hookline_internal.is_key_of(coalesce(j.place -> 'after', j.place -> 'next'), j.source, spellings))
        ORDER BY j.id FOR UPDATE
    LOOP
        UPDATE hookline_internal.jobs j SET place = j.place - 'last'
        WHERE j.id = job.id AND hookline_internal.is_key_of(j.place -> 'last', j.source, spellings);
        PERFORM hookline_internal.rename_backfill_place(job)
        WHERE hookline_internal.is_key_of(coalesce(job.place -> 'after', job.place -> 'next'), job.source, spellings);
    END LOOP;
END
$$;
