import type { Portal } from "../context";
import { sentence } from "../format";
import type { Endpoint } from "../types";
import { Code } from "../ui/code";
import { openDialog } from "../ui/dialog";
import { fill, h } from "../ui/dom";
import { Live, SOON_MS } from "../ui/live";
import { Notice, Waiting } from "../ui/widgets";

const SAMPLE = JSON.stringify({ type: "endpoint.verification", data: { challenge: "a random text" } });

function outcomeOf(verification: Endpoint["verification"]) {
  if (verification?.status === "pending") return <Waiting>Waiting for your endpoint to answer.</Waiting>;
  return verification?.status === "succeeded" ? (
    <Notice tone="good" title="The endpoint is verified" />
  ) : (
    <Notice tone="bad" title="Verification failed">
      {sentence(verification?.error ?? "the URL changed meanwhile")}
    </Notice>
  );
}

export function verifyEndpoint(portal: Portal, { id }: Endpoint): void {
  const outcome = <div class="outcome" aria-live="polite" />;
  const load = async () => (await portal.api.get<Endpoint>(`endpoints/${id}`)).verification;
  openDialog(portal, {
    title: "Verify ownership",
    action: "Send challenge",
    staysOpen: true,
    body: [
      <p>
        We send an event like this one. Answer it with a 2xx status and a body that contains <code>data.challenge</code>
        .
      </p>,
      <Code what="sample challenge" text={SAMPLE} />,
      outcome,
    ],
    async submit() {
      await portal.api.post(`endpoints/${id}/verify`);
      fill(
        outcome,
        <Live load={load} render={outcomeOf} freshFor={(seen) => (seen?.status === "pending" ? SOON_MS / 2 : null)} />,
      );
    },
  });
}
