// The signing secret. It is fetched only when asked for, since each read is audited.

import type { Portal } from "../context";
import { rotateSecret } from "../dialogs/confirm";
import { formatTime } from "../format";
import type { Secret } from "../types";
import { ActionButton, Button, CopyButton } from "../ui/buttons";
import { fill, h } from "../ui/dom";
import { Card } from "../ui/widgets";

export function SecretCard({ portal, endpointId }: { portal: Portal; endpointId: string }) {
  const fetchSecret = () => portal.api.get<Secret>(`endpoints/${endpointId}/secret`);
  const value = <code />;
  const overlaps = <div class="hint" />;
  const toggleLabel = <span />;
  let shown: Secret | undefined;

  function show(secret?: Secret) {
    shown = secret;
    fill(value, secret?.secret ?? "\u2022".repeat(24));
    fill(toggleLabel, secret ? "Hide" : "Reveal");
    const ends = secret?.previous.map(({ expires_at }) => (
      <p>An earlier one also signs until {formatTime(expires_at)}.</p>
    ));
    fill(overlaps, ends);
  }

  show();
  return (
    <Card title="Signing secret">
      <div class="card-body stack tight">
        <p class="muted">Check each request's signature with it, using any Standard Webhooks library.</p>
        <div class="secret">
          {value}
          <CopyButton what="secret" text={async () => (shown ?? (await fetchSecret())).secret} />
        </div>
        {overlaps}
        <div class="actions">
          <ActionButton portal={portal} run={async () => show(shown ? undefined : await fetchSecret())}>
            {toggleLabel}
          </ActionButton>
          {portal.may("write") && <Button onclick={() => rotateSecret(portal, endpointId, show)}>Rotate</Button>}
        </div>
      </div>
    </Card>
  );
}
