\set ON_ERROR_ROLLBACK on
\set SHOW_CONTEXT never
BEGIN;

-- The published test vectors of Standard Webhooks and of Svix.
\set hmac_key whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw
\set ed25519_key whsk_6Xb/dCcHpPea21PS1N9VY/NZW723CEc77N4rJCubMbfVKIDij2HKpMKkioLlX0dRqSKJp4AJ6p9lMicMFs6Kvg==
SELECT hookline.sign('msg_p5jXN8AQM9LWM0D4loKWxJek', 1614265330, '{"test": 2432232314}', key)
FROM (VALUES (:'hmac_key'), (:'ed25519_key')) keys (key);

-- For ed25519, only the public key ever comes back.
SELECT * FROM hookline.create_endpoint('acct_42', 'https://bank.test/', id => 'bank', signing => 'ed25519', secret => :'ed25519_key');
SELECT * FROM hookline.endpoint_secret('bank');

-- After a rotation the old secret also signs, for the overlap.
SELECT * FROM hookline.create_endpoint('acct_42', 'https://shop.test/', id => 'shop', secret => :'hmac_key');
SELECT hookline.rotate_secret('shop', overlap => '1h', secret => 'a second secret, as plain text');
SELECT scheme, secret, previous -> 0 ->> 'secret' AS previous FROM hookline.endpoint_secret('shop');

SELECT hookline.rotate_secret('shop', secret => 'too short');

ROLLBACK;
