-- No table has a foreign key: the hot ones cannot afford them, and a restore loads tables in any order.
-- Keys are COLLATE "C" so that ids sort by time and compare quickly under any database locale.

-- The order of sends. CACHE 1 makes it the order of the calls across all connections.
CREATE SEQUENCE hookline_internal.send_order CACHE 1;

CREATE TABLE hookline_internal.settings (
    name  text COLLATE "C" PRIMARY KEY,
    value text NOT NULL
);

-- Holds a row while hookline.pause() is in force.
CREATE TABLE hookline_internal.pause (
    only_row  boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    paused_at timestamptz NOT NULL DEFAULT now()
);

-- The database that this data may be delivered from. It is never dumped, so a copy has no row, or
-- the row of its original. There is no key, so that concurrent first uses do not wait for each other.
CREATE TABLE hookline_internal.home (
    system_identifier bigint NOT NULL,
    database_oid      oid    NOT NULL,
    database_name     text   NOT NULL
);
ALTER TABLE hookline_internal.home REPLICA IDENTITY FULL;

-- Keeps endpoint ids unique across tenants, while every key of endpoints itself includes the tenant.
CREATE TABLE hookline_internal.endpoint_ids (
    id text COLLATE "C" PRIMARY KEY
);

CREATE TABLE hookline_internal.endpoints (
    id               text COLLATE "C" NOT NULL,
    tenant_id        text COLLATE "C" NOT NULL,
    url              text,
    destination      jsonb CHECK ((destination IS NULL) <> (url IS NULL)),
    description      text,
    event_types      text[],
    filter           jsonb,
    timeout          interval,
    retry_policy     jsonb,
    rate_limit       jsonb,
    max_in_flight    integer,
    legacy_signature jsonb,
    metadata         jsonb,
    version          text COLLATE "C",
    payload_mode     text NOT NULL,
    transform        jsonb,
    batch            jsonb,
    signing          text NOT NULL,
    -- Each of these is sealed on its own when there are encryption keys.
    secret           text NOT NULL,
    previous_secrets jsonb NOT NULL,
    headers          text,
    auth             text,
    tls              text,
    -- What may be known of the sealed columns without opening them.
    header_names     text[],
    auth_type        text,
    file_backed      text[] NOT NULL,

    status           text NOT NULL CHECK (status IN ('enabled', 'paused', 'disabled')),
    -- Who paused or disabled it. The portal cannot undo what an operator did.
    stopped_by       text CHECK (stopped_by IN ('operator', 'customer', 'failures')),
    disabled_reason  text,
    disabled_at      timestamptz,
    -- Past periods of being disabled, as [from, until] pairs: a late fan-out skips events due in one.
    disabled_periods jsonb NOT NULL,
    verified_at      timestamptz,
    -- A new epoch discards endpoint_health without touching the row that the worker writes.
    health_epoch     bigint NOT NULL,
    created_at       timestamptz NOT NULL,
    updated_at       timestamptz NOT NULL,
    PRIMARY KEY (id, tenant_id)
);
CREATE INDEX endpoints_by_tenant ON hookline_internal.endpoints (tenant_id, created_at, id);
CREATE INDEX endpoints_by_age ON hookline_internal.endpoints (created_at, id);
CREATE INDEX endpoints_by_connection ON hookline_internal.endpoints ((destination ->> 'connection')) WHERE destination IS NOT NULL;

