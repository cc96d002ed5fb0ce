SET LOCAL search_path = pg_catalog, pg_temp;

CREATE SCHEMA hookline;
COMMENT ON SCHEMA hookline IS 'Hookline''s public API.';

CREATE SCHEMA hookline_internal;
COMMENT ON SCHEMA hookline_internal IS 'Hookline''s tables and helpers. Not an API: they change between versions.';

DO $$
DECLARE
    role_name text;
BEGIN
    FOREACH role_name IN ARRAY ARRAY['hookline_sender', 'hookline_reader', 'hookline_inbox',
                                     'hookline_portal', 'hookline_backup', 'hookline_admin'] LOOP
        BEGIN
            EXECUTE format('CREATE ROLE %I NOLOGIN', role_name);
            IF role_name = 'hookline_admin' THEN
                GRANT hookline_sender, hookline_reader, hookline_inbox, hookline_portal TO hookline_admin;
            END IF;
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            -- Roles are cluster-wide: another database's install made this one.
            NULL;
        END;
    END LOOP;
END
$$;
