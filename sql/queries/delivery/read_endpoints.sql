-- A worker keeps an endpoint until one of the two rows is written again, so this must depend on no other.
SELECT w.place, e.*
FROM (SELECT generate_series(0, cardinality($1) - 1) AS place, unnest($1) AS tenant_id, unnest($2) AS id) w,
LATERAL (SELECT x.xmin AS written_by,
                CASE WHEN x.destination IS NOT NULL THEN (
                    SELECT c.xmin FROM hookline_internal.connections c WHERE c.name = x.destination ->> 'connection') END,
                CASE WHEN x.destination IS NOT NULL THEN (
                    SELECT to_jsonb(c) FROM hookline_internal.connections c WHERE c.name = x.destination ->> 'connection') END,
                x AS endpoint
         FROM hookline_internal.endpoints x WHERE x.id = w.id AND x.tenant_id = w.tenant_id OFFSET 0) e