CREATE TABLE hookline_internal.connections (
    name             text COLLATE "C" PRIMARY KEY,
    type             text NOT NULL,
    config           jsonb NOT NULL,
    -- These two are sealed when there are encryption keys.
    credentials      text,
    tls              text,
    credential_names text[] NOT NULL,
    created_at       timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated_at       timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Apart from endpoints, so that an admin's open transaction never holds up the circuit breaker.
CREATE TABLE hookline_internal.endpoint_health (
    endpoint_id          text COLLATE "C" NOT NULL,
    tenant_id            text COLLATE "C" NOT NULL,
    epoch                bigint  NOT NULL,
    consecutive_failures integer NOT NULL,
    failing_since        timestamptz,
    open_until           timestamptz,
    failed_probes        integer NOT NULL,
    PRIMARY KEY (tenant_id, endpoint_id)
);

CREATE TABLE hookline_internal.messages (
    seq             bigint NOT NULL,
    created_at      timestamptz NOT NULL,
    deliver_at      timestamptz,
    cancelled_at    timestamptz,
    erased_at       timestamptz,
    -- The rank of the version that was newest.
    version         bigint,
    body_bytes      integer NOT NULL,
    enveloped       boolean NOT NULL,
    hides_subject   boolean NOT NULL DEFAULT false,
    -- Set for a test send, which no other endpoint may ever get.
    only_endpoint   text COLLATE "C",
    id              text COLLATE "C" NOT NULL,
    tenant_id       text COLLATE "C" NOT NULL,
    event_type      text COLLATE "C" NOT NULL,
    subject         text COLLATE "C",
    ordering_key    text COLLATE "C",
    idempotency_key text COLLATE "C",
    traceparent     text,
    body            text,
    PRIMARY KEY (id, tenant_id)
);
CREATE INDEX messages_by_tenant ON hookline_internal.messages (tenant_id, id);
CREATE INDEX messages_by_subject ON hookline_internal.messages (subject, tenant_id, id)
    WHERE subject IS NOT NULL;
CREATE UNIQUE INDEX messages_by_idempotency_key ON hookline_internal.messages (tenant_id, idempotency_key)
    WHERE idempotency_key IS NOT NULL;

-- Messages that await fan-out. A row stays until the worker writes its deliveries, so a prompt
-- first attempt never enters the queue.
CREATE TABLE hookline_internal.outbox (
    seq        bigint NOT NULL,
    due_at     timestamptz NOT NULL,
    body_bytes integer NOT NULL,
    -- A message with a deliver_at goes to scheduled, and comes back released, with a new seq.
    to_park    boolean NOT NULL,
    released   boolean NOT NULL,
    -- Where the message was stored. It saves a search, unless the row has moved since.
    message_at tid,
    tenant_id  text COLLATE "C" NOT NULL,
    message_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (tenant_id, seq)
);
CREATE INDEX outbox_released ON hookline_internal.outbox (message_id) WHERE released;

CREATE TABLE hookline_internal.scheduled (
    seq        bigint NOT NULL,
    due_at     timestamptz NOT NULL,
    body_bytes integer NOT NULL,
    tenant_id  text COLLATE "C" NOT NULL,
    message_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (tenant_id, due_at, seq)
);

-- Open deliveries.
CREATE TABLE hookline_internal.queue (
    seq          bigint NOT NULL,
    created_at   timestamptz NOT NULL,
    -- NULL behind an earlier delivery with the same ordering key. Only the worker sets it then.
    due_at       timestamptz,
    attempts     integer NOT NULL,
    body_bytes   integer NOT NULL,
    is_test      boolean NOT NULL,
    id           text COLLATE "C" NOT NULL,
    tenant_id    text COLLATE "C" NOT NULL,
    endpoint_id  text COLLATE "C" NOT NULL,
    message_id   text COLLATE "C" NOT NULL,
    event_type   text COLLATE "C" NOT NULL,
    ordering_key text COLLATE "C",
    replay_of    text COLLATE "C",
    last_error   text,
    PRIMARY KEY (id, tenant_id)
);
CREATE INDEX queue_by_tenant ON hookline_internal.queue (tenant_id, id);
CREATE INDEX queue_by_endpoint ON hookline_internal.queue (endpoint_id, id);
CREATE INDEX queue_by_message ON hookline_internal.queue (message_id);
CREATE INDEX queue_replays ON hookline_internal.queue (replay_of) WHERE replay_of IS NOT NULL;
CREATE INDEX queue_due ON hookline_internal.queue (tenant_id, endpoint_id, is_test, due_at, seq)
    WHERE due_at IS NOT NULL;
-- The first entry of a key is its head if it has one, and else the delivery that should become it.
CREATE INDEX queue_in_order ON hookline_internal.queue (tenant_id, endpoint_id, ordering_key, (due_at IS NULL), seq)
    WHERE ordering_key IS NOT NULL;

-- A row is an attempt (number is set), the end of a delivery (status is set), or usually both.
CREATE TABLE hookline_internal.history (
    created_at       timestamptz NOT NULL,
    started_at       timestamptz,
    ended_at         timestamptz NOT NULL,
    number           integer,
    attempts         integer NOT NULL,
    status_code      integer,
    id               text COLLATE "C" NOT NULL,
    delivery_id      text COLLATE "C" NOT NULL,
    tenant_id        text COLLATE "C" NOT NULL,
    endpoint_id      text COLLATE "C" NOT NULL,
    message_id       text COLLATE "C" NOT NULL,
    event_type       text COLLATE "C" NOT NULL,
    replay_of        text COLLATE "C",
    status           text,
    url              text,
    error_kind       text,
    error            text,
    remote_addr      text,
    batch_id         text,
    worker           text,
    response_headers text,
    response_body    bytea,
    PRIMARY KEY (id, tenant_id)
);
CREATE INDEX history_by_delivery ON hookline_internal.history (delivery_id);
CREATE INDEX history_by_message ON hookline_internal.history (message_id);
CREATE INDEX history_attempts_by_tenant ON hookline_internal.history (tenant_id, id);
CREATE INDEX history_attempts_by_endpoint ON hookline_internal.history (endpoint_id, id) WHERE number IS NOT NULL;
CREATE INDEX history_by_batch ON hookline_internal.history (batch_id) WHERE batch_id IS NOT NULL;
CREATE INDEX history_ends_by_tenant ON hookline_internal.history (tenant_id, delivery_id) WHERE status IS NOT NULL;
CREATE INDEX history_ends_by_endpoint ON hookline_internal.history (endpoint_id, delivery_id) WHERE status IS NOT NULL;
CREATE INDEX history_dead ON hookline_internal.history (delivery_id) WHERE status = 'dead';
-- Failures are rare among successes, and are what people look for.
CREATE INDEX history_failures_by_tenant ON hookline_internal.history (tenant_id, status, delivery_id) WHERE status IN ('dead', 'cancelled');
CREATE INDEX history_failures_by_endpoint ON hookline_internal.history (endpoint_id, status, delivery_id) WHERE status IN ('dead', 'cancelled');
CREATE INDEX history_replays ON hookline_internal.history (replay_of) WHERE replay_of IS NOT NULL;

-- Tells the worker that what it holds in memory about a tenant is out of date.
CREATE TABLE hookline_internal.changes (
    seq       bigint NOT NULL PRIMARY KEY,
    tenant_id text COLLATE "C" NOT NULL
);

-- What only the worker can do without a race: choose the head of an ordering key or, with no key,
-- cancel what it queued for an endpoint (with none named, for any) while that was being deleted.
CREATE TABLE hookline_internal.chores (
    seq          bigint NOT NULL DEFAULT nextval('hookline_internal.send_order'),
    tenant_id    text COLLATE "C" NOT NULL,
    endpoint_id  text COLLATE "C",
    ordering_key text COLLATE "C",
    PRIMARY KEY (tenant_id, seq)
);

CREATE TABLE hookline_internal.operational_events (
    id          text COLLATE "C" PRIMARY KEY,
    created_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    type        text NOT NULL,
    tenant_id   text COLLATE "C",
    endpoint_id text COLLATE "C",
    data        jsonb NOT NULL
);
CREATE INDEX operational_events_by_tenant ON hookline_internal.operational_events (tenant_id, id);
CREATE INDEX operational_events_by_endpoint ON hookline_internal.operational_events (endpoint_id, id);

CREATE TABLE hookline_internal.audit_log (
    id         text COLLATE "C" PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    role       text NOT NULL,
    actor      text,
    action     text NOT NULL,
    tenant_id  text COLLATE "C",
    object_id  text COLLATE "C",
    old_values jsonb,
    new_values jsonb
);
CREATE INDEX audit_log_by_tenant ON hookline_internal.audit_log (tenant_id, id);
CREATE INDEX audit_log_by_object ON hookline_internal.audit_log (object_id, id);
