\set ON_ERROR_ROLLBACK on
\set SHOW_CONTEXT never
BEGIN;

CREATE TABLE orders (id int, account_id text, total numeric);
INSERT INTO orders VALUES (1, 'acct_42', 24.00), (2, 'acct_7', 9.90);

-- A transaction sees its own sends, which is how an application tests them. Times are masked here.
CREATE VIEW sent AS
SELECT tenant_id, regexp_replace(body, '\d{4}-[-\dT:.]+Z', '<time>') AS body FROM hookline.messages ORDER BY created_at;

-- Data is a row, JSON, text that holds JSON, an array or a scalar. JSON and text keep their bytes.
SELECT count(hookline.send(o.account_id, 'order.paid', o)) FROM orders o;
SELECT hookline.send('acct_42', 'as.text', '{"z": 1,   "a": 123456789012345678901234567890}') AS id \gset
SELECT hookline.send('acct_42', 'as.jsonb', jsonb '{"z": 1,   "a": 2}') AS id \gset
SELECT hookline.send('acct_42', 'as.array', ARRAY[1, 2]) AS id \gset
SELECT hookline.send('acct_42', 'as.string', to_json(text 'hello')) AS id \gset

-- A tenant may be a number or a uuid. The subject names what the event is about.
SELECT hookline.send(42, 'user.deleted', '{}', subject => 'user:9') AS id \gset
SELECT hookline.send(uuid 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'ping', true) AS id \gset

-- What is rolled back was never sent.
SAVEPOINT undecided;
SELECT hookline.send('acct_42', 'never.seen', '{}') AS id \gset
ROLLBACK TO undecided;

TABLE sent;

-- An idempotency key makes a repeat return the first id.
SELECT hookline.send('acct_42', 'invoice.sent', '{"try": 1}', idempotency_key => 'invoice-1') AS first \gset
SELECT id = :'first' AS same_id, duplicate FROM hookline.send_once('acct_42', 'invoice.sent', '{"try": 2}', 'invoice-1');
SELECT data FROM hookline.messages WHERE idempotency_key = 'invoice-1';

-- A message can wait for its time, and be cancelled until it is sent.
SELECT hookline.send('acct_42', 'trial.ending', '{}', deliver_at => now() + interval '7 days') AS reminder \gset
SELECT undispatched, scheduled FROM hookline.queue;
SELECT hookline.cancel_message(:'reminder');
SELECT undispatched, scheduled FROM hookline.queue;

-- Errors start with a code.
SELECT hookline.send('acct_42', 'order paid', '{}');
SELECT hookline.send('acct_42', 'order.paid', 'not json');
SELECT hookline.send('acct_42', 'order.paid', to_json(repeat('x', 2000000)));
SELECT hookline.send('', 'order.paid', '{}');
SELECT hookline.send('acct_42', 'order.paid', NULL);
\echo :LAST_ERROR_SQLSTATE

ROLLBACK;
