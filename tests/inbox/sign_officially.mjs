// Signs standard input with Stripe's and GitHub's own packages. Arguments: their node_modules folder, and the secret.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const [modules, secret] = process.argv.slice(2);
const payload = readFileSync(0, "utf8");
const Stripe = createRequire(`${modules}/`)("stripe");
const { sign } = await import(pathToFileURL(`${modules}/@octokit/webhooks-methods/dist-node/index.js`).href);

console.log(
  JSON.stringify({
    stripe: { "Stripe-Signature": Stripe.webhooks.generateTestHeaderString({ payload, secret }) },
    github: { "X-Hub-Signature-256": await sign(secret, payload), "X-GitHub-Delivery": "d1", "X-GitHub-Event": "issues" },
  }),
);
