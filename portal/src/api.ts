// Requests to the server, and the renewal of the token.

import { parseJson } from "./json";
import type { Page } from "./types";

const PATIENCE_MS = 30_000;

export class ApiError extends Error {
  constructor(
    /** 0 if there was no answer. */
    readonly status: number,
    readonly code: string,
    message: string,
    /** The option of an endpoint that is at fault. */
    readonly field?: string,
  ) {
    super(message);
  }
}

export const messageOf = (error: unknown) => (error instanceof Error ? error.message : String(error));

export interface ApiHost {
  base(): string;
  token(): string;
  /** Resolves to whether there is a new token. */
  renew(): Promise<boolean>;
  report(error: ApiError): void;
}

export type Query = Record<string, string | undefined>;

async function read(response: Response): Promise<unknown> {
  const body = await response
    .text()
    .then(parseJson)
    .catch(() => null);
  if (response.ok && body) return body;
  const { error, message, field } = (body ?? {}) as Partial<Record<"error" | "message" | "field", string>>;
  const fallback = `the server gave an unexpected answer (HTTP ${response.status})`;
  throw new ApiError(response.status, error ?? "bad_response", message ?? fallback, field);
}

/** Only to compare two tokens. The server checks them. */
function tenantOf(token: string): unknown {
  const claims = /^hlp_([\w-]+)\./.exec(token)?.[1] ?? "";
  try {
    return JSON.parse(atob(claims.replaceAll("-", "+").replaceAll("_", "/"))).tenant_id;
  } catch {
    return undefined;
  }
}

export class Api {
  #renewal: Promise<boolean> | undefined;

  constructor(private readonly host: ApiHost) {}

  get<Answer>(path: string, query: Query = {}): Promise<Answer> {
    const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
    return this.send("GET", given.length ? `${path}?${new URLSearchParams(given)}` : path);
  }

  post<Answer>(path: string, body: object = {}): Promise<Answer> {
    return this.send("POST", path, body);
  }

  /** Every row of a list whose length has a limit. */
  async all<Row>(path: string): Promise<Row[]> {
    const rows: Row[] = [];
    let cursor: string | undefined;
    do {
      const page: Page<Row> = await this.get(path, { limit: "100", cursor });
      rows.push(...page.data);
      cursor = page.next_cursor ?? undefined;
    } while (cursor);
    return rows;
  }

  async send<Answer>(method: string, path: string, body?: object): Promise<Answer> {
    try {
      if (!this.host.token()) await this.#renew();
      const token = this.host.token();
      let response = await this.#fetch(method, path, body);
      if (response.status === 401 && (this.host.token() !== token || (await this.#renew()))) {
        if (method !== "GET" && tenantOf(this.host.token()) !== tenantOf(token)) {
          throw new ApiError(409, "tenant_changed", "you are now in another account, so nothing was changed");
        }
        response = await this.#fetch(method, path, body);
      }
      return (await read(response)) as Answer;
    } catch (error) {
      if (error instanceof ApiError) this.host.report(error);
      throw error;
    }
  }

  /** Requests that are refused together share one renewal. */
  #renew(): Promise<boolean> {
    this.#renewal ??= this.host.renew().finally(() => {
      this.#renewal = undefined;
    });
    return this.#renewal;
  }

  #fetch(method: string, path: string, body?: object): Promise<Response> {
    return fetch(`${this.host.base()}/api/${path}`, {
      method,
      headers: { authorization: `Bearer ${this.host.token()}`, ...(body && { "content-type": "application/json" }) },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(PATIENCE_MS),
    }).catch(() => {
      throw new ApiError(0, "network_error", "the server cannot be reached; check your connection");
    });
  }
}
