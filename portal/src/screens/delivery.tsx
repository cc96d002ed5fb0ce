import { ApiError } from "../api";
import { mayChange, type Portal } from "../context";
import { count, formatTime } from "../format";
import { Attempts } from "../panels/attempts";
import { Payload } from "../panels/payload";
import { deliveryBadge, isAboutToChange, nameOf, waitingReason } from "../panels/status";
import type { Attempt, Delivery, Endpoint, Message } from "../types";
import { ActionButton, Link } from "../ui/buttons";
import { type Child, h } from "../ui/dom";
import { Live, SOON_MS, USUAL_MS } from "../ui/live";
import { Ago, Card, Facts, Heading, Id, Notice } from "../ui/widgets";

/** A delivery outlives its endpoint, and may outlive its event. */
interface Subjects {
  message: Message | null;
  endpoint: Endpoint | null;
}

function nullIfGone(error: unknown): null {
  if (error instanceof ApiError && error.status === 404) return null;
  throw error;
}

function retryButton(portal: Portal, { id, status }: Delivery): Child {
  const retry = async () => {
    const queued = await portal.api.post<Delivery>(`deliveries/${id}/retry`);
    portal.toast("Delivery queued.");
    if (queued.id === id) portal.refresh();
    else portal.open("delivery", queued.id);
  };
  const labels: Record<string, string> = { pending: "Retry now", dead: "Retry", succeeded: "Resend" };
  return (
    labels[status] && (
      <ActionButton portal={portal} icon="retry" look={status === "succeeded" ? undefined : "primary"} run={retry}>
        {labels[status]}
      </ActionButton>
    )
  );
}

function notice(delivery: Delivery): Child {
  const { status, next_attempt_at: next } = delivery;
  if (delivery.waiting_for === "retrying" && next) {
    return (
      <Notice tone="info" title="A retry is scheduled">
        The next attempt is <Ago time={next} />, on {formatTime(next)}.
      </Notice>
    );
  }
  if (status === "pending" || status === "delivering") return <Notice tone="info" title={waitingReason(delivery)} />;
  return (
    status === "dead" &&
    !delivery.replayed_by && (
      <Notice tone="bad" title={`We gave up after ${count(delivery.attempts, "attempt")}`}>
        It is not retried by itself any more.
      </Notice>
    )
  );
}

function details(portal: Portal, delivery: Delivery, { message, endpoint }: Subjects) {
  const linkTo = (id: string | null, text: string) =>
    id && <Link onclick={() => portal.open("delivery", id)}>{text}</Link>;
  const facts = {
    Endpoint: endpoint ? (
      <Link onclick={() => portal.open("endpoint", endpoint.id)}>{nameOf(endpoint)}</Link>
    ) : (
      "Deleted"
    ),
    "Event ID": <Id of="event" id={delivery.message_id} />,
    "Delivery ID": <Id of="delivery" id={delivery.id} />,
    Subject: message?.subject,
    Created: formatTime(delivery.created_at),
    "First sent as": linkTo(delivery.replay_of, "The earlier delivery"),
    "Resent as": linkTo(delivery.replayed_by, "A later delivery"),
  };
  return (
    <Card title="Details">
      <Facts facts={facts} />
    </Card>
  );
}

export function deliveryScreen(portal: Portal, id: string) {
  const { api } = portal;
  let subjects: Subjects | undefined;

  async function load() {
    const delivery = await api.get<Delivery>(`deliveries/${id}`);
    const [attempts, message, endpoint] = await Promise.all([
      api.all<Attempt>(`deliveries/${id}/attempts`),
      subjects ? subjects.message : api.get<Message>(`messages/${delivery.message_id}`).catch(nullIfGone),
      subjects ? subjects.endpoint : api.get<Endpoint>(`endpoints/${delivery.endpoint_id}`).catch(nullIfGone),
    ]);
    subjects = { message, endpoint };
    return { delivery, attempts, message, endpoint };
  }

  function render({ delivery, attempts, message, endpoint }: Awaited<ReturnType<typeof load>>) {
    const actions = endpoint && mayChange(portal, endpoint) && message?.body && retryButton(portal, delivery);
    return (
      <div class="stack">
        <Heading title={delivery.event_type} badge={deliveryBadge(delivery)} actions={actions} />
        {notice(delivery)}
        <div class="split">
          <div class="stack">
            <Attempts attempts={attempts} />
            <Payload message={message} isReshaped={endpoint?.is_reshaped} />
          </div>
          {details(portal, delivery, { message, endpoint })}
        </div>
      </div>
    );
  }

  return (
    <Live load={load} render={render} freshFor={({ delivery }) => (isAboutToChange(delivery) ? SOON_MS : USUAL_MS)} />
  );
}
