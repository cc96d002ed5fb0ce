// Deliveries with their filters: all of them, an endpoint's, or an event's.

import type { Portal } from "../context";
import type { Delivery, Endpoint, Page } from "../types";
import { Link } from "../ui/buttons";
import { type Child, fill, h } from "../ui/dom";
import { select } from "../ui/inputs";
import { type Column, PagedTable } from "../ui/table";
import { Ago, Card, Empty } from "../ui/widgets";
import { eventTypeFilter } from "./event-type-filter";
import { DELIVERY_LOOKS, deliveryBadge, isAboutToChange, nameOf, responseOf } from "./status";

type Row = Delivery & { endpoint?: Endpoint };

interface Props {
  portal: Portal;
  title: string;
  of?: { endpoint_id?: string; message_id?: string };
  actions?: Child;
}

function columnsOf(portal: Portal, showsEndpoint: boolean): Column<Row>[] {
  const event = (row: Row) => [
    <Link onclick={() => portal.open("delivery", row.id)}>{row.event_type}</Link>,
    row.replayed_by && <span class="muted"> (sent again later)</span>,
    showsEndpoint && <div class="muted one-line">{row.endpoint ? nameOf(row.endpoint) : "Deleted endpoint"}</div>,
    <div class="muted narrow-only">
      <Ago time={row.created_at} />
    </div>,
  ];
  return [
    { title: "Event", class: "main", cell: event },
    { title: "Status", cell: deliveryBadge },
    { title: "Response", class: "wide-only", cell: (row) => row.last_attempt && responseOf(row.last_attempt) },
    { title: "Attempts", class: "wide-only end", cell: (row) => row.attempts },
    { title: "Created", class: "wide-only end muted", cell: (row) => <Ago time={row.created_at} /> },
  ];
}

export function Deliveries({ portal, title, of = {}, actions }: Props) {
  const statuses = Object.entries(DELIVERY_LOOKS).map(([status, [label]]) => [status, label]);
  const status = select(
    { "": "Any status", ...Object.fromEntries(statuses) },
    { "aria-label": "Status", onchange: show },
  );
  const eventType = eventTypeFilter(portal, show);
  const results = <div />;

  function show() {
    const filters = { status: status.value, event_type: eventType.read() };
    const known = new Map<string, Endpoint | undefined>();

    async function load(cursor?: string) {
      const limit = of.endpoint_id ? "10" : "25";
      const page = await portal.api.get<Page<Delivery>>("deliveries", {
        ...of,
        ...filters,
        limit,
        cursor,
      });
      if (!of.endpoint_id && page.data.some((row) => !known.has(row.endpoint_id))) {
        const endpoints = await portal.api.all<Endpoint>("endpoints");
        for (const row of page.data) known.set(row.endpoint_id, undefined);
        for (const endpoint of endpoints) known.set(endpoint.id, endpoint);
      }
      return { ...page, data: page.data.map((row) => ({ ...row, endpoint: known.get(row.endpoint_id) })) };
    }

    const empty = () =>
      filters.status || filters.event_type ? (
        <Empty icon="list" title="No delivery matches">
          Try another status or event type.
        </Empty>
      ) : (
        <Empty icon="send" title="No deliveries">
          {of.message_id ? "No endpoint has taken this event." : "Each event that is sent appears here."}
        </Empty>
      );
    const columns = columnsOf(portal, !of.endpoint_id);
    fill(
      results,
      <PagedTable label={title} columns={columns} load={load} empty={empty} isChanging={isAboutToChange} />,
    );
  }

  show();
  return (
    <Card title={title} actions={[!of.message_id && [eventType.element, status], actions]}>
      {results}
    </Card>
  );
}
