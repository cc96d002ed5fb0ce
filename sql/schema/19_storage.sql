DO $$
DECLARE
    relation regclass;
BEGIN
    -- These swing between empty and huge. Truncation would take a lock that stalls every send.
    FOREACH relation IN ARRAY '{hookline_internal.outbox, hookline_internal.scheduled, hookline_internal.queue,
                                hookline_internal.changes, hookline_internal.chores,
                                hookline_internal.endpoint_health}'::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 500,
                        autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on, vacuum_truncate = off)', relation);
    END LOOP;
    -- Pruning can empty the end of these.
    FOREACH relation IN ARRAY '{hookline_internal.messages, hookline_internal.history, hookline_internal.inbox_events}'::regclass[] LOOP
        EXECUTE format('ALTER TABLE %s SET (vacuum_truncate = off)', relation);
    END LOOP;

    FOR relation IN
        SELECT oid FROM pg_class
        WHERE relnamespace = 'hookline_internal'::regnamespace AND relkind IN ('r', 'S') AND relname <> 'home'
        ORDER BY relname
    LOOP
        PERFORM pg_extension_config_dump(relation, '');
    END LOOP;
END
$$;
