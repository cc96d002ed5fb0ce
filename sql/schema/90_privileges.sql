REVOKE ALL ON ALL FUNCTIONS IN SCHEMA hookline, hookline_internal FROM PUBLIC;

GRANT EXECUTE ON FUNCTION hookline_internal.send_row TO PUBLIC;

GRANT USAGE ON SCHEMA hookline TO hookline_sender, hookline_reader, hookline_inbox, hookline_portal, hookline_admin;
GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA hookline TO hookline_admin;

GRANT EXECUTE ON FUNCTION
    hookline.send(text, text, anycompatible, text, text, text, timestamptz, text),
    hookline.send(bigint, text, anycompatible, text, text, text, timestamptz, text),
    hookline.send(uuid, text, anycompatible, text, text, text, timestamptz, text),
    hookline.send_once(text, text, anycompatible, text, text, text, timestamptz, text),
    hookline.send_once(bigint, text, anycompatible, text, text, text, timestamptz, text),
    hookline.send_once(uuid, text, anycompatible, text, text, text, timestamptz, text),
    hookline.cancel_message
TO hookline_sender;

GRANT EXECUTE ON FUNCTION
    hookline.sign(text, bigint, text, text), hookline.sign(text, bigint, bytea, text), hookline.verify, hookline.receive,
    hookline.claim_inbox, hookline.complete_inbox, hookline.fail_inbox
TO hookline_inbox;

GRANT SELECT ON ALL TABLES IN SCHEMA hookline TO hookline_reader;
GRANT EXECUTE ON FUNCTION hookline.explain_message, hookline.asyncapi, hookline.typescript TO hookline_reader;
GRANT EXECUTE ON FUNCTION hookline.metrics, hookline.stats, hookline.stats_series TO hookline_reader;
-- The views call these. Without USAGE on their schema, a reader cannot call them any other way.
GRANT EXECUTE ON FUNCTION
    hookline_internal.checks, hookline_internal.data_of, hookline_internal.effective_settings,
    hookline_internal.in_flight, hookline_internal.readable, hookline_internal.runtime,
    hookline_internal.payload_of, hookline_internal.presets
TO hookline_reader;

-- What pg_dump reads. This includes the secrets as they are stored.
GRANT USAGE ON SCHEMA hookline_internal TO hookline_backup;
GRANT SELECT ON ALL TABLES IN SCHEMA hookline_internal TO hookline_backup;
GRANT SELECT ON ALL SEQUENCES IN SCHEMA hookline_internal TO hookline_backup;

SELECT hookline_internal.installed();
