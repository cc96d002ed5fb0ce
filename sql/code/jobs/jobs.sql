-- What all kinds of job share. A batch ends in one of note_progress, note_wait and end_job.

-- A wait that seems to have begun in the future is over, as the clock has gone back.
CREATE OR REPLACE VIEW hookline_internal.open_jobs AS
SELECT id, tenant_id, greatest(CASE WHEN updated_at <= clock_timestamp() THEN run_at ELSE 'epoch' END, deliver_at) AS due_at
FROM hookline_internal.jobs WHERE outcome IS NULL;

CREATE OR REPLACE FUNCTION hookline_internal.add_job(kind text, endpoint hookline_internal.endpoints, arguments jsonb,
                                                     source regclass DEFAULT NULL) RETURNS text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job_id text := hookline_internal.new_id('job');
BEGIN
    INSERT INTO hookline_internal.jobs (id, kind, tenant_id, endpoint_id, arguments, source)
    VALUES (job_id, kind, endpoint.tenant_id, endpoint.id, arguments, source);
    PERFORM hookline_internal.wake(NULL);
    RETURN job_id;
END
$$;

CREATE OR REPLACE FUNCTION hookline_internal.note_progress(job_id text, new_place jsonb, newly_examined bigint, newly_queued bigint,
                                                           newly_skipped bigint DEFAULT 0, skipped_for text DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE hookline_internal.jobs j
    SET place = new_place, examined = j.examined + newly_examined, queued = j.queued + newly_queued, skipped = j.skipped + newly_skipped,
        error = coalesce(skipped_for, j.error), waiting_for = NULL, waits = 0, lost_batches = 0,
        run_at = clock_timestamp(), updated_at = clock_timestamp()
    WHERE j.id = job_id;
END
$$;

-- The waits double from 10 ms to 5 s. Where a try is costly, `least_doublings` leaves out the short ones.
CREATE OR REPLACE FUNCTION hookline_internal.note_wait(job_id text, reason text, least_doublings integer DEFAULT 0) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    UPDATE hookline_internal.jobs j
    SET waiting_for = reason, waits = least(j.waits + 1, 9), lost_batches = 0,
        run_at = clock_timestamp() + interval '10 ms' * 2 ^ greatest(j.waits, least_doublings), updated_at = clock_timestamp()
    WHERE j.id = job_id AND j.outcome IS NULL;
END
$$;

-- Returns whether it was open.
CREATE OR REPLACE FUNCTION hookline_internal.end_job(id text, outcome text, error text DEFAULT NULL) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job hookline_internal.jobs;
BEGIN
    UPDATE hookline_internal.jobs j
    SET outcome = end_job.outcome, error = coalesce(end_job.error, j.error), finished_at = clock_timestamp(),
        waiting_for = NULL, place = NULL, data = NULL, source = NULL
    WHERE j.id = end_job.id AND j.outcome IS NULL RETURNING j.* INTO job;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    DELETE FROM hookline_internal.job_tenants t WHERE t.job_id = job.id;
    -- The error may quote a row, so it stays out of the event.
    PERFORM hookline_internal.emit('job.failed', job.tenant_id, job.endpoint_id, jsonb_build_object('job_id', job.id, 'kind', job.kind))
    WHERE job.outcome = 'failed';
    RETURN true;
END
$$;

-- This commits before the batch, so one that ends its process every time is not tried for ever. Returns whether to go on.
CREATE OR REPLACE FUNCTION hookline_internal.begin_batch(job_id text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    lost integer;
BEGIN
    SELECT j.lost_batches INTO lost FROM hookline_internal.jobs j WHERE j.id = job_id AND j.outcome IS NULL FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF lost >= 5 THEN
        RETURN NOT hookline_internal.end_job(job_id, 'failed', '5 batches in a row ran out of time, or ended their process');
    END IF;
    UPDATE hookline_internal.jobs j
    SET lost_batches = lost + 1, started_at = coalesce(j.started_at, clock_timestamp()),
        run_at = clock_timestamp() + interval '1 s', updated_at = clock_timestamp()
    WHERE j.id = job_id;
    RETURN true;
END
$$;

-- Takes the lock that repairs take, or else ends the batch and gives a row of NULLs. It must not wait: whoever has that
-- lock may want the job's.
CREATE OR REPLACE FUNCTION hookline_internal.lock_job_endpoint(job hookline_internal.jobs) RETURNS hookline_internal.endpoints
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    endpoint hookline_internal.endpoints;
BEGIN
    SELECT * INTO endpoint FROM hookline_internal.endpoints e
    WHERE e.id = job.endpoint_id AND e.tenant_id = job.tenant_id FOR NO KEY UPDATE SKIP LOCKED;
    IF FOUND THEN
        RETURN endpoint;
    ELSIF EXISTS (SELECT FROM hookline_internal.endpoints e WHERE e.id = job.endpoint_id AND e.tenant_id = job.tenant_id) THEN
        PERFORM hookline_internal.note_wait(job.id, 'a transaction that is changing the endpoint');
    ELSE
        PERFORM hookline_internal.end_jobs_of_deleted(job.tenant_id, job.endpoint_id);
    END IF;
    RETURN endpoint;
END
$$;

-- Such a transaction may hold events that came too early for the endpoint, and that the job cannot see yet.
CREATE OR REPLACE FUNCTION hookline_internal.has_writer_from_before(source regclass, at timestamptz, counts_idle boolean DEFAULT true)
RETURNS boolean
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (
        SELECT FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
        WHERE l.mode = 'RowExclusiveLock' AND l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
          AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
          AND (l.relation = source OR l.relation IN (SELECT relid FROM pg_partition_tree(source)))
          AND (counts_idle OR (a.backend_type = 'client backend' AND a.state = 'idle in transaction') IS NOT TRUE)
          -- A prepared transaction has no start, and after the clock has gone back no start tells anything.
          AND (a.xact_start <= at OR a.xact_start IS NULL OR at > clock_timestamp()))
$$;

CREATE OR REPLACE FUNCTION hookline_internal.end_jobs_of_deleted(tenant text, endpoint text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM hookline_internal.end_job(j.id, 'cancelled', 'the endpoint was deleted')
    FROM hookline_internal.jobs j WHERE j.endpoint_id = endpoint AND j.tenant_id = tenant AND j.outcome IS NULL;
END
$$;

CREATE OR REPLACE FUNCTION hookline.cancel_job(id text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM hookline_internal.require(id, 'id');
    IF NOT hookline_internal.end_job(id, 'cancelled') THEN
        RETURN false;
    END IF;
    PERFORM hookline_internal.audit('cancel_job', j.tenant_id, j.id) FROM hookline_internal.jobs j WHERE j.id = cancel_job.id;
    RETURN true;
END
$$;
COMMENT ON FUNCTION hookline.cancel_job IS 'Stops a job. What it has queued so far is still delivered. Returns whether it was open.';

CREATE OR REPLACE VIEW hookline.jobs AS
SELECT id, kind, coalesce(outcome, CASE WHEN started_at IS NULL THEN 'pending' ELSE 'running' END) AS state, tenant_id, endpoint_id,
       arguments, examined, queued, skipped, waiting_for, error, created_at, started_at, finished_at
FROM hookline_internal.jobs;
COMMENT ON VIEW hookline.jobs IS 'Long work that goes on in the background, and what became of it.';
COMMENT ON COLUMN hookline.jobs.id IS 'The job id.';
COMMENT ON COLUMN hookline.jobs.kind IS 'The function that made it.';
COMMENT ON COLUMN hookline.jobs.state IS 'pending, running, succeeded, failed or cancelled.';
COMMENT ON COLUMN hookline.jobs.tenant_id IS 'The tenant, if it is for one.';
COMMENT ON COLUMN hookline.jobs.endpoint_id IS 'The endpoint, if it is for one.';
COMMENT ON COLUMN hookline.jobs.arguments IS 'What was asked for. Never a payload.';
COMMENT ON COLUMN hookline.jobs.examined IS 'What it has looked at so far.';
COMMENT ON COLUMN hookline.jobs.queued IS 'What it has handed over for delivery so far.';
COMMENT ON COLUMN hookline.jobs.skipped IS 'What it had to leave out.';
COMMENT ON COLUMN hookline.jobs.waiting_for IS 'What held up its last batch.';
COMMENT ON COLUMN hookline.jobs.error IS 'Why it ended early, or why it last skipped something.';
COMMENT ON COLUMN hookline.jobs.created_at IS 'When it was asked for.';
COMMENT ON COLUMN hookline.jobs.started_at IS 'When its first batch began.';
COMMENT ON COLUMN hookline.jobs.finished_at IS 'When it ended.';

-- A long turn is no fault as long as some job has one.
CREATE OR REPLACE FUNCTION hookline_internal.job_checks() RETURNS TABLE (name text, ok boolean, detail text, hint text)
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT 'jobs', NOT is_stuck, CASE WHEN is_stuck THEN 'a job is due, and none has run for a minute' ELSE 'no job is held up' END,
           'Check the rows paused and workers. Jobs also need a free slot of max_worker_processes.'
    FROM (SELECT coalesce(greatest(min(o.due_at), max(j.updated_at) FILTER (WHERE j.started_at IS NOT NULL))
                          < clock_timestamp() - interval '1 min', false)
          FROM hookline_internal.open_jobs o JOIN hookline_internal.jobs j USING (id)) found (is_stuck)
$$;
