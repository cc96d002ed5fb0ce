\set ON_ERROR_STOP on

BEGIN;
INSERT INTO orders (account, total) VALUES ('acme', 2400) RETURNING id \gset
SELECT hookline.send(account, 'order.paid', orders, subject => 'order:' || id) FROM orders WHERE id = :id;
COMMIT;
