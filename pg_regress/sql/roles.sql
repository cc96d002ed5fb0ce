\set ON_ERROR_ROLLBACK on
\set SHOW_CONTEXT never
BEGIN;

CREATE ROLE regress_app IN ROLE hookline_sender;
CREATE ROLE regress_support IN ROLE hookline_reader;
CREATE ROLE regress_stranger;
SELECT id FROM hookline.create_endpoint('acct_42', 'https://shop.test/', '{order.*}', id => 'shop');

SET ROLE regress_app;
SELECT hookline.send('acct_42', 'user.created', '{}') AS message \gset
SELECT count(*) FROM hookline.messages;
SELECT hookline.delete_endpoint('shop');

SET ROLE regress_support;
SELECT event_type FROM hookline.messages;
SELECT * FROM hookline.explain_message(:'message');
SELECT hookline.endpoint_secret('shop');
SELECT hookline.send('acct_42', 'user.created', '{}');

SET ROLE regress_stranger;
SELECT count(*) FROM hookline.endpoints;

ROLLBACK;
