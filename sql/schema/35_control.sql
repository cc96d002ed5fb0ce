CREATE FUNCTION hookline.configure(name text, value text) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_configure';
COMMENT ON FUNCTION hookline.configure(text, text) IS
    'Changes a setting of this database from the commit on; NULL resets it. Returns the value now in force.';

CREATE FUNCTION hookline.configure(name text, value boolean) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_configure';
COMMENT ON FUNCTION hookline.configure(text, boolean) IS 'configure, for a boolean value.';

CREATE FUNCTION hookline.configure(name text, value bigint) RETURNS text
LANGUAGE c AS 'MODULE_PATHNAME', 'hookline_configure';
COMMENT ON FUNCTION hookline.configure(text, bigint) IS 'configure, for an integer value.';

CREATE FUNCTION hookline_internal.save_setting(setting text, new_value text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    old_value text := (SELECT value FROM hookline_internal.settings WHERE name = setting FOR UPDATE);
BEGIN
    IF old_value IS NOT DISTINCT FROM new_value THEN
        RETURN;
    ELSIF new_value IS NULL THEN
        DELETE FROM hookline_internal.settings WHERE name = setting;
    ELSE
        INSERT INTO hookline_internal.settings (name, value) VALUES (setting, new_value)
        ON CONFLICT (name) DO UPDATE SET value = new_value;
    END IF;
    PERFORM hookline_internal.audit('configure', NULL, setting, jsonb_build_object('value', old_value),
                                    jsonb_build_object('value', new_value));
    PERFORM hookline_internal.wake(NULL);
END
$$;

CREATE FUNCTION hookline.pause() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO hookline_internal.pause DEFAULT VALUES ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM hookline_internal.audit('pause', NULL, NULL);
    PERFORM hookline_internal.wake(NULL);
    RETURN true;
END
$$;
COMMENT ON FUNCTION hookline.pause IS
    'Holds all delivery in this database; send goes on storing. Returns whether anything changed.';

CREATE FUNCTION hookline.resume() RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was_copy boolean := hookline_internal.is_copy();
BEGIN
    DELETE FROM hookline_internal.pause;
    IF NOT (FOUND OR was_copy) THEN
        RETURN false;
    END IF;
    PERFORM hookline_internal.claim_home();
    PERFORM hookline_internal.audit('resume', NULL, NULL);
    PERFORM hookline_internal.wake(NULL);
    RETURN true;
END
$$;
COMMENT ON FUNCTION hookline.resume IS
    'Ends a pause, also the one that a restored or cloned database starts in. Returns whether anything changed.';

CREATE FUNCTION hookline.process(max_time interval DEFAULT '25s')
RETURNS TABLE (dispatched bigint, attempted bigint, succeeded bigint, failed bigint)
LANGUAGE c ROWS 1 AS 'MODULE_PATHNAME', 'hookline_process';
COMMENT ON FUNCTION hookline.process IS
    'Does all due work and returns what it did, for servers that cannot preload the library.';
