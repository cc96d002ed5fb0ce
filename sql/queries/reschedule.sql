UPDATE hookline_internal.queue q
SET due_at = w.due_at, attempts = w.attempts, last_error = coalesce(w.last_error, q.last_error)
FROM (SELECT unnest($1) AS tid, unnest($2) AS due_at, unnest($3) AS attempts, unnest($4) AS last_error) w
WHERE q.ctid = w.tid
