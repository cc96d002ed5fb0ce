\set ON_ERROR_ROLLBACK on
\set SHOW_CONTEXT never
BEGIN;

-- The published test vector of Standard Webhooks, judged at its own time, later, and with another body.
\set key whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw
SELECT v.*
FROM (VALUES ('{"test": 2432232314}'::bytea, 0), ('{"test": 2432232314}', 301), ('{"test": 1}', 0)) request (body, age),
     hookline.verify(body, '{"Webhook-Id": "msg_p5jXN8AQM9LWM0D4loKWxJek", "Webhook-Timestamp": "1614265330",
                             "Webhook-Signature": "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="}',
                     ARRAY[:'key'], at => to_timestamp(1614265330 + age)) v;

-- A definition can be rerun.
SELECT hookline.create_source('shop', 'token', '{"a long token"}', '{"header": "x-token", "id": "json:id", "pull": true}')
FROM generate_series(1, 2);

-- An event, its repeat, a wrong token, a wrong method and an unknown source.
SELECT r.status, replace(r.response_body, coalesce(r.event_id, ''), 'evt_...') AS response_body, r.duplicate
FROM (VALUES ('shop', 'a long token', 'POST'), ('shop', 'a long token', 'POST'), ('shop', 'a guess', 'POST'),
             ('shop', 'a long token', 'GET'), ('bank', 'a long token', 'POST')) request (source, token, method),
     hookline.receive(source, jsonb_build_object('x-token', token, 'x-try', '1'), '{"id": 7, "type": "orders/paid"}', method) r;

SELECT source, type, dedupe_key, headers, payload, duplicates, status FROM hookline.inbox_events;
SELECT source, reason, body_bytes FROM hookline.inbox_rejections;

-- A token completes its event once.
SELECT id, token FROM hookline.claim_inbox('shop') \gset
SELECT hookline.complete_inbox(:'id', :'token') FROM generate_series(1, 2);
SELECT status, attempt FROM hookline.inbox_events;

SELECT hookline.replay_inbox(:'id');
SELECT state, reason FROM hookline.explain_message(:'id');

SELECT hookline.create_source('bank', 'stripe', '{}');
SELECT hookline.create_source('bank', 'stripe', '{whsec_abc}', '{"tolerence": "1 min"}');

ROLLBACK;
