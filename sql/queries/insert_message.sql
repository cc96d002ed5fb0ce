WITH message AS (
    INSERT INTO hookline_internal.messages (seq, id, tenant_id, event_type, body, body_bytes, enveloped, created_at,
                                            deliver_at, subject, ordering_key, idempotency_key, traceparent, only_endpoint, version,
                                            hides_subject)
    VALUES (nextval('hookline_internal.send_order'), $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)
    RETURNING seq, ctid AS message_at
)
INSERT INTO hookline_internal.outbox (seq, due_at, body_bytes, to_park, released, message_at, tenant_id, message_id)
SELECT seq, greatest($7, $8), $5, ($8 > $7) IS TRUE, false, message_at, $2, $1 FROM message WHERE $13 IS NULL
