\set ON_ERROR_ROLLBACK on
\set SHOW_CONTEXT never
BEGIN;

-- The id and the secret are generated unless they are given.
SELECT id ~ '^ep_\w{26}$' AS has_id, secret ~ '^whsec_.{44}$' AS has_secret
FROM hookline.create_endpoint('acct_7', 'https://seven.test/hooks');

SELECT * FROM hookline.create_endpoint('acct_42', 'https://shop.test/hooks', '{order.*, *.deleted}',
    id => 'shop', secret => 'the old sender''s secret', timeout => '5s', headers => '{"X-Shop": "42"}',
    auth => '{"type": "bearer", "token": "t0ken"}',
    retry_policy => '{"kind": "exponential", "initial": "1s", "max": "1h", "max_attempts": 12}');

-- The view shows no secret, credential or header value.
\x on
SELECT url, status, event_types, timeout, header_names, auth_type, retry_policy FROM hookline.endpoints WHERE id = 'shop';
\x off

-- An update replaces whole keys; null clears one.
SELECT hookline.update_endpoint('shop', '{"url": "https://shop.test/v2", "timeout": null}');
SELECT hookline.update_endpoint('shop', '{"url": "https://shop.test/v2"}');
SELECT url, timeout FROM hookline.endpoints WHERE id = 'shop';

SELECT hookline.pause_endpoint('shop');
SELECT hookline.disable_endpoint('shop', 'unpaid invoice');
SELECT status, disabled_reason FROM hookline.endpoints WHERE id = 'shop';
SELECT hookline.enable_endpoint('shop');

-- Faults are refused when they are saved.
SELECT hookline.create_endpoint('acct_42', 'http://shop.test/hooks');
SELECT hookline.create_endpoint('acct_42', 'https://127.0.0.1/hooks');
SELECT hookline.create_endpoint('acct_42', 'https://shop.test/hooks', '{ord*}');
SELECT hookline.create_endpoint('acct_42', 'https://shop.test/hooks', id => 'shop');
SELECT hookline.update_endpoint('shop', '{"headers": {"Authorization": "Bearer t0ken"}}');
SELECT hookline.update_endpoint('shop', '{"retry_policy": {"kind": "schedule", "delays": ["1s", "a while"]}}');
SELECT hookline.update_endpoint('shop', '{"filter": {"all": [{"path": "data.total", "op": "above", "value": 1}]}}');
SELECT hookline.update_endpoint('missing', '{}');

SELECT hookline.delete_endpoint('shop');
SELECT hookline.delete_endpoint('shop');

SELECT action FROM hookline.audit_log WHERE object_id = 'shop' ORDER BY created_at;

ROLLBACK;
