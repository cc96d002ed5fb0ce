\set ON_ERROR_ROLLBACK on
\set SHOW_CONTEXT never
BEGIN;

SELECT name, default_value FROM hookline.settings;

-- A value is text, a boolean or an integer.
SELECT hookline.configure('timeout', '30s');
SELECT hookline.configure('envelope', false);
SELECT hookline.configure('max_in_flight', 8);
SELECT name, value, default_value FROM hookline.settings WHERE value <> default_value;

SELECT hookline.send('acct_42', 'order.paid', '{"total": 5}') AS id \gset
SELECT body FROM hookline.messages;

-- NULL resets.
SELECT hookline.configure('timeout', NULL);

SELECT hookline.configure('timeout', 'soon');
SELECT hookline.configure('time_out', '1s');

SELECT hookline.pause();
SELECT ok, hint FROM hookline.health WHERE name = 'paused';
SELECT hookline.resume();

ROLLBACK;
