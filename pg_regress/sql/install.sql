-- This server does not preload the library, so nothing is delivered, and the install says so.
CREATE EXTENSION hookline;

-- The whole public API.
\pset format unaligned
SELECT format('%s(%s) -> %s', proname, pg_get_function_arguments(oid), pg_get_function_result(oid)) COLLATE "C" AS function
FROM pg_proc WHERE pronamespace = 'hookline'::regnamespace ORDER BY 1;

SELECT relname AS view, string_agg(attname, ', ' ORDER BY attnum) AS columns
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
WHERE relnamespace = 'hookline'::regnamespace GROUP BY 1 ORDER BY 1;
\pset format aligned

SELECT name, hint FROM hookline.health WHERE NOT ok;
