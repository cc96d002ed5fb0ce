-- The other ways to write a watched row's subject and tenant, which erasure must find as well. 0.1.0 stored them as the
-- writer's session showed them, and a caller may build a subject in any time zone.

-- The type under any domains, and the length of a char(n).
CREATE OR REPLACE FUNCTION hookline_internal.column_type(source regclass, column_name name, OUT type regtype, OUT width integer)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    WITH RECURSIVE layer (type, modifier, depth) AS (
        SELECT atttypid, atttypmod, 0 FROM pg_attribute WHERE attrelid = source AND attname = column_name
        UNION ALL SELECT t.typbasetype, t.typtypmod, l.depth + 1 FROM layer l JOIN pg_type t ON t.oid = l.type AND t.typtype = 'd'
    )
    SELECT l.type, CASE WHEN l.type = 'bpchar'::regtype THEN l.modifier - 4 END
    INTO type, width FROM layer l ORDER BY l.depth DESC LIMIT 1;
END
$$;

CREATE OR REPLACE FUNCTION hookline_internal.padded_tenants(tenant_id text) RETURNS text[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT ARRAY(SELECT DISTINCT rpad(padded_tenants.tenant_id, c.width)
                 FROM hookline_internal.watches w, hookline_internal.column_type(w.source, w.tenant_column) c
                 WHERE c.width > length(padded_tenants.tenant_id))
$$;

-- The SET clauses also undo set_config. Each type depends on only one of those settings.
CREATE OR REPLACE FUNCTION hookline_internal.value_spellings(value anyelement, own_time_zone text) RETURNS SETOF text
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
SET DateStyle = 'ISO' SET TimeZone = 'UTC' SET IntervalStyle = 'postgres' SET bytea_output = 'hex' AS $$
DECLARE
    setting record;
BEGIN
    FOR setting IN
        SELECT 'TimeZone' AS name, unnest(ARRAY['UTC', own_time_zone]) AS choice
        UNION ALL SELECT 'TimeZone', hours::text FROM generate_series(-12, 14, 0.25) hours
                  WHERE pg_typeof(value) IN ('timestamptz'::regtype, 'tstzrange'::regtype)
        UNION ALL SELECT 'IntervalStyle', unnest('{postgres_verbose, sql_standard, iso_8601}'::text[])
        UNION ALL SELECT 'bytea_output', 'escape'
    LOOP
        PERFORM set_config(setting.name, setting.choice, true);
        RETURN QUERY SELECT to_json(value) #>> '{}';
    END LOOP;
END
$$;

CREATE OR REPLACE FUNCTION hookline_internal.key_part_spellings(part text, type regtype, width integer) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    spellings text[];
BEGIN
    IF width > length(part) THEN
        RETURN ARRAY[part, rpad(part, width)];
    ELSIF type = ANY ('{timestamptz, tstzrange, tsrange, daterange, interval, bytea}'::regtype[]) THEN
        EXECUTE format('SELECT ARRAY(SELECT hookline_internal.value_spellings($1::%s, $2) UNION SELECT $1)', type)
        INTO spellings USING part, current_setting('TimeZone');
    END IF;
    RETURN coalesce(spellings, ARRAY[part]);
EXCEPTION WHEN data_exception THEN
    RETURN ARRAY[part];
END
$$;

-- Includes the subject itself.
CREATE OR REPLACE FUNCTION hookline_internal.subject_spellings(subject text) RETURNS text[]
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
DECLARE
    spellings text[] := ARRAY[subject];
    key record;
    parts text[];
    starts text[];
BEGIN
    FOR key IN
        SELECT w.event_prefix || ':' AS prefix, array_agg(c.type ORDER BY k.place) AS types, array_agg(c.width ORDER BY k.place) AS widths,
               string_agg(CASE t.typcategory WHEN 'R' THEN '(empty|[^,]*,[^,]*)' WHEN 'S' THEN '(.*)' ELSE '([^,]*)' END, ',' ORDER BY k.place) AS pattern
        FROM hookline_internal.watches w JOIN pg_constraint p ON p.conrelid = w.source AND p.contype = 'p',
             unnest(p.conkey) WITH ORDINALITY k (attnum, place), pg_attribute a, hookline_internal.column_type(w.source, a.attname) c, pg_type t
        WHERE starts_with(subject, w.event_prefix || ':') AND a.attrelid = w.source AND a.attnum = k.attnum AND t.oid = c.type
        GROUP BY w.source
    LOOP
        parts := regexp_match(substr(subject, length(key.prefix) + 1) COLLATE "C", '^' || key.pattern || '$');
        CONTINUE WHEN parts IS NULL;
        starts := ARRAY[key.prefix];
        FOR place IN 1 .. cardinality(parts) LOOP
            starts := ARRAY(SELECT head || tail FROM hookline_internal.key_part_spellings(parts[place], key.types[place], key.widths[place]) tails,
                                                     unnest(tails) tail, unnest(starts) head);
            EXIT WHEN place = cardinality(parts);
            -- Two times have thousands of spellings between them, so from there on only what is stored is followed.
            IF cardinality(starts) >= 1000 THEN
                starts := ARRAY(SELECT DISTINCT r.head FROM hookline_internal.stores() s, hookline_internal.in_store(s.store, false, $q$
                    SELECT head FROM unnest($1) head
                    WHERE EXISTS (SELECT FROM hookline_internal.messages m WHERE m.subject >= head || ',' AND m.subject < head || '-')$q$,
                    starts) r (head text));
            END IF;
            starts := ARRAY(SELECT head || ',' FROM unnest(starts) head);
        END LOOP;
        spellings := spellings || starts;
    END LOOP;
    RETURN spellings;
END
$$;
