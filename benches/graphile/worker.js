// Usage: node worker.js URL OPTIONS_JSON   Sends a signed webhook for each job, from the first line on stdin.
const { createHmac, createSecretKey, randomBytes } = require("node:crypto");
const { once } = require("node:events");
const { Logger, run, runMigrations } = require("graphile-worker");
const { Pool } = require("undici");

const TIMEOUT_MS = 15_000;

const url = new URL(process.argv[2]);
/** @type {GraphileConfig.WorkerOptions} */
const options = JSON.parse(process.argv[3]);

// The endpoint and its key stay in memory, so that a job costs no query of its own.
const key = createSecretKey(randomBytes(32));
const pool = new Pool(url.origin, {
  connections: options.concurrentJobs,
  headersTimeout: TIMEOUT_MS,
  bodyTimeout: TIMEOUT_MS,
});

/**
 * Uses dispatch(), undici's fastest call: it makes no stream for the response.
 * @param {Record<string, string>} headers
 * @param {string} body
 * @returns {Promise<number>} the status code
 */
function post(headers, body) {
  return new Promise((resolve, reject) => {
    let status = 0;
    pool.dispatch(
      { method: "POST", path: url.pathname, headers, body },
      {
        onConnect() {},
        onHeaders(code) {
          status = code;
          return true;
        },
        onData: () => true,
        onComplete: () => resolve(status),
        onError: reject,
      },
    );
  });
}

/** @type {import("graphile-worker").Task} */
async function webhook(payload, { job }) {
  const { body } = /** @type {{body: string}} */ (payload);
  const timestamp = String(Math.floor(Date.now() / 1000));
  const signature = createHmac("sha256", key).update(`${job.id}.${timestamp}.${body}`).digest("base64");
  const headers = {
    "content-type": "application/json",
    "webhook-id": job.id,
    "webhook-timestamp": timestamp,
    "webhook-signature": `v1,${signature}`,
  };
  const status = await post(headers, body);
  if (status < 200 || status > 299) throw new Error(`the receiver answered ${status}`);
}

async function main() {
  const logger = new Logger(() => (level, message) => {
    if (level === "error") console.error(message);
  });
  const preset = { worker: { ...options, logger } };
  await runMigrations({ preset });
  console.log("ready");
  await once(process.stdin, "data");
  process.stdin.on("end", () => process.exit());
  const runner = await run({ preset, taskList: { webhook }, crontab: "", noHandleSignals: true });
  console.log("running");
  await runner.promise;
}

main();
