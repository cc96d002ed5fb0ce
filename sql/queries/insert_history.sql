INSERT INTO hookline_internal.history (id, delivery_id, tenant_id, endpoint_id, message_id, event_type, replay_of,
                                       created_at, status, attempts, number, started_at, ended_at, url, status_code,
                                       error_kind, error, remote_addr, response_headers, response_body, batch_id, worker)
SELECT unnest($1), unnest($2), unnest($3), unnest($4), unnest($5), unnest($6), unnest($7),
       unnest($8), unnest($9), unnest($10), unnest($11), unnest($12), unnest($13), unnest($14), unnest($15),
       unnest($16), unnest($17), unnest($18), unnest($19), unnest($20), unnest($21), $22
