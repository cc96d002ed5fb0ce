// The options that one input holds.

import { parseJson } from "../json";
import { h } from "../ui/dom";
import { Labelled, textInput } from "../ui/inputs";
import type { Field } from "./field";

interface Option {
  label: string;
  kind: "text" | "json";
  example: string;
  hint?: string;
}

const text = (label: string, example: string, hint?: string): Option => ({ label, kind: "text", example, hint });
const json = (label: string, example: string, hint?: string): Option => ({ label, kind: "json", example, hint });

const WRITE_ONLY = "Leave it empty to keep what is stored.";

const OPTIONS: Record<string, Option> = {
  url: text("Endpoint URL", "https://example.com/webhooks", "Events are sent here as signed POST requests."),
  description: text("Description", "What this endpoint is for (optional)"),
  filter: json(
    "Filter",
    '{"path": "data.total", "op": "gte", "value": 1000}',
    "Only events that match are sent. Operators: eq, ne, gt, gte, lt, lte, in, not_in, contains, starts_with, " +
      "ends_with, exists. Combine rules with all, any and not.",
  ),
  tls: json("TLS certificates", '{"ca_cert": "...", "client_cert": "...", "client_key": "..."}', WRITE_ONLY),
  signing: text("Signing scheme", "hmac", "hmac or ed25519. A change replaces the secret at once."),
  secret: text("Your own secret", "whsec_...", WRITE_ONLY),
  timeout: text("Timeout", "15s"),
  retry_policy: json("Retry policy", '{"kind": "fixed", "delay": "5 min", "max_attempts": 10}'),
  rate_limit: json("Rate limit", '{"per_second": 10, "burst": 20}'),
  max_in_flight: json("Most requests at once", "64"),
  version: text("Payload version", "The version's name"),
  payload_mode: text("Payload mode", "full", "full or thin."),
  transform: json("Transform", '{"wrap": "event"}'),
  batch: json("Batching", '{"max_wait": "5s"}'),
  metadata: json("Metadata", '{"team": "billing"}'),
  legacy_signature: json("Legacy signature", '{"header": "X-Signature"}'),
};

function readJson(label: string, written: string): unknown {
  try {
    return parseJson(written);
  } catch {
    throw new Error(`${label} is not valid JSON`);
  }
}

export function plainField(name: string, stored: unknown): Field {
  const { label, kind, example, hint } = OPTIONS[name] ?? json(name, "");
  const control = example.startsWith("{")
    ? h("textarea", { rows: 3, spellcheck: "false", placeholder: example })
    : textInput({ placeholder: example, inputmode: name === "url" ? "url" : undefined });
  if (stored !== null && stored !== undefined) {
    control.value = kind === "json" ? JSON.stringify(stored, null, 2) : String(stored);
  }
  const before = control.value.trim();
  return {
    label: name === "url" ? "The URL" : label,
    element: <Labelled label={label} hint={hint} control={control} />,
    read() {
      const written = control.value.trim();
      if (written === before) return undefined;
      if (written === "") return null;
      return kind === "json" ? readJson(label, written) : written;
    },
  };
}
