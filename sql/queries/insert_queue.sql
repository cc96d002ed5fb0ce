INSERT INTO hookline_internal.queue (id, tenant_id, endpoint_id, message_id, event_type, ordering_key, seq, created_at,
                                     body_bytes, due_at, attempts, last_error, is_test)
SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7), unnest($8),
       unnest($9), unnest($10), unnest($11), unnest($12), false
