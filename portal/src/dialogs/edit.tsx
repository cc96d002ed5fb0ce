// The form that adds or edits an endpoint. It has the options that the sender lets customers set.

import { ApiError, messageOf } from "../api";
import type { Portal } from "../context";
import { sentence } from "../format";
import { authField, headersField } from "../forms/credentials";
import { clearErrors, type Field, showError } from "../forms/field";
import { eventTypesField } from "../forms/picker";
import { plainField } from "../forms/plain";
import type { Endpoint, EventType } from "../types";
import { openDialog } from "../ui/dialog";
import { h } from "../ui/dom";
import { icon } from "../ui/icon";
import { Notice } from "../ui/widgets";

const BASIC = ["url", "description", "event_types"];

function fieldFor(name: string, catalog: EventType[], endpoint?: Endpoint): Field {
  if (name === "event_types") return eventTypesField(catalog, endpoint?.event_types ?? null);
  if (name === "auth") return authField(endpoint?.auth_type ?? null);
  if (name === "headers") return headersField(endpoint?.header_names ?? []);
  return plainField(name, endpoint?.[name]);
}

function readAll(fields: Map<string, Field>): Record<string, unknown> {
  const read = ([name, field]: [string, Field]) => {
    try {
      return [name, field.read()];
    } catch (error) {
      throw new ApiError(400, "invalid_option", messageOf(error), name);
    }
  };
  return Object.fromEntries([...fields].map(read));
}

/** The server starts its message with the option's path, as in "auth.token is required". */
function showBesideField(fields: Map<string, Field>, error: unknown): boolean {
  const field = error instanceof ApiError && fields.get(error.field ?? "");
  if (!field) return false;
  const [, key, problem] = error.message.match(`^${error.field}(?:\\.(\\S+)|\\[\\d+\\])? (.*)`) ?? [];
  const input = [...field.element.querySelectorAll("input")].find(({ name }) => name === key);
  const subject = input?.labels?.[0]?.textContent ?? `${field.label} ${key ?? ""}`.trim();
  showError(input?.parentElement ?? field.element, sentence(problem ? `${subject} ${problem}` : error.message));
  return true;
}

function warnOfLostCredentials(urlField: Field, endpoint: Endpoint): void {
  if (!endpoint.auth_type && !endpoint.header_names?.length && !endpoint.has_tls) return;
  const originOf = (url: unknown) => (URL.canParse(String(url)) ? new URL(String(url)).origin : null);
  const warning = (
    <div role="status" hidden>
      <Notice tone="warn" title="This is another host">
        Its stored authentication, headers and certificates will be removed, unless you enter them again.
      </Notice>
    </div>
  );
  urlField.element.append(warning);
  urlField.element.addEventListener("input", () => {
    warning.hidden = [null, originOf(endpoint.url)].includes(originOf(urlField.read()));
  });
}

/** Without an endpoint it adds one. */
export async function editEndpoint(portal: Portal, endpoint?: Endpoint): Promise<void> {
  const catalog = await portal.catalog();
  const names = portal.session.editable_fields;
  const fields = new Map(names.map((name) => [name, fieldFor(name, catalog, endpoint)]));
  const advanced = [...fields].filter(([name]) => !BASIC.includes(name)).map(([, field]) => field.element);
  const urlField = fields.get("url");
  if (endpoint && urlField) warnOfLostCredentials(urlField, endpoint);

  const body = (
    <div class="stack">
      {BASIC.map((name) => fields.get(name)?.element)}
      {advanced.length > 0 && (
        <details class="advanced">
          <summary>{icon("chevron")}Advanced</summary>
          <div class="stack">{advanced}</div>
        </details>
      )}
    </div>
  );

  async function submit() {
    clearErrors(body);
    const changes = readAll(fields);
    if (endpoint) await portal.api.send("PATCH", `endpoints/${endpoint.id}`, changes);
    else portal.open("endpoint", (await portal.api.post<Endpoint>("endpoints", changes)).id);
    portal.toast(endpoint ? "Endpoint saved." : "Endpoint added.");
  }

  const [title, action] = endpoint ? ["Edit endpoint", "Save changes"] : ["Add an endpoint", "Add endpoint"];
  openDialog(portal, { title, action, body, submit, showError: (error) => showBesideField(fields, error) });
}
