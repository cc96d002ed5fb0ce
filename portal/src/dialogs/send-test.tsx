import type { Portal } from "../context";
import { formatDuration, sentence } from "../format";
import { waitingReason } from "../panels/status";
import type { Attempt, Delivery, Endpoint, Page } from "../types";
import { Code } from "../ui/code";
import { openDialog } from "../ui/dialog";
import { type Child, fill, h } from "../ui/dom";
import { Labelled, select } from "../ui/inputs";
import { Live, SOON_MS } from "../ui/live";
import { Notice, Waiting } from "../ui/widgets";

const PLAIN_TEST = "webhook.test";

function outcomeOf(attempt: Attempt): Child {
  const answer = attempt.status_code ? `answered ${attempt.status_code}` : "took the event";
  return [
    attempt.error ? (
      <Notice tone="bad" title="The test failed">
        {sentence(attempt.error)}
      </Notice>
    ) : (
      <Notice tone="good" title="The test was delivered">
        Your endpoint {answer} in {formatDuration(attempt.duration_ms)}.
      </Notice>
    ),
    attempt.response_body && <Code what="response body" text={attempt.response_body} />,
  ];
}

function Outcome({ portal, deliveryId }: { portal: Portal; deliveryId: string }) {
  const load = async () => {
    const delivery = await portal.api.get<Delivery>(`deliveries/${deliveryId}`);
    if (!delivery.last_attempt) return { reason: waitingReason(delivery) };
    return { attempt: (await portal.api.get<Page<Attempt>>(`deliveries/${deliveryId}/attempts`)).data[0] };
  };
  return (
    <Live
      load={load}
      render={({ attempt, reason }) => (attempt ? outcomeOf(attempt) : <Waiting>{reason}</Waiting>)}
      freshFor={({ attempt }) => (attempt ? null : SOON_MS / 2)}
    />
  );
}

export async function sendTest(portal: Portal, endpoint: Endpoint): Promise<void> {
  const names = [PLAIN_TEST, ...(await portal.catalog()).map((type) => type.name)];
  const eventType = select(Object.fromEntries(names.map((name) => [name, name])));
  const hint = "It carries the catalog's example, and goes to this endpoint alone, whatever it listens to.";
  const outcome = <div class="outcome" aria-live="polite" />;
  openDialog(portal, {
    title: "Send a test event",
    action: "Send test",
    staysOpen: true,
    body: [<Labelled label="Event type" hint={hint} control={eventType} />, outcome],
    async submit() {
      const body = { event_type: eventType.value };
      const sent = await portal.api.post<{ delivery_id: string }>(`endpoints/${endpoint.id}/test`, body);
      fill(outcome, <Outcome portal={portal} deliveryId={sent.delivery_id} />);
    },
  });
}
